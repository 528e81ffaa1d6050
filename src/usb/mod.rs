//! USB transports: the seam between the bridge driver and a USB stack.

mod buffer;
mod port;
mod transport;

pub use buffer::Buffer;
pub use port::Counters;
pub(crate) use port::Port;
pub use transport::{
    Completion, DeviceInfo, Fault, Operation, Pipe, Request, Setup, Speed, Transport,
};
