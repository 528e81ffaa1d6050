//! The driver for ASMedia's ASM24xx USB-to-PCIe bridge.
//!
//! [`Bridge`] is the chip: power, link, memory and bring-up. [`Bridge::device`] hands out the
//! card behind it as a [`PciDevice`](crate::PciDevice).

// Each storey imports only those before it: options and wire, protocol, link, recovery, access,
// sram, card. The relay stands on link. A `mod.rs` only names what its folder offers to the others.
mod access;
mod card;
mod link;
mod options;
pub(crate) mod protocol;
mod recovery;
pub(crate) mod relay;
mod sram;
pub(crate) mod wire;

pub use card::{Bridge, Monitor};
pub use link::{Link, LinkState};
pub use options::Options;
pub use protocol::extensions::FirmwareCounters;
pub use protocol::{Recoveries, Recovery, RecoveryStep};
pub use relay::{Relay, Tally};
pub use wire::identity::{Firmware, identify};
pub use wire::registers::{Bank, Telemetry};
pub use wire::sram_map::SRAM_SIZE;
