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
mod capability_names;
mod clearable;
mod describe;
mod dump;
mod errors;
mod express;
mod filter;
mod layout;
#[doc(hidden)]
pub mod names;
mod plan;
pub(crate) mod power;
mod program;
mod reachable;
mod register;
pub(crate) mod registers;
mod reset;
mod resizable;
mod retrain;
mod rom;
mod scan;
mod secondary_reset;
mod snapshot;
#[cfg(test)]
mod tests;
mod walk;

pub use address::Address;
pub use bar::{Bar, BarKind};
pub(crate) use bus::{ConfigBus, ConfigReply};
pub use capability::{Capability, CapabilityId, capabilities, find_capability};
pub(crate) use clearable::clearable_bits;
pub use describe::{Description, describe};
#[doc(hidden)]
pub use dump::read_dump;
pub use errors::{ErrorLog, FlaggedError, Severity};
pub(crate) use express::target_speed;
pub use express::{ExpressLink, LinkSpeed, PortType};
#[doc(hidden)]
pub use filter::{IdFilter, SlotFilter};
pub use layout::{Forwarding, Function, Layout};
pub(crate) use plan::Policy;
pub(crate) use program::{Verdict, bring_up, confirm, resize_bar, restore};
pub(crate) use reachable::{Reachable, reachable};
pub use register::Register;
pub(crate) use reset::{reset_bus, reset_function};
pub use resizable::{ResizableBar, resizable_bars};
pub(crate) use retrain::{limit_slot_speed, retrain, set_target_speed, wrong_speed};
#[cfg(target_os = "linux")]
pub(crate) use rom::no_rom;
pub(crate) use rom::{LARGEST_ROM, RomMapping};
pub use rom::{RomImage, rom_images};
pub use snapshot::{BarRegister, Snapshot};
pub(crate) use walk::{SLOT_DEPTH, Visitor, walk};
