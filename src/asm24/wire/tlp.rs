//! The one-dword requests that the bridge's TLP engine sends.

use std::fmt;
use std::ops::Range;

use bitfield::bitfield;

use crate::pci::Address;
use crate::remedy::Remedy;
use crate::{Error, ErrorKind, Layer, Result};

/// Memory requests from here up need the long header.
pub(crate) const FOUR_GIB: u64 = 1 << 32;

bitfield! {
    /// Byte 0 of a TLP header.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct FormatType(u8);
    impl Debug;
    pub byte, _: 7, 0;
    pub has_data, set_has_data: 6;
    _, set_long_header: 5;
    kind, set_kind: 4, 0;
}

const MEMORY: u8 = 0;
const CONFIG_TYPE_0: u8 = 4;
const CONFIG_TYPE_1: u8 = 5;

/// A read or write of up to four bytes within one dword.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tlp {
    pub format_type: FormatType,
    pub byte_enables: u8,
    /// A multiple of 4.
    pub address: u64,
    /// The bytes of a write, each at its place within the dword.
    pub data: u32,
}

impl Tlp {
    pub fn memory_read(address: u64, len: usize) -> Self {
        Self::read(MEMORY, address, len)
    }

    pub fn memory_write(address: u64, data: &[u8]) -> Self {
        Self::memory_read(address, data.len()).carrying(data)
    }

    /// The engine is the root, so only bus 0 takes type 0; the bridges convert the rest.
    pub fn config_read(function: Address, offset: u16, len: usize) -> Self {
        let Address { bus, device, function, .. } = function;
        let address = u64::from(bus) << 24
            | u64::from(device & 0x1f) << 19
            | u64::from(function & 7) << 16
            | u64::from(offset & 0xfff);
        Self::read(if bus == 0 { CONFIG_TYPE_0 } else { CONFIG_TYPE_1 }, address, len)
    }

    pub fn config_write(function: Address, offset: u16, data: &[u8]) -> Self {
        Self::config_read(function, offset, data.len()).carrying(data)
    }

    fn read(kind: u8, address: u64, len: usize) -> Self {
        let lane = address % 4;
        debug_assert!(len > 0 && lane as usize + len <= 4, "a TLP carries part of one dword");
        let mut format_type = FormatType(0);
        format_type.set_kind(kind);
        format_type.set_long_header(address >= FOUR_GIB);
        Self {
            format_type,
            byte_enables: ((1 << len) - 1) << lane,
            address: address - lane,
            data: 0,
        }
    }

    fn carrying(mut self, data: &[u8]) -> Self {
        let mut lanes = [0; 4];
        lanes[self.lanes()].copy_from_slice(data);
        self.data = u32::from_le_bytes(lanes);
        self.format_type.set_has_data(true);
        self
    }

    /// Whether no completion answers it.
    pub fn is_posted(&self) -> bool {
        self.is_memory() && self.format_type.has_data()
    }

    pub fn is_memory(&self) -> bool {
        self.format_type.kind() == MEMORY
    }

    fn lanes(&self) -> Range<usize> {
        let first = self.byte_enables.trailing_zeros() as usize;
        first..first + self.byte_enables.count_ones() as usize
    }

    /// Copies the enabled bytes of a successful `reply` to `data`, or says why there are none.
    pub fn take(&self, reply: Reply, data: &mut [u8]) -> Result<()> {
        let (kind, problem, advice) = match reply {
            Reply::Done(dword) => {
                if !self.format_type.has_data() {
                    data.copy_from_slice(&dword.to_le_bytes()[self.lanes()]);
                }
                return Ok(());
            }
            Reply::Unsupported => {
                (ErrorKind::Device, "nothing claims it", &*Remedy::BringUpAfresh.to_string())
            }
            Reply::Retry => (ErrorKind::Busy, "the card is still starting", "try again shortly"),
            Reply::Aborted => {
                (ErrorKind::Device, "the card aborted it", "check the offset and the access size")
            }
            Reply::Lost => (ErrorKind::Indeterminate, "no completion came", "run `usbpci doctor`"),
        };
        Err(Error::new(Layer::Pcie, kind, format!("{self}: {problem}")).advise(advice))
    }
}

impl fmt::Display for Tlp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.format_type.has_data() { "write" } else { "read" };
        let address = self.address + self.lanes().start as u64;
        if self.is_memory() {
            return write!(f, "memory {verb} at {address:#x}");
        }
        let [_, _, device_function, bus, ..] = address.to_le_bytes();
        let function = Address::new(bus, device_function >> 3, device_function & 7);
        write!(f, "config {verb} of {function} at {:#x}", address & 0xfff)
    }
}

/// How a non-posted request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    /// Success, with the whole dword for a read.
    Done(u32),
    Unsupported,
    Retry,
    Aborted,
    /// The engine flagged an error, or never finished.
    Lost,
}

impl Reply {
    /// Decodes byte 6 of a completion header, whose top three bits are the status.
    pub fn from_completion(status_byte: u8, data: u32) -> Self {
        match status_byte >> 5 {
            0 => Self::Done(data),
            2 => Self::Retry,
            4 => Self::Aborted,
            // PCIe has a requester treat the reserved codes as Unsupported Request too.
            _ => Self::Unsupported,
        }
    }
}

/// Cuts `len` bytes at `address` into an unaligned head, whole dwords and a tail, as index ranges.
pub(crate) fn split_at_dwords(address: u64, len: usize) -> [Range<usize>; 3] {
    let head = len.min((address.wrapping_neg() % 4) as usize);
    let tail = len - (len - head) % 4;
    [0..head, head..tail, tail..len]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_short_below_4_gib() {
        assert_eq!(Tlp::memory_read(FOUR_GIB - 4, 4).format_type.0, 0x00);
        assert_eq!(Tlp::memory_write(FOUR_GIB, &[1]).format_type.0, 0x60);
    }

    #[test]
    fn partial_writes_use_byte_enables() {
        let tlp = Tlp::config_write(Address::new(4, 1, 2), 0x106, &[0xaa, 0xbb]);
        assert_eq!((tlp.format_type.0, tlp.byte_enables), (0x45, 0b1100));
        assert_eq!((tlp.address, tlp.data), (0x040a_0104, 0xbbaa_0000));
        assert_eq!(tlp.to_string(), "config write of 04:01.2 at 0x106");
    }

    #[test]
    fn accesses_split_at_dwords() {
        assert_eq!(split_at_dwords(1, 2), [0..2, 2..2, 2..2]);
        assert_eq!(split_at_dwords(4, 3), [0..0, 0..0, 0..3]);
        assert_eq!(split_at_dwords(3, 11), [0..1, 1..9, 9..11]);
    }
}
