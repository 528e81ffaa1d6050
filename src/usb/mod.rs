//! USB transports: the seam between the bridge driver and a USB stack.

mod capture;
mod host;
mod port;
#[cfg(unix)]
pub(crate) mod redir;
mod transport;

pub use capture::Capture;
pub(crate) use capture::CaptureFile;
pub use host::{Stack, list, open};
pub use port::Counters;
pub(crate) use port::Port;
#[cfg(unix)]
#[doc(hidden)]
pub use redir::{connect_redir, set_redir_plugged};
pub(crate) use transport::MAX_TRANSFER;
pub use transport::{
    Assumption, Completion, DeviceInfo, Fault, Operation, Pipe, Request, Setup, Speed, Transport,
};

pub use crate::os::transfer_buffer::Buffer;
