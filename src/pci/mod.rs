//! PCI itself: addresses, registers, capabilities, enumeration and address planning.
//!
//! Nothing here does I/O of its own.

mod address;
mod bar;
mod bus;

pub use address::Address;
pub use bar::{Bar, BarKind};
pub(crate) use bus::{ConfigBus, ConfigReply};
