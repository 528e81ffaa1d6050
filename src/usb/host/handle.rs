//! What the transport needs of a USB library.

use std::time::Duration;

use super::discovery::Attached;
use crate::Result;
use crate::usb::{Buffer, Completion, Pipe, Request};

/// An open device in one USB library. All but `allocate`, `submit` and `reap` may block for
/// ever, and so may `Drop`.
pub(super) trait Handle: Send + Sized + 'static {
    /// Whether `cancel` works on the control pipe.
    const CANCELS_CONTROL: bool;
    /// Whether a control transfer ends by itself after its timeout.
    const TIMES_CONTROL: bool = true;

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

    /// Ends an overdue control transfer, for a handle that does not do so by itself.
    fn cancel_oldest_control(&mut self) {}
}
