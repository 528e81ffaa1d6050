//! The chip's registers and records, as far as every firmware shares them.

/// The link's state machine, and its state in which TLPs flow.
pub(crate) const LTSSM: u16 = 0xb450;
pub(crate) const LTSSM_UP: u8 = 0x78;

/// The address of the last TLP, or of a stream's next one.
pub(crate) const TLP_ADDRESS: u16 = 0xb218;
pub(crate) const TLP_STATUS: u16 = 0xb296;
pub(crate) const TLP_FAILED: u8 = 1 << 0;
pub(crate) const TLP_COMPLETED: u8 = 1 << 1;

/// Decodes [`TLP_ADDRESS`]: two big-endian dwords, the low one first.
pub(crate) fn tlp_address(bytes: [u8; 8]) -> u64 {
    u64::from_be_bytes(bytes).rotate_left(32)
}

/// A plane of the bridge CPU's external memory (XDATA).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Bank {
    /// RAM, buffers and most registers.
    #[default]
    Main,
    /// The PCIe switch and PHY.
    Switch,
}

/// The readings of the dock's power monitor. A board without one reads zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Telemetry {
    /// The supply voltage.
    pub millivolts: u16,
    /// The supply current.
    pub milliamps: i16,
    /// Whether the supply signals a fault, where the firmware reports that.
    pub fault: Option<bool>,
}

impl Telemetry {
    /// Whether the 12 V supply is not doing its job. A board with no monitor reads exactly zero.
    pub(crate) fn is_dead(self) -> bool {
        (1..9000).contains(&self.millivolts)
    }

    pub(crate) fn decode(record: &[u8]) -> Option<Self> {
        let (&[v0, v1, a0, a1], rest) = record.split_first_chunk()?;
        Some(Self {
            millivolts: u16::from_le_bytes([v0, v1]),
            milliamps: i16::from_le_bytes([a0, a1]),
            fault: rest.first().map(|&pin| pin != 0),
        })
    }
}
