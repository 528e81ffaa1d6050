//! Base address registers.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The address space and width of a BAR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BarKind {
    /// I/O ports, which the bridge cannot reach.
    Io,
    /// Memory below 4 GiB.
    Mem32,
    /// Prefetchable memory below 4 GiB.
    Mem32Pref,
    /// Memory with a 64-bit address.
    Mem64,
    /// Prefetchable memory with a 64-bit address.
    Mem64Pref,
}

impl BarKind {
    /// Decodes a BAR's low bits. The last register has no upper half, whatever it claims.
    pub(super) fn of(register: u32, is_last: bool) -> Self {
        match (register & 0b110 == 0b100 && !is_last, register & 0b1000 != 0) {
            _ if register & 1 != 0 => Self::Io,
            (false, false) => Self::Mem32,
            (false, true) => Self::Mem32Pref,
            (true, false) => Self::Mem64,
            (true, true) => Self::Mem64Pref,
        }
    }

    /// The address bits of the first register.
    pub(super) fn address_mask(self) -> u32 {
        if self == Self::Io { !0x3 } else { !0xf }
    }

    /// How many registers the BAR takes.
    pub(super) fn registers(self) -> u8 {
        1 + u8::from(self.is_64_bit())
    }

    /// Whether the BAR also takes the next register.
    pub fn is_64_bit(self) -> bool {
        matches!(self, Self::Mem64 | Self::Mem64Pref)
    }

    /// Whether reads have no side effects. This does not promise that writes may be combined.
    pub fn is_prefetchable(self) -> bool {
        matches!(self, Self::Mem32Pref | Self::Mem64Pref)
    }
}

impl fmt::Display for BarKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Io => "io",
            Self::Mem32 => "mem32",
            Self::Mem32Pref => "mem32-pref",
            Self::Mem64 => "mem64",
            Self::Mem64Pref => "mem64-pref",
        })
    }
}

/// One implemented BAR of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bar {
    /// Its first register, 0 to 5.
    pub index: u8,
    /// Its address space and width.
    pub kind: BarKind,
    /// Its bus address, unless it is unassigned.
    pub address: Option<u64>,
    /// Its size in bytes.
    pub size: u64,
}

impl Bar {
    /// Describes a BAR.
    pub const fn new(index: u8, kind: BarKind, address: Option<u64>, size: u64) -> Self {
        Self { index, kind, address, size }
    }
}
