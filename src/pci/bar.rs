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
