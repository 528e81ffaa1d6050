//! A copy of one function's configuration space.

use super::registers::{self, HeaderType};
use super::{Address, BarKind, Capability, Forwarding, capabilities};

/// What a BAR's registers tell without a write, which leaves out its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BarRegister {
    /// Its first register, 0 to 5.
    pub index: u8,
    /// Its address space and width.
    pub kind: BarKind,
    /// Its bus address, unless that is zero.
    pub address: Option<u64>,
}

/// The first bytes of a function's configuration space. The rest reads as all ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    address: Address,
    pub(super) bytes: Vec<u8>,
}

impl Snapshot {
    /// Wraps `bytes`, which start at offset 0. Only 4 KiB are kept.
    pub fn new(address: Address, mut bytes: Vec<u8>) -> Self {
        bytes.truncate(0x1000);
        Self { address, bytes }
    }

    /// Where the function is.
    pub fn address(&self) -> Address {
        self.address
    }

    /// The bytes that were copied.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The dword at `offset`.
    pub fn dword(&self, offset: u16) -> u32 {
        let byte = |n| self.bytes.get(usize::from(offset) + n).copied().unwrap_or(0xff);
        u32::from_le_bytes(std::array::from_fn(byte))
    }

    /// The vendor ID.
    pub fn vendor(&self) -> u16 {
        self.dword(registers::ID) as u16
    }

    /// The device ID.
    pub fn device(&self) -> u16 {
        (self.dword(registers::ID) >> 16) as u16
    }

    /// Base class, subclass and programming interface.
    pub fn class(&self) -> u32 {
        self.dword(registers::CLASS_AND_REVISION) >> 8
    }

    /// The revision ID.
    pub fn revision(&self) -> u8 {
        self.dword(registers::CLASS_AND_REVISION) as u8
    }

    /// The BARs whose registers are not zero. An unassigned 32-bit BAR looks like none.
    pub fn bars(&self) -> Vec<BarRegister> {
        let count = self.header_type().bar_count();
        let mut bars = Vec::new();
        let mut index = 0;
        while index < count {
            let low = Some(self.dword(registers::bar(index))).filter(|&low| low != u32::MAX);
            let low = low.unwrap_or(0);
            let kind = BarKind::of(low, index + 1 == count);
            let high = if kind.is_64_bit() { self.dword(registers::bar(index + 1)) } else { 0 };
            let address = u64::from(high) << 32 | u64::from(low & kind.address_mask());
            if low != 0 {
                bars.push(BarRegister { index, kind, address: (address != 0).then_some(address) });
            }
            index += kind.registers();
        }
        bars
    }

    /// The bus numbers and memory windows, if the function is a PCI-to-PCI bridge.
    pub fn forwarding(&self) -> Option<Forwarding> {
        let read = |offset| Ok(self.dword(offset));
        (self.header_type() == HeaderType::Bridge).then(|| Forwarding::read(read, false).ok())?
    }

    /// Both capability lists, as far as the copy reaches.
    pub fn capabilities(&self) -> Vec<Capability> {
        capabilities(|offset| Ok(self.dword(offset))).flatten().collect()
    }

    fn header_type(&self) -> HeaderType {
        HeaderType::of(self.dword(registers::HEADER))
    }
}
