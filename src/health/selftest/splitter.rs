//! A transport that sends one of the driver's uploads as two bulk transfers, and looks at the
//! SRAM between them. The driver still arms the engine, so this works on any firmware.

use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use super::pages::{FRONT_PAGE, PAGE};
use crate::Clock;
use crate::usb::{Buffer, Completion, DeviceInfo, Operation, Pipe, Request, Setup, Transport};

const TIMEOUT: Duration = Duration::from_secs(1);
/// The most that one request reads at any speed.
const READ_LIMIT: usize = 64;
/// How long the first part may take to show.
pub const PATIENCE: Duration = Duration::from_millis(100);

/// An order to split the next bulk transfer of `len` bytes, which must go to slot 0.
pub struct Split {
    pub len: usize,
    /// The length of the first part, in whole packets.
    pub first: usize,
    /// Takes the front page's share of the first part, as read once its last bytes had shown
    /// there, or `None` if they never did.
    pub seen: Sender<crate::Result<Option<Vec<u8>>>>,
}

pub struct Splitter {
    inner: Box<dyn Transport>,
    orders: Receiver<Split>,
    order: Option<Split>,
    /// The driver's buffer, and how much of it went before the transfer that is in flight.
    whole: Option<(Buffer, usize)>,
    /// A first part that failed, and so ends the driver's transfer.
    failed: Option<Completion>,
}

impl Splitter {
    pub fn new(inner: Box<dyn Transport>, orders: Receiver<Split>) -> Self {
        Self { inner, orders, order: None, whole: None, failed: None }
    }

    fn split(&mut self, Split { first, seen, .. }: Split, buffer: Buffer) {
        self.inner.submit(Request::BulkOut, buffer[..first].into());
        let mut sent = 0;
        match self.inner.reap(Pipe::BulkOut, TIMEOUT) {
            Some(done) if done.status.is_ok() && done.transferred == first => {
                _ = seen.send(self.watch(&buffer[..first.min(PAGE)]));
                self.inner.submit(Request::BulkOut, buffer[first..].into());
                sent = first;
            }
            // One that is still in flight is the driver's to wait for and cancel.
            failed => self.failed = failed,
        }
        self.whole = Some((buffer, sent));
    }

    /// Waits for the end of `expected`, as a card waits for a marker, and then reads all of it.
    fn watch(&mut self, expected: &[u8]) -> crate::Result<Option<Vec<u8>>> {
        let end = expected.len() - 8;
        self.inner.clock().poll(PATIENCE, || {
            if self.read(end, 8).is_none_or(|marker| marker[..] != expected[end..]) {
                return Ok(None);
            }
            let offsets = (0..expected.len()).step_by(READ_LIMIT);
            let pieces = offsets.map(|at| self.read(at, READ_LIMIT).map(|piece| piece.to_vec()));
            Ok(pieces.collect::<Option<Vec<_>>>().map(|pieces| pieces.concat()))
        })
    }

    /// Reads from the front page with the E4 request.
    fn read(&mut self, offset: usize, len: usize) -> Option<Buffer> {
        let (value, length) = (FRONT_PAGE + offset as u16, len as u16);
        let setup = Setup { request_type: 0xc0, request: 0xe4, value, index: 0, length };
        self.inner.submit(Request::Control { setup, timeout: TIMEOUT }, Buffer::default());
        let done = self.inner.reap(Pipe::Control, 2 * TIMEOUT)?;
        (done.status.is_ok() && done.buffer.len() == len).then_some(done.buffer)
    }
}

impl Transport for Splitter {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn clock(&self) -> Clock {
        self.inner.clock()
    }

    fn perform(&mut self, operation: Operation) -> crate::Result<()> {
        self.inner.perform(operation)
    }

    fn allocate(&mut self, capacity: usize) -> Buffer {
        self.inner.allocate(capacity)
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        self.order = self.orders.try_iter().last().or(self.order.take());
        match self.order.take_if(|order| request == Request::BulkOut && order.len == buffer.len()) {
            Some(order) => self.split(order, buffer),
            None => self.inner.submit(request, buffer),
        }
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        if pipe != Pipe::BulkOut {
            return self.inner.reap(pipe, timeout);
        }
        let mut done = self.failed.take().or_else(|| self.inner.reap(pipe, timeout))?;
        if let Some((buffer, sent)) = self.whole.take() {
            (done.buffer, done.transferred) = (buffer, sent + done.transferred);
        }
        Some(done)
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.inner.cancel(pipe);
    }
}
