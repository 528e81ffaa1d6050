//! The driver for ASMedia's ASM24xx USB-to-PCIe bridge.
//!
//! [`Bridge`] is the chip: power, link, memory and bring-up. [`Bridge::device`] hands out the
//! card behind it as a [`PciDevice`](crate::PciDevice).

// Each module imports only those before it in this order: options, cache_file, combiner and wire;
// protocol; link; recovery; access; sram; card. The relay imports link and what comes before it.
mod access;
mod cache_file;
mod card;
mod combiner;
mod link;
mod options;
pub(crate) mod protocol;
mod recovery;
pub(crate) mod relay;
mod sram;
pub(crate) mod wire;

pub use card::{Bridge, Monitor};
pub(crate) use link::dead_supply_advice;
pub use link::{Link, LinkState};
pub use options::Options;
#[doc(hidden)]
pub use protocol::extensions::FirmwareCounters;
pub use protocol::{Recoveries, Recovery, RecoveryStep};
#[doc(hidden)]
pub use relay::{Relay, Tally};
pub use wire::identity::{Firmware, identify};
pub use wire::registers::{Bank, Telemetry};
pub use wire::sram_map::SRAM_SIZE;
