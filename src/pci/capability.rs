//! The two capability lists.

use super::registers::{self, HeaderType};
use crate::Result;

const STANDARD_START: u16 = 0x40;
const EXTENDED_START: u16 = 0x100;

/// What a capability is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CapabilityId {
    /// In the first 256 bytes.
    Standard(u8),
    /// In the extended space of PCI Express.
    Extended(u16),
}

impl CapabilityId {
    /// Power management.
    pub const POWER: Self = Self::Standard(0x01);
    /// Message-signalled interrupts.
    pub const MSI: Self = Self::Standard(0x05);
    /// PCI Express.
    pub const EXPRESS: Self = Self::Standard(0x10);
    /// Message-signalled interrupts with a vector table.
    pub const MSI_X: Self = Self::Standard(0x11);
    /// Resizable BARs.
    pub const RESIZABLE_BAR: Self = Self::Extended(0x15);
    /// Advanced error reporting.
    pub const ERROR_REPORTING: Self = Self::Extended(0x01);
    pub(super) const SUBSYSTEM: Self = Self::Standard(0x0d);
    pub(super) const SERIAL_NUMBER: Self = Self::Extended(0x03);
    pub(super) const LATENCY_TOLERANCE: Self = Self::Extended(0x18);
    pub(super) const SECONDARY_EXPRESS: Self = Self::Extended(0x19);
    pub(super) const L1_SUBSTATES: Self = Self::Extended(0x1e);
    const PCI_X: Self = Self::Standard(0x07);
}

/// One entry of a capability list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capability {
    /// Where it starts in configuration space.
    pub offset: u16,
    /// What it is.
    pub id: CapabilityId,
    /// Its first dword, whose upper half holds the flags of a standard capability.
    pub header: u32,
}

/// Walks the standard list and then the extended one, with one call of `read` for each entry.
///
/// A list ends where it is broken or returns to an earlier entry, and after an error.
pub fn capabilities(
    read: impl FnMut(u16) -> Result<u32>,
) -> impl Iterator<Item = Result<Capability>> {
    Walk::new(read, Position::Start, true)
}

/// The first capability with this ID. It reads no further than it must.
pub fn find_capability(
    read: impl FnMut(u16) -> Result<u32>,
    id: CapabilityId,
) -> Result<Option<Capability>> {
    first(Walk::new(read, Position::Start, matches!(id, CapabilityId::Extended(_))), id)
}

/// The standard list alone.
pub(super) fn standard(read: impl FnMut(u16) -> Result<u32>) -> Result<Vec<Capability>> {
    Walk::new(read, Position::Start, false).collect()
}

/// As [`find_capability`], for a function that is known to have extended space.
pub(super) fn find_extended(
    read: impl FnMut(u16) -> Result<u32>,
    id: CapabilityId,
) -> Result<Option<Capability>> {
    first(Walk::new(read, Position::Extended(EXTENDED_START), true), id)
}

fn first(
    mut list: impl Iterator<Item = Result<Capability>>,
    id: CapabilityId,
) -> Result<Option<Capability>> {
    list.find(|entry| entry.as_ref().map_or(true, |entry| entry.id == id)).transpose()
}

#[derive(Clone, Copy)]
enum Position {
    Start,
    Standard(u16),
    Extended(u16),
    End,
}

struct Walk<R> {
    read: R,
    position: Position,
    wants_extended: bool,
    has_extended: bool,
    visited: [bool; 1024],
}

impl<R: FnMut(u16) -> Result<u32>> Walk<R> {
    fn new(read: R, position: Position, wants_extended: bool) -> Self {
        Self { read, position, wants_extended, has_extended: false, visited: [false; 1024] }
    }

    fn advance(&mut self) -> Result<Option<Capability>> {
        loop {
            match std::mem::replace(&mut self.position, Position::End) {
                Position::Start => self.position = Position::Standard(self.first_pointer()?),
                Position::Standard(offset) => match self.visit(offset, STANDARD_START)? {
                    Some(header) if header as u8 != 0xff => {
                        let id = CapabilityId::Standard(header as u8);
                        self.has_extended |=
                            matches!(id, CapabilityId::EXPRESS | CapabilityId::PCI_X);
                        self.position = Position::Standard((header >> 8 & 0xfc) as u16);
                        return Ok(Some(Capability { offset, id, header }));
                    }
                    _ if self.has_extended && self.wants_extended => {
                        self.position = Position::Extended(EXTENDED_START);
                    }
                    _ => {}
                },
                Position::Extended(offset) => match self.visit(offset, EXTENDED_START)? {
                    None | Some(0 | u32::MAX) => {}
                    Some(header) => {
                        let id = CapabilityId::Extended(header as u16);
                        self.position = Position::Extended((header >> 20 & 0xffc) as u16);
                        return Ok(Some(Capability { offset, id, header }));
                    }
                },
                Position::End => return Ok(None),
            }
        }
    }

    fn first_pointer(&mut self) -> Result<u16> {
        if (self.read)(registers::COMMAND)? & registers::HAS_CAPABILITIES == 0 {
            return Ok(0);
        }
        let pointer = match HeaderType::of((self.read)(registers::HEADER)?) {
            HeaderType::Endpoint | HeaderType::Bridge => registers::CAPABILITY_POINTER,
            HeaderType::CardBus => registers::CARDBUS_CAPABILITY_POINTER,
            HeaderType::Unknown => return Ok(0),
        };
        Ok(((self.read)(pointer)? & 0xfc) as u16)
    }

    fn visit(&mut self, offset: u16, lowest: u16) -> Result<Option<u32>> {
        if offset < lowest || std::mem::replace(&mut self.visited[usize::from(offset / 4)], true) {
            return Ok(None);
        }
        (self.read)(offset).map(Some)
    }
}

impl<R: FnMut(u16) -> Result<u32>> Iterator for Walk<R> {
    type Item = Result<Capability>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both lists return to their first entry.
    fn cyclic(offset: u16) -> Result<u32> {
        Ok(match offset {
            0x04 => registers::HAS_CAPABILITIES,
            0x34 => 0x43,
            0x40 => 0x5001,
            0x50 => 0x4010,
            0x100 => 0x2001_0001,
            0x200 => 0x1001_0015,
            _ => 0,
        })
    }

    #[test]
    fn cyclic_lists_end_after_one_round() {
        let offsets: Vec<_> = capabilities(cyclic).map(|entry| entry.unwrap().offset).collect();
        assert_eq!(offsets, [0x40, 0x50, 0x100, 0x200]);
    }

    #[test]
    fn a_search_reads_no_further_than_it_must() {
        for (id, last) in [(CapabilityId::POWER, 0x40), (CapabilityId::MSI, 0x50)] {
            let mut highest = 0;
            let read = |offset| {
                highest = highest.max(offset);
                cyclic(offset)
            };
            find_capability(read, id).unwrap();
            assert_eq!(highest, last);
        }
    }
}
