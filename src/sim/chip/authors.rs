//! Whether the host or the card last wrote each byte of the SRAM.

use std::ops::Range;

use super::sram_map::{SLOT, SRAM_ON_PCIE, SRAM_SIZE};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    Host,
    Card,
}

pub(super) struct Authors {
    of_byte: Vec<Author>,
    pub padding: Vec<Range<usize>>,
}

impl Authors {
    pub fn new() -> Self {
        Self { of_byte: [Author::Host].repeat(SRAM_SIZE), padding: Vec::new() }
    }

    pub fn mark(&mut self, offsets: Range<usize>, author: Author) {
        // Copying is quick in a debug build too, and `fill` is not.
        static RUNS: [[Author; SLOT]; 2] = [[Author::Host; SLOT], [Author::Card; SLOT]];
        for part in self.of_byte[offsets].chunks_mut(SLOT) {
            part.copy_from_slice(&RUNS[author as usize][..part.len()]);
        }
    }

    /// The address of the first byte of the card's that the padding in `upload` would change.
    pub fn first_wiped(&self, sram: &[u8], offset: usize, upload: &[u8]) -> Option<u64> {
        self.padding.iter().find_map(|padding| {
            let shared = padding.start.max(offset)..padding.end.min(offset + upload.len());
            self.first_missed(sram, shared.clone(), upload.get(shared.start - offset..)?)
        })
    }

    /// The address of the first byte of the card's in `offsets` that `copy` does not have.
    pub fn first_missed(&self, sram: &[u8], offsets: Range<usize>, copy: &[u8]) -> Option<u64> {
        if offsets.is_empty() || copy.starts_with(&sram[offsets.clone()]) {
            return None;
        }
        let mut pairs = offsets.zip(copy);
        let (at, _) =
            pairs.find(|&(at, &byte)| self.of_byte[at] == Author::Card && sram[at] != byte)?;
        Some(SRAM_ON_PCIE + at as u64)
    }
}
