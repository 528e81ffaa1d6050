//! The driver for ASMedia's ASM24xx USB-to-PCIe bridge.
//!
//! [`Bridge`] is the chip: power, link, memory and bring-up. [`Bridge::device`] hands out the
//! card behind it as a [`PciDevice`](crate::PciDevice).

mod access;
mod batch;
mod bridge;
mod card;
mod combiner;
mod config;
mod identity;
mod layout_cache;
mod link;
mod options;
pub(crate) mod protocol;
mod recovery;
pub(crate) mod scsi;
mod session;
mod sram;
mod tlp;
mod xdata;

pub use bridge::{Bridge, Monitor};
pub use identity::{Firmware, identify};
pub use link::{Link, LinkState, Telemetry};
pub use options::Options;
pub use protocol::Bank;
pub use protocol::extensions::FirmwareCounters;
pub(crate) use recovery::repeat;
pub use recovery::{Recoveries, Recovery, RecoveryStep};
pub use sram::SRAM_SIZE;
