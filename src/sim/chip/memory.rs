//! XDATA and the SRAM, and the windows through which a card reaches them.

use std::ops::Range;

use super::authors::{Author, Authors};
use super::regs::*;
use super::sram_map::{SECTOR, SLOT, SLOTS, SRAM_ON_PCIE, SRAM_SIZE};
use crate::sim::tlp::{Nanos, Upstream};
use crate::sim::violations::Violations;

/// The part of the submission queue in which the SRAM engine builds NVMe commands.
pub(super) const ENGINE_COMMANDS: Range<usize> = 0xA000..0xA800;
/// The register that places each queue on PCIe, the queue's XDATA address, and its size.
const QUEUES: [(u16, u16, usize); 4] = [
    (IO_SUBMISSION_BASE, IO_SUBMISSION_QUEUE, 0x1000),
    (IO_COMPLETION_BASE, IO_COMPLETION_QUEUE, 0x800),
    (ADMIN_SUBMISSION_BASE, ADMIN_SUBMISSION_QUEUE, 0x100),
    (ADMIN_COMPLETION_BASE, ADMIN_COMPLETION_QUEUE, 0x100),
];

/// The start and size in bank 0 of everything that a card reaches.
pub(super) fn windows() -> impl Iterator<Item = (usize, usize)> {
    let queues = QUEUES.into_iter().map(|(_, start, size)| (start.into(), size));
    queues.chain([(SRAM_WINDOW.into(), SRAM_SIZE)])
}

pub(super) struct Memory {
    /// Bank 0, with the SRAM starting at its window and running on past the CPU's reach.
    pub bank0: Box<[u8]>,
    pub bank1: Box<[u8]>,
    /// Set when the card writes to the I/O completion queue.
    pub completion_written: bool,
    /// The slots that start an upload which was armed early, until the card polls its first sector.
    pub unchecked: [bool; SLOTS],
    pub authors: Authors,
    violations: Violations,
}

impl Memory {
    pub fn new(violations: Violations) -> Self {
        Self {
            bank0: vec![0; usize::from(SRAM_WINDOW) + SRAM_SIZE].into(),
            bank1: vec![0; 1 << 16].into(),
            completion_written: false,
            unchecked: [false; SLOTS],
            authors: Authors::new(),
            violations,
        }
    }

    pub fn get(&self, address: u16) -> u8 {
        self.bank0[address as usize]
    }

    pub fn set(&mut self, address: u16, value: u8) {
        self.bank0[address as usize] = value;
    }

    pub fn set_bits(&mut self, address: u16, bits: u8) {
        self.bank0[address as usize] |= bits;
    }

    pub fn clear_bits(&mut self, address: u16, bits: u8) {
        self.bank0[address as usize] &= !bits;
    }

    /// A register pair, high byte first.
    pub fn word(&self, address: u16) -> usize {
        (self.get(address) as usize) << 8 | self.get(address + 1) as usize
    }

    pub fn load(&self, address: u16, len: usize) -> &[u8] {
        &self.bank0[address as usize..address as usize + len]
    }

    pub fn array<const N: usize>(&self, address: u16) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.load(address, N));
        bytes
    }

    pub fn store(&mut self, address: u16, bytes: &[u8]) {
        self.bank0[address as usize..address as usize + bytes.len()].copy_from_slice(bytes);
    }

    pub fn sram(&mut self) -> &mut [u8] {
        &mut self.bank0[SRAM_WINDOW.into()..]
    }

    /// Stores part of an upload.
    pub fn land(&mut self, offset: usize, bytes: &[u8]) {
        let sram = &mut self.bank0[SRAM_WINDOW.into()..];
        if let Some(at) = self.authors.first_wiped(sram, offset, bytes) {
            let detail = format_args!(
                "a write to other bytes of its slot wiped what the card has written at {at:#x}; \
                 read it first, after `prepare_read`, or keep what both sides write in a polled buffer"
            );
            self.violations.record("wiped-write", detail);
        }
        sram[offset..][..bytes.len()].copy_from_slice(bytes);
        self.authors.mark(offset..offset + bytes.len(), Author::Host);
    }

    /// Where a card finds the byte at `index` of bank 0.
    pub fn pcie_address(&self, index: usize) -> Option<u64> {
        if let Some(offset) = index.checked_sub(SRAM_WINDOW.into()) {
            return Some(SRAM_ON_PCIE + offset as u64);
        }
        QUEUES.iter().find_map(|&(register, start, size)| {
            let offset = index.checked_sub(start.into()).filter(|&offset| offset < size)?;
            Some(((self.word(register) << 12) + offset) as u64)
        })
    }

    /// An upload that was armed early may have lost its start, so the card must look before it
    /// copies.
    fn judge_read(&mut self, address: u64, len: usize) {
        let Some(offset) = address.checked_sub(SRAM_ON_PCIE).filter(|&at| at < SRAM_SIZE as u64)
        else {
            return;
        };
        let (slot, is_poll) = (offset as usize / SLOT, len <= 4);
        if offset as usize % SLOT < SECTOR && std::mem::take(&mut self.unchecked[slot]) && !is_poll
        {
            let detail = format_args!("the card took slot {slot} without checking its start");
            self.violations.record("early-rearm", detail);
        }
    }

    /// Where a card's access lands in bank 0. It must lie inside one window.
    fn decode(&self, what: &str, address: u64, len: usize) -> Option<Range<usize>> {
        let inside = |base: u64, start: u16, size: usize| {
            let offset = usize::try_from(address.checked_sub(base)?).ok()?;
            let start = usize::from(start);
            (offset.checked_add(len)? <= size).then(|| start + offset..start + offset + len)
        };
        let range = inside(SRAM_ON_PCIE, SRAM_WINDOW, SRAM_SIZE).or_else(|| {
            QUEUES.iter().find_map(|&(register, start, size)| {
                inside((self.word(register) as u64) << 12, start, size)
            })
        });
        let access = format_args!("the card {what} {len} bytes at {address:#x}");
        match &range {
            None => self.violations.record("dma-outside-windows", access),
            Some(range) if ENGINE_COMMANDS.contains(&range.start) => {
                self.violations.record("dma-in-engine-page", access);
            }
            Some(_) => {}
        }
        range
    }
}

impl Upstream for Memory {
    fn read(&mut self, _at: Nanos, address: u64, data: &mut [u8]) {
        self.judge_read(address, data.len());
        match self.decode("read", address, data.len()) {
            Some(range) => data.copy_from_slice(&self.bank0[range]),
            None => data.fill(0xFF),
        }
    }

    fn write(&mut self, _at: Nanos, address: u64, data: &[u8]) {
        if let Some(range) = self.decode("wrote", address, data.len()) {
            self.completion_written |= (IO_COMPLETION_QUEUE.into()..0xC000).contains(&range.start);
            if let Some(offset) = range.start.checked_sub(SRAM_WINDOW.into()) {
                self.authors.mark(offset..offset + data.len(), Author::Card);
            }
            self.bank0[range].copy_from_slice(data);
        }
    }
}
