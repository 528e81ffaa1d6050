//! PCI itself: addresses, registers, capabilities, enumeration and address planning.
//!
//! Nothing here does I/O of its own. The decoders take a function that reads the dword at an
//! offset, so they work on a live device and on a [`Snapshot`] alike, and read only what they need:
//!
//! ```
//! # use usbpci::{PciDevice, PciDeviceExt, pci};
//! fn lanes(device: &dyn PciDevice) -> usbpci::Result<Option<u8>> {
//!     let link = pci::ExpressLink::read(|offset| device.read_config_u32(offset))?;
//!     Ok(link.map(|link| link.width))
//! }
//! ```

mod address;
mod bar;
mod bus;
mod capability;
mod dump;
mod express;
mod layout;
pub mod names;
mod plan;
mod program;
pub(crate) mod registers;
mod reset;
mod resizable;
mod scan;
mod snapshot;
#[cfg(test)]
mod tests;

pub use address::Address;
pub use bar::{Bar, BarKind};
pub(crate) use bus::{ConfigBus, ConfigReply};
pub use capability::{Capability, CapabilityId, capabilities, find_capability};
pub use dump::read_dump;
pub use express::{ExpressLink, LinkSpeed, PortType};
pub use layout::{Forwarding, Function, Layout};
pub(crate) use plan::Policy;
pub(crate) use program::{bring_up, confirm, resize_bar, restore};
pub(crate) use reset::{reset_bus, reset_function};
pub use resizable::{ResizableBar, resizable_bars};
pub use snapshot::{BarRegister, Snapshot};
