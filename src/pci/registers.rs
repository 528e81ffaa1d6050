//! Offsets and bits of the configuration header.

pub const ID: u16 = 0x00;
pub const COMMAND: u16 = 0x04;
pub const CLASS_AND_REVISION: u16 = 0x08;
/// The dword whose third byte is the header type.
pub const HEADER: u16 = 0x0c;
pub const CAPABILITY_POINTER: u16 = 0x34;
pub const CARDBUS_CAPABILITY_POINTER: u16 = 0x14;
pub const ENDPOINT_ROM: u16 = 0x30;

pub const BUS_NUMBERS: u16 = 0x18;
pub const IO_WINDOW: u16 = 0x1c;
pub const MEMORY_WINDOW: u16 = 0x20;
pub const PREFETCH_WINDOW: u16 = 0x24;
pub const PREFETCH_BASE_HIGH: u16 = 0x28;
pub const PREFETCH_LIMIT_HIGH: u16 = 0x2c;
pub const IO_WINDOW_HIGH: u16 = 0x30;
pub const BRIDGE_ROM: u16 = 0x38;
pub const BRIDGE_CONTROL: u16 = 0x3e;

pub const COMMAND_MEMORY: u16 = 1 << 1;
pub const COMMAND_BUS_MASTER: u16 = 1 << 2;
/// In the dword at [`COMMAND`].
pub const HAS_CAPABILITIES: u32 = 1 << 20;
/// In the dword at [`HEADER`].
pub const MULTI_FUNCTION: u32 = 1 << 23;
pub const SECONDARY_BUS_RESET: u16 = 1 << 6;

pub const WINDOW_GRANULE: u64 = 1 << 20;
/// A base above its limit.
pub const CLOSED_WINDOW: u32 = 0x0000_fff0;

/// The layout of the header after its first 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderType {
    Endpoint,
    Bridge,
    CardBus,
    Unknown,
}

impl HeaderType {
    /// Decodes the dword at [`HEADER`].
    pub fn of(header: u32) -> Self {
        match header >> 16 & 0x7f {
            0 => Self::Endpoint,
            1 => Self::Bridge,
            2 => Self::CardBus,
            _ => Self::Unknown,
        }
    }

    pub fn bar_count(self) -> u8 {
        match self {
            Self::Endpoint => 6,
            Self::Bridge => 2,
            Self::CardBus => 1,
            Self::Unknown => 0,
        }
    }
}

pub fn bar(index: u8) -> u16 {
    0x10 + 4 * u16::from(index)
}

/// Whether the dword at [`ID`] comes from a function.
pub fn is_valid_id(id: u32) -> bool {
    id != 0 && id as u16 != 0xffff && id != 0xffff_0000
}
