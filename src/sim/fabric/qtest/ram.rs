//! Keeps the peer's RAM file and the chip's DMA windows coherent.
//!
//! The host's writes go into the file at once, byte for byte. The card's are found by comparing
//! the file with a copy of what it held before, and are never written back, so neither side can
//! undo a write of the other's.

use std::fs::File;
use std::ops::Range;

use super::mapping::Mapping;
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

const PAGE: usize = 0x1000;
const SECTOR: usize = 0x200;
/// The two admin queue pages, the submission page and the SRAM's first page, which the host can
/// poll, and then the rest of the SRAM.
const WINDOWS: [Range<usize>; 5] = [
    0x80_0000..0x80_1000,
    0x80_2000..0x80_3000,
    0x82_0000..0x82_1000,
    0x20_0000..0x20_1000,
    0x20_1000..0x28_0000,
];
const COMPLETION_PAGE: usize = 0x82_2000;
/// Fills the file's completion page, where writing the same value again is still a signal.
const UNWRITTEN: [u8; 4] = [0x9d, 0xe6, 0x3b, 0xc4];
/// How much of the file is watched for stray writes.
pub(super) const WATCHED: usize = 16 << 20;
/// How much of that is checked at each look.
const PATROL_STEP: usize = 64 << 10;
/// A card that never pauses must not hold the simulator up.
const MOST_PASSES: usize = 4;
/// The same for a few pages, which are read so quickly that any real card soon leaves them be.
const MOST_REREADS: usize = 32;

/// Bytes that the card wrote, and their address.
pub(super) type CardWrite = (u64, Vec<u8>);

pub(super) struct SharedRam {
    file: File,
    mapping: Mapping,
    /// The file as it was last seen.
    known: Vec<u8>,
    patrol: usize,
}

impl SharedRam {
    pub fn new(file: File) -> Result<Self> {
        let needed = COMPLETION_PAGE + PAGE;
        let length = file_length(&file)?.min(WATCHED as u64) as usize / PAGE * PAGE;
        if length < needed {
            let message = format!("it holds less than {}", Size(needed as u64));
            return Err(Error::invalid(Layer::Sim, message)
                .advise("the peer must size it before it answers; 16 MiB will do"));
        }
        let mapping =
            Mapping::new(&file, length).map_err(|cause| Error::io(Layer::Sim, "mapping", cause))?;
        let mut ram = Self { file, mapping, known: vec![0; length], patrol: 0 };
        ram.mapping.write(COMPLETION_PAGE, &UNWRITTEN.repeat(PAGE / 4));
        // What an earlier run left behind is not the card's doing.
        ram.compare(0..length, &mut Vec::new());
        for window in WINDOWS {
            ram.host_wrote(window.start as u64, &vec![0; window.len()]);
        }
        Ok(ram)
    }

    /// The size of the file. Fails if it has shrunk, as touching the mapping would then be fatal.
    pub fn size(&self) -> Result<u64> {
        let length = file_length(&self.file)?;
        if length < self.known.len() as u64 {
            return Err(Error::new(Layer::Sim, ErrorKind::Io, "the RAM file was cut short"));
        }
        Ok(length)
    }

    pub fn host_wrote(&mut self, address: u64, data: &[u8]) {
        let Ok(address) = usize::try_from(address) else { return };
        for window in WINDOWS {
            let start = address.max(window.start);
            let end = address.saturating_add(data.len()).min(window.end);
            if start < end {
                let data = &data[start - address..end - address];
                // One copy may store its bytes in any order, but an upload arrives from its start.
                for (sector, at) in data.chunks(SECTOR).zip((start..).step_by(SECTOR)) {
                    self.mapping.write(at, sector);
                }
                self.known[start..end].copy_from_slice(data);
            }
        }
    }

    /// What the card has written to the windows since the last call, in an order safe to apply.
    pub fn card_writes(&mut self) -> Vec<CardWrite> {
        let (mut signals, mut writes) = (Vec::new(), Vec::new());
        let [polled @ .., sram] = WINDOWS;
        // One pass can see a flag in the SRAM and miss the data below it; the next cannot.
        for _ in 0..MOST_PASSES {
            let before = writes.len();
            // Interrupts, completions and indexes are read until they stand still, so that each
            // comes with the earlier ones. Their data is read after them.
            for _ in 0..MOST_REREADS {
                let seen = signals.len() + writes.len();
                signals.extend(self.take_completions());
                polled.iter().for_each(|window| self.compare(window.clone(), &mut writes));
                if signals.len() + writes.len() == seen {
                    break;
                }
            }
            self.compare(sram.clone(), &mut writes);
            if writes.len() == before {
                break;
            }
        }
        // Last, since they release a download.
        writes.extend(signals);
        writes
    }

