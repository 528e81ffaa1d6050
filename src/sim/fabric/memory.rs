//! The contents of a BAR, of which only the pages that hold something cost memory.

use std::collections::BTreeMap;
use std::ops::Range;

const PAGE: usize = 4096;
static BLANK: [u8; PAGE] = [0; PAGE];
/// How much one BAR can hold, so that filling a 32 GiB one cannot exhaust the host's memory.
pub(super) const CAPACITY: u64 = 4 << 30;

#[derive(Default)]
pub(crate) struct SparseMemory(BTreeMap<u64, Box<[u8]>>);

impl SparseMemory {
    pub fn read(&self, offset: u64, data: &mut [u8]) {
        for (page, in_page, in_data) in pieces(offset, data.len()) {
            let page = self.0.get(&page).map_or(&BLANK[..], |page| page);
            data[in_data].copy_from_slice(&page[in_page]);
        }
    }

    /// Returns false if [`CAPACITY`] was reached, and the rest of `data` dropped.
    #[must_use]
    pub fn write(&mut self, offset: u64, data: &[u8]) -> bool {
        for (number, in_page, in_data) in pieces(offset, data.len()) {
            let data = &data[in_data];
            if let Some(page) = self.0.get_mut(&number) {
                page[in_page].copy_from_slice(data);
            } else if data != &BLANK[..data.len()] {
                if (self.0.len() * PAGE) as u64 >= CAPACITY {
                    return false;
                }
                self.0.entry(number).or_insert(BLANK[..].into())[in_page].copy_from_slice(data);
            }
        }
        true
    }
}

/// Cuts an access at page boundaries: each page's number, the range in it and that in the data.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (from, at) = (done, offset + done as u64);
        let start = at as usize % PAGE;
        let count = (PAGE - start).min(length - from);
        done += count;
        (count > 0).then_some((at / PAGE as u64, start..start + count, from..done))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_with_data_are_kept() {
        let mut memory = SparseMemory::default();
        assert!(memory.write(0, &vec![0; 1 << 20]));
        assert!(memory.write((31 << 30) - 2, b"abcd"));
        let mut seen = [0xff; 6];
        memory.read((31 << 30) - 3, &mut seen);
        assert_eq!(&seen, b"\0abcd\0");
        assert_eq!(memory.0.len(), 2);
    }
}
