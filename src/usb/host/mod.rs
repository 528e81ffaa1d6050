//! Real devices, through the operating system's USB stack.
//!
//! A [`Handle`] is a thin binding to one USB library. `Session` builds the standard operations
//! from its calls, and `Host` adds the queues and the deadlines.

mod discovery;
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

use std::str::FromStr;
use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, thread};

use super::{Buffer, Completion, DeviceInfo, Pipe, Request, Transport};
use crate::{Error, ErrorKind, Layer, Result};
use discovery::Attached;
pub use discovery::list;
use transport::Host;

/// The library through which a real device is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stack {
    /// nusb, in pure Rust.
    #[default]
    Nusb,
    /// libusb. It needs the `libusb` feature.
    Libusb,
}

impl FromStr for Stack {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "nusb" => Ok(Self::Nusb),
            "libusb" => Ok(Self::Libusb),
            _ => Err(Error::invalid(Layer::Input, format!("{name:?} is not a USB stack"))
                .advise("choose nusb or libusb")),
        }
    }
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nusb => "nusb",
            Self::Libusb => "libusb",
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
    }
}

/// An open device in one USB library. All but `allocate`, `submit` and `reap` may block for
/// ever, and so may `Drop`.
trait Handle: Send + Sized + 'static {
    /// Whether `cancel` works on the control pipe.
    const CANCELS_CONTROL: bool;

    fn open(device: &mut Attached) -> Result<Self>;
    fn is_configured(&self) -> bool;
    fn configure(&mut self) -> Result<()>;
    fn claim(&mut self) -> Result<()>;
    fn release(&mut self);
    fn detach_driver(&mut self) -> Result<()>;
    fn attach_driver(&mut self) -> Result<()>;
    fn select_setting(&mut self) -> Result<()>;
    fn clear_halt(&mut self, pipe: Pipe) -> Result<()>;
    fn reset(&mut self) -> Result<()>;

    fn allocate(&mut self, capacity: usize) -> Buffer {
        Buffer::with_capacity(capacity)
    }

    /// Gives the buffer back if the transfer cannot even be queued. A bulk IN comes with a
    /// whole number of packets and an empty buffer that has room for them.
    fn submit(&mut self, request: Request, buffer: Buffer) -> Result<(), Buffer>;
    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion>;
    fn cancel(&mut self, pipe: Pipe);
}

/// Runs a call that the kernel may never return from on a thread of its own, and leaves that
/// thread behind after `timeout`.
fn bounded<T: Send + 'static>(
    timeout: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .name("usbpci-usb".into())
        .spawn(move || drop(sender.send(call())))
        .map_err(|cause| Error::io(Layer::Usb, "starting a thread", cause))?;
    receiver.recv_timeout(timeout).map_err(|_| unresponsive())
}

fn unresponsive() -> Error {
    Error::new(Layer::Usb, ErrorKind::Timeout, "the system's USB stack does not respond")
        .advise("replug the dock; if other USB devices are dead too, restart the computer")
}