    /// Addresses outside the windows that the card wrote, in the next part of the file or all.
    pub fn stray_writes(&mut self, everywhere: bool) -> Vec<u64> {
        let length = self.known.len();
        let part = if everywhere { 0..length } else { self.patrol..self.patrol + PATROL_STEP };
        self.patrol = if part.end < length { part.end } else { 0 };
        let mut writes = Vec::new();
        for page in (part.start..part.end.min(length)).step_by(PAGE) {
            if page != COMPLETION_PAGE && !WINDOWS.iter().any(|window| window.contains(&page)) {
                self.compare(page..page + PAGE, &mut writes);
            }
        }
        writes.into_iter().map(|(address, _)| address).collect()
    }

    /// Appends the changed stretch of each page in `pages`.
    fn compare(&mut self, pages: Range<usize>, writes: &mut Vec<CardWrite>) {
        let mut now = [0; PAGE];
        for page in pages.step_by(PAGE) {
            self.mapping.read(page, &mut now);
            let known = &mut self.known[page..page + PAGE];
            if *known == now {
                continue;
            }
            // One copy may load an index after the entries that it counts.
            for _ in 0..MOST_REREADS {
                let earlier = now;
                self.mapping.read(page, &mut now);
                if now == earlier {
                    break;
                }
            }
            let changed = |&at: &usize| known[at..at + 4] != now[at..at + 4];
            let start = (0..PAGE).step_by(4).find(changed).unwrap_or(0);
            let end = (0..PAGE).step_by(4).rfind(changed).unwrap_or(0) + 4;
            known.copy_from_slice(&now);
            writes.push(((page + start) as u64, now[start..end].to_vec()));
        }
    }

    fn take_completions(&mut self) -> Vec<CardWrite> {
        let mut page = [0; PAGE];
        self.mapping.read(COMPLETION_PAGE, &mut page);
        if page == self.known[COMPLETION_PAGE..][..PAGE] {
            return Vec::new();
        }
        // Downwards, so that an entry's last dword, with the phase bit, never comes alone.
        let mut dwords = [UNWRITTEN; PAGE / 4];
        for (n, dword) in dwords.iter_mut().enumerate().rev() {
            *dword = self.mapping.swap(COMPLETION_PAGE + 4 * n, UNWRITTEN);
        }
        let mut address = COMPLETION_PAGE as u64;
        let mut writes = Vec::new();
        for run in dwords.chunk_by(|a, b| (*a == UNWRITTEN) == (*b == UNWRITTEN)) {
            if run[0] != UNWRITTEN {
                writes.push((address, run.concat()));
            }
            address += 4 * run.len() as u64;
        }
        writes
    }
}

fn file_length(file: &File) -> Result<u64> {
    let metadata = file.metadata();
    Ok(metadata.map_err(|cause| Error::io(Layer::Sim, "sizing the RAM file", cause))?.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ram_and_card() -> (SharedRam, Mapping) {
        let file = tempfile::tempfile().unwrap();
        file.set_len(WATCHED as u64).unwrap();
        let card = Mapping::new(&file, WATCHED).unwrap();
        (SharedRam::new(file).unwrap(), card)
    }

    #[test]
    fn writes_from_both_sides_to_one_dword_survive() {
        let (mut ram, mut card) = ram_and_card();
        card.write(0x20_0010, b"ca");
        ram.host_wrote(0x20_0012, b"ho");
        assert_eq!(ram.card_writes(), [(0x20_0010, b"caho".to_vec())]);
        assert_eq!(ram.card_writes(), []);
        let mut seen = [0; 4];
        card.read(0x20_0010, &mut seen);
        assert_eq!(&seen, b"caho");
    }

    #[test]
    fn a_repeated_signal_is_seen_each_time_and_after_its_data() {
        let (mut ram, mut card) = ram_and_card();
        for round in 1..4 {
            card.write(0x27_fffc, &[round; 4]);
            card.write(0x82_200c, &[0; 4]);
            assert_eq!(ram.card_writes(), [(0x27_fffc, vec![round; 4]), (0x82_200c, vec![0; 4])]);
        }
    }

    #[test]
    fn the_patrol_finds_a_stray_write_once() {
        let (mut ram, mut card) = ram_and_card();
        card.write(0x28_0000, b"oops");
        card.write(0x20_0000, b"fine");
        let found = (0..WATCHED / PATROL_STEP).flat_map(|_| ram.stray_writes(false));
        assert_eq!(found.collect::<Vec<_>>(), [0x28_0000]);
        assert_eq!(ram.stray_writes(true), [0u64; 0]);
    }

    #[test]
    fn a_short_file_is_refused() {
        let (ram, _) = ram_and_card();
        ram.file.set_len(4096).unwrap();
        assert!(ram.size().is_err());
        assert!(SharedRam::new(ram.file).is_err());
    }
}
