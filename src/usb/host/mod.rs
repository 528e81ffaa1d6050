//! Real devices, through the operating system's USB stack.
//!
//! A `Handle` is a thin binding to one USB library. `Session` builds the standard operations
//! from its calls, and `Host` adds the queues and the deadlines.

mod deadline;
mod discovery;
#[cfg(any(target_os = "linux", feature = "libusb"))]
mod framing;
mod handle;
#[cfg(feature = "libusb")]
mod libusb_ffi;
#[cfg(feature = "libusb")]
mod libusb_handle;
#[cfg(feature = "libusb")]
mod libusb_memory;
mod nusb_handle;
mod session;
#[cfg(test)]
mod tests;
mod transport;
#[cfg(target_os = "linux")]
mod usbfs_handle;
#[cfg(target_os = "linux")]
mod usbfs_ioctls;

use std::fmt;
use std::str::FromStr;

use super::{DeviceInfo, Transport};
use crate::{Error, Layer, Result};
pub use discovery::list;
use transport::Host;

/// The library through which a real device is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stack {
    /// nusb, in pure Rust. It is the default except on Linux.
    #[cfg_attr(not(target_os = "linux"), default)]
    Nusb,
    /// libusb. It needs the `libusb` feature.
    Libusb,
    /// Linux's own interface, with no library and no thread between. It is the default there.
    #[cfg_attr(target_os = "linux", default)]
    Usbfs,
}

impl FromStr for Stack {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "nusb" => Ok(Self::Nusb),
            "libusb" => Ok(Self::Libusb),
            "usbfs" => Ok(Self::Usbfs),
            _ => Err(Error::invalid(Layer::Input, format!("{name:?} is not a USB stack"))
                .advise("choose usbfs, nusb or libusb")),
        }
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nusb => "nusb",
            Self::Libusb => "libusb",
            Self::Usbfs => "usbfs",
        })
    }
}

/// Opens a device that [`list`] found. This sends it nothing and, except on Windows, where even
/// control transfers need the interface, claims nothing.
pub fn open(device: &DeviceInfo, stack: Stack) -> Result<Box<dyn Transport>> {
    match stack {
        Stack::Nusb => Ok(Box::new(Host::<nusb_handle::NusbHandle>::open(device)?)),
        #[cfg(feature = "libusb")]
        Stack::Libusb => Ok(Box::new(Host::<libusb_handle::LibusbHandle>::open(device)?)),
        #[cfg(not(feature = "libusb"))]
        Stack::Libusb => Err(Error::unsupported(Layer::Usb, "this build has no libusb support")
            .advise("use nusb, or build with `--features libusb`")),
        #[cfg(target_os = "linux")]
        Stack::Usbfs => Ok(Box::new(Host::<usbfs_handle::UsbfsHandle>::open(device)?)),
        #[cfg(not(target_os = "linux"))]
        Stack::Usbfs => {
            Err(Error::unsupported(Layer::Usb, "only Linux has usbfs").advise("use nusb"))
        }
    }
}
