//! What a card is made of, whether a card file or a qtest peer described it.

use std::fmt;
use std::ops::RangeInclusive;

use serde::Deserialize;

use crate::sim::tlp::Nanos;

pub(super) const ERROR_REPORTING: u16 = 0x01;
pub(super) const SERIAL_NUMBER: u16 = 0x03;
pub(super) const VENDOR_SPECIFIC: u16 = 0x0b;
pub(super) const RESIZABLE_BAR: u16 = 0x15;
pub(super) const L1_SUBSTATES: u16 = 0x1e;

/// Where AMD's GPUs have their Express capability.
const USUAL_EXPRESS: u16 = 0x64;

/// A device and function number on some bus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub device: u8,
    pub function: u8,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02x}.{}", self.device, self.function)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum BarKind {
    Io,
    Mem32,
    Mem32Pref,
    Mem64,
    Mem64Pref,
}

impl BarKind {
    pub fn is_64_bit(self) -> bool {
        matches!(self, Self::Mem64 | Self::Mem64Pref)
    }

    /// The read-only low bits of the register.
    pub fn flags(self) -> u32 {
        match self {
            Self::Io => 0x1,
            Self::Mem32 => 0x0,
            Self::Mem32Pref => 0x8,
            Self::Mem64 => 0x4,
            Self::Mem64Pref => 0xc,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct BarSpec {
    pub index: u8,
    pub kind: BarKind,
    /// The size at power-on.
    pub size: u64,
    pub resizable: Option<RangeInclusive<u64>>,
}

impl BarSpec {
    pub fn register(&self) -> u16 {
        0x10 + 4 * u16::from(self.index)
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExtendedCapability {
    pub offset: u16,
    pub id: u16,
}

/// The status bits of error reporting that are set after a reset.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Errors {
    pub correctable: u32,
    pub uncorrectable: u32,
    pub header: [u32; 4],
}

/// The PCI Express device or port type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Endpoint = 0,
    UpstreamPort = 5,
    /// A link lies below it, so only device 0 can.
    DownstreamPort = 6,
    PciBridge = 7,
}

#[derive(Clone, Debug, Default)]
pub(super) struct FunctionSpec {
    /// The position at each level below the slot.
    pub path: Vec<Position>,
    pub id: (u16, u16),
    pub subsystem: (u16, u16),
    pub class: u32,
    pub revision: u8,
    pub role: Role,
    pub multi_function: bool,
    pub bars: Vec<BarSpec>,
    pub rom_size: Option<u64>,
    /// In list order.
    pub extended: Vec<ExtendedCapability>,
    /// The offset of the Express capability, if not the usual one.
    pub express: Option<u16>,
    /// The lanes of its end of its link, if not the usual number.
    pub lanes: Option<u8>,
    pub errors: Errors,
    pub flr: bool,
    /// How long configuration requests get "retry" after any reset.
    pub retry: Option<Nanos>,
    pub cyclic_capabilities: bool,
    /// The width of a bridge's prefetchable window: 64, 32, or 0 if it has none.
    pub prefetchable_bits: u8,
}

impl FunctionSpec {
    pub fn is_bridge(&self) -> bool {
        self.role != Role::Endpoint
    }

    pub fn express(&self) -> u16 {
        self.express.unwrap_or(USUAL_EXPRESS)
    }

    pub fn device_control(&self) -> u16 {
        self.express() + 0x08
    }

    pub fn link_control(&self) -> u16 {
        self.express() + 0x10
    }

    /// The entries of the resizable BAR capability, in order.
    pub fn resizable_bars(&self) -> impl Iterator<Item = &BarSpec> {
        self.bars.iter().filter(|bar| bar.resizable.is_some())
    }
}
