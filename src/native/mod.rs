//! Cards in this machine: driven through sysfs or VFIO on Linux, and listed on macOS.
//!
//! ```no_run
//! use usbpci::native::{self, Access, Filter};
//!
//! let mut gpus = native::scan()?;
//! let filter = Filter::default().vendor(0x1002).device(0xff00, 0x7400).class(0xff_0000, 0x03_0000);
//! gpus.retain(|function| filter.matches(function));
//! for gpu in native::pick(&gpus, "0,2-3")? {
//!     let device = native::open(gpu.address, Access::Vfio)?;
//!     println!("{:?}", device.bars()?);
//! }
//! # Ok::<(), usbpci::Error>(())
//! ```

mod access;
mod driver;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod scan;
#[cfg(not(target_os = "linux"))]
mod unsupported;

pub use access::Access;
pub use driver::{Driver, Rebound};
#[cfg(target_os = "linux")]
use linux as platform;
pub use scan::{Filter, HostFunction, pick};
#[cfg(not(target_os = "linux"))]
use unsupported as platform;

use crate::pci::Address;
use crate::{PciDevice, Result};

/// The PCI functions of this machine, by address. It needs no rights and touches no device.
pub fn scan() -> Result<Vec<HostFunction>> {
    let mut functions = platform::scan()?;
    functions.sort_by_key(|function| function.address);
    Ok(functions)
}

/// A view of a function, whoever has it, that can only read configuration space and list BARs.
/// Linux shows only the first 64 bytes to users other than root.
pub fn inspect(address: Address) -> Result<Box<dyn PciDevice>> {
    platform::inspect(address, false)
}

/// As [`inspect`], but root can also write configuration space and read the ROM, behind the back
/// of whoever has the function, as with `setpci`.
pub(crate) fn as_is(address: Address) -> Result<Box<dyn PciDevice>> {
    platform::inspect(address, true)
}

/// Opens a function as its one owner, with bus mastering off. It is never taken from a kernel
/// driver here; see [`rebind`]. Bus mastering stops when the device, its regions and its
/// buffers have all been dropped.
pub fn open(address: Address, access: Access) -> Result<Box<dyn PciDevice>> {
    platform::open(address, access)
}

/// Changes the kernel driver of a function until the next boot, and on request removes the other
/// functions of its device. [`Driver::Kernel`] undoes both.
///
/// Nothing changes if any function concerned is open, is a bridge, or backs a mounted file
/// system or swap.
pub fn rebind(address: Address, to: Driver, remove_siblings: bool) -> Result<Rebound> {
    platform::rebind(address, to, remove_siblings)
}
