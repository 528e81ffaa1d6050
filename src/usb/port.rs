//! Deadlines, counting and error reports on top of any [`Transport`].

use std::collections::VecDeque;
use std::time::Duration;

use super::{
    Buffer, Completion, DeviceInfo, Fault, Operation, Pipe, Request, Setup, Speed, Transport,
};
use crate::{Clock, Error, ErrorKind, Layer, Result};

/// How long the host controller has to hand back cancelled transfers.
const CANCEL_GRACE: Duration = Duration::from_millis(500);
/// A wait that overruns by this much was interrupted: the computer slept, or the process stopped.
const OVERSLEPT: Duration = Duration::from_millis(250);
const SPARE_BUFFERS: usize = 16;

/// USB traffic since a bridge was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Control and bulk transfers started.
    pub transfers: u64,
    /// Times that the caller blocked on USB.
    pub waits: u64,
    /// Transfers that failed, timed out or came up short.
    pub errors: u64,
}

struct Flight {
    request: Request,
    length: usize,
    timeout: Duration,
    /// Who wants the buffer back if the transfer fails.
    owner: Option<u64>,
}

/// A transport whose every wait ends, and whose failures are [`Error`]s.
pub(crate) struct Port {
    transport: Box<dyn Transport>,
    clock: Clock,
    flights: [VecDeque<Flight>; 3],
    /// How many of another program's transfers are in flight, and those that were cut short.
    passed: [usize; 3],
    recalled: [VecDeque<Completion>; 3],
    spare: Vec<Buffer>,
    /// The buffers of uploads that failed or were abandoned, by owner and oldest first.
    spoilt: Vec<(u64, Buffer)>,
    counters: Counters,
    /// Set once the OS has kept a cancelled transfer: later completions would be that one's.
    stuck: bool,
}

impl Port {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self {
            clock: transport.clock(),
            transport,
            flights: Default::default(),
            passed: [0; 3],
            recalled: Default::default(),
            spare: Vec::new(),
            spoilt: Vec::new(),
            counters: Counters::default(),
            stuck: false,
        }
    }

    pub fn info(&self) -> &DeviceInfo {
        self.transport.info()
    }

    pub fn speed(&self) -> Speed {
        self.info().speed
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn assume(&mut self, assumption: super::Assumption<'_>) {
        self.transport.assume(assumption);
    }

    pub fn in_flight(&self, pipe: Pipe) -> usize {
        self.flights[pipe as usize].len()
    }

    /// Carries out a standard operation, first dropping whatever is in flight.
    pub fn perform(&mut self, operation: Operation) -> Result<()> {
        for pipe in [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn] {
            self.abandon(pipe);
            self.recall_passed(pipe);
        }
        self.check_alive()?;
        self.transport.perform(operation)
    }

    /// A long-lived buffer, zero-copy where the OS has them.
    pub fn allocate(&mut self, capacity: usize) -> Buffer {
        self.transport.allocate(capacity)
    }

    /// An empty buffer for one transfer; hand it back with [`recycle`](Self::recycle).
    pub fn spare_buffer(&mut self) -> Buffer {
        self.spare.pop().unwrap_or_default()
    }

    pub fn recycle(&mut self, mut buffer: Buffer) {
        if self.spare.len() < SPARE_BUFFERS {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    /// Queues a transfer. `timeout` runs from when [`finish`](Self::finish) starts to wait for it.
    pub fn start(&mut self, request: Request, buffer: Buffer, timeout: Duration) -> Result<()> {
        self.check_alive()?;
        let length = request.length(&buffer);
        if length == 0 && request.pipe() != Pipe::Control {
            // The field firmware takes an empty packet for 65,536 dwords.
            return Err(Error::invalid(Layer::Usb, "a bulk transfer must not be empty"));
        }
        tracing::trace!("submit {request:x?}, {length} bytes");
        self.counters.transfers += 1;
        let flight = Flight { request, length, timeout, owner: None };
        self.flights[request.pipe() as usize].push_back(flight);
        self.transport.submit(request, buffer);
        Ok(())
    }

    /// Queues a bulk OUT transfer whose data `owner` needs again if it fails or is abandoned.
    pub fn start_upload(&mut self, owner: u64, buffer: Buffer, timeout: Duration) -> Result<()> {
        self.start(Request::BulkOut, buffer, timeout)?;
        if let Some(flight) = self.flights[Pipe::BulkOut as usize].back_mut() {
            flight.owner = Some(owner);
        }
        Ok(())
    }

    /// The buffer of the oldest such transfer of `owner`'s that did not succeed.
    pub fn take_spoilt(&mut self, owner: u64) -> Option<Buffer> {
        let index = self.spoilt.iter().position(|entry| entry.0 == owner)?;
        Some(self.spoilt.remove(index).1)
    }

    /// As [`start`](Self::start), with a copy of `data`, which is empty for an IN transfer.
    pub fn start_with(&mut self, request: Request, data: &[u8], timeout: Duration) -> Result<()> {
        let mut buffer = self.spare_buffer();
        buffer.extend_from_slice(data);
        self.start(request, buffer, timeout)
    }

    /// As [`start_with`](Self::start_with), for a control transfer.
    pub fn start_control(&mut self, setup: Setup, data: &[u8], timeout: Duration) -> Result<()> {
        self.start_with(Request::Control { setup, timeout }, data, timeout)
    }

    /// As [`finish`](Self::finish), for a read that must fill `data`.
    pub fn finish_into(&mut self, pipe: Pipe, data: &mut [u8]) -> Result<()> {
        let buffer = self.finish(pipe)?;
        let outcome = self.require_whole(buffer.len(), data.len());
        let outcome = outcome.map(|()| data.copy_from_slice(&buffer));
        self.recycle(buffer);
        outcome
    }

    /// Waits for the oldest transfer on `pipe`. An IN transfer may come up short.
    /// After a failure the pipe is empty: the transfers queued behind it are dropped.
    pub fn finish(&mut self, pipe: Pipe) -> Result<Buffer> {
        if let Some(buffer) = self.try_finish(pipe)? {
            return Ok(buffer);
        }
        let Some(flight) = self.flights[pipe as usize].front() else {
            return Err(Error::invalid(Layer::Usb, format!("no transfer is queued on {pipe:?}")));
        };
        self.counters.waits += 1;
        let (timeout, start) = (flight.timeout, self.clock.now());
        let mut completion = self.transport.reap(pipe, timeout);
        let has_ended = completion.as_ref().is_some_and(|it| it.status != Err(Fault::Cancelled));
        if !has_ended && self.clock.now() - start > timeout.saturating_add(OVERSLEPT) {
            // The device has not had its time, so this is no timeout.
            completion = completion.or_else(|| self.transport.reap(pipe, timeout));
            if let Some(done) = completion.as_mut().filter(|it| it.status == Err(Fault::Cancelled))
            {
                done.status = Err(Fault::Io);
            }
        }
        self.settle(pipe, completion)
    }

    /// Reads up to `length` bytes from bulk IN and drops them. True if none came within `timeout`.
    pub fn stays_silent(&mut self, length: usize, timeout: Duration) -> Result<bool> {
        self.start(Request::BulkIn { length }, Buffer::default(), timeout)?;
        self.counters.waits += 1;
        let is_silent = self.transport.reap(Pipe::BulkIn, timeout).is_none();
        if !is_silent {
            self.flights[Pipe::BulkIn as usize].pop_front();
        }
        self.abandon(Pipe::BulkIn);
        self.check_alive().map(|()| is_silent)
    }

    /// As [`finish`](Self::finish), but gives `None` instead of blocking.
    pub fn try_finish(&mut self, pipe: Pipe) -> Result<Option<Buffer>> {
        self.check_alive()?;
        if self.in_flight(pipe) == 0 {
            return Ok(None);
        }
        let completion = self.transport.reap(pipe, Duration::ZERO);
        completion.map(|completion| self.settle(pipe, Some(completion))).transpose()
    }

    /// As [`finish`](Self::finish), but gives `None` after `patience`, with the transfer going on.
    pub fn finish_within(&mut self, pipe: Pipe, patience: Duration) -> Result<Option<Buffer>> {
        let finished = self.try_finish(pipe)?;
        if finished.is_some() || self.in_flight(pipe) == 0 {
            return Ok(finished);
        }
        self.counters.waits += 1;
        let completion = self.transport.reap(pipe, patience);
        completion.map(|completion| self.settle(pipe, Some(completion))).transpose()
    }

    /// Cancels and discards everything in flight on `pipe`.
    pub fn abandon(&mut self, pipe: Pipe) {
        let flights = std::mem::take(&mut self.flights[pipe as usize]);
        for (done, flight) in self.recall(pipe, flights.len()).into_iter().zip(flights) {
            self.spoilt.extend(flight.owner.map(|owner| (owner, done.buffer)));
        }
    }

    /// Starts another program's transfer, which the caller looks after with
    /// [`reap_passed`](Self::reap_passed). Meanwhile the pipe carries none of the port's own.
    pub fn pass(&mut self, request: Request, buffer: Buffer) {
        self.counters.transfers += 1;
        self.passed[request.pipe() as usize] += 1;
        self.transport.submit(request, buffer);
    }

    pub fn reap_passed(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        self.recalled[pipe as usize].pop_front().or_else(|| {
            self.transport.reap(pipe, timeout).inspect(|_| self.passed[pipe as usize] -= 1)
        })
    }

    /// Ends the passed transfers on `pipe` now. Each must still be reaped.
    pub fn recall_passed(&mut self, pipe: Pipe) {
        let count = std::mem::take(&mut self.passed[pipe as usize]);
        let ended = self.recall(pipe, count);
        self.recalled[pipe as usize].extend(ended);
    }

    /// Cancels the `count` transfers that are in flight on `pipe`, and returns how each has ended.
    fn recall(&mut self, pipe: Pipe, count: usize) -> Vec<Completion> {
        if count > 0 && !self.stuck {
            self.transport.cancel(pipe);
        }
        let deadline = self.clock.now() + CANCEL_GRACE;
        Vec::from_iter((0..count).map(|_| {
            let left = deadline.saturating_sub(self.clock.now());
            let done = if self.stuck { None } else { self.transport.reap(pipe, left) };
            self.stuck |= done.is_none();
            done.unwrap_or_else(|| Completion::failed(Buffer::default(), Fault::Cancelled))
        }))
    }

    /// Counts the failure of a transfer of `length` bytes, and says what it means.
    pub fn blame(
        &mut self,
        request: Request,
        length: usize,
        fault: Fault,
        timeout: Duration,
    ) -> Error {
        self.counters.errors += 1;
        let what = match request {
            Request::Control { setup, .. } => format!("control request {:02X}", setup.request),
            _ => format!("{length}-byte transfer on endpoint {:02x}", request.pipe().endpoint()),
        };
        let error = self.check_alive().err().unwrap_or_else(|| explain(fault, timeout));
        error.context(format_args!("{what} to {}", self.info().location))
    }

    /// A blocking control read of up to `data.len()` bytes; returns how many came.
    pub fn control_in(
        &mut self,
        setup: Setup,
        data: &mut [u8],
        timeout: Duration,
    ) -> Result<usize> {
        self.read(Request::Control { setup, timeout }, data, timeout)
    }

    pub fn control_out(&mut self, setup: Setup, data: &[u8], timeout: Duration) -> Result<()> {
        self.write(Request::Control { setup, timeout }, data, timeout)
    }

    /// A blocking bulk read of up to `data.len()` bytes; returns how many came.
    pub fn bulk_in(&mut self, data: &mut [u8], timeout: Duration) -> Result<usize> {
        self.read(Request::BulkIn { length: data.len() }, data, timeout)
    }

    pub fn bulk_out(&mut self, data: &[u8], timeout: Duration) -> Result<()> {
        self.write(Request::BulkOut, data, timeout)
    }

    /// Fails, and counts an error, if a read that had to be whole came up short.
    pub fn require_whole(&mut self, received: usize, wanted: usize) -> Result<()> {
        if received == wanted {
            return Ok(());
        }
        self.counters.errors += 1;
        let message = format!("{} sent {received} of {wanted} bytes", self.info().location);
        Err(Error::new(Layer::Usb, ErrorKind::Io, message).advise(TRY_ANOTHER_CABLE))
    }

    fn read(&mut self, request: Request, data: &mut [u8], timeout: Duration) -> Result<usize> {
        let buffer = self.spare_buffer();
        let buffer = self.transfer(request, buffer, timeout)?;
        let received = buffer.len().min(data.len());
        data[..received].copy_from_slice(&buffer[..received]);
        self.recycle(buffer);
        Ok(received)
    }

    fn write(&mut self, request: Request, data: &[u8], timeout: Duration) -> Result<()> {
        let mut buffer = self.spare_buffer();
        buffer.extend_from_slice(data);
        let buffer = self.transfer(request, buffer, timeout)?;
        self.recycle(buffer);
        Ok(())
    }

    fn transfer(&mut self, request: Request, buffer: Buffer, timeout: Duration) -> Result<Buffer> {
        debug_assert_eq!(self.in_flight(request.pipe()), 0, "a blocking call on a busy pipe");
        self.start(request, buffer, timeout)?;
        self.finish(request.pipe())
    }

    /// Turns the end of the oldest flight, or its absence after the timeout, into a result.
    fn settle(&mut self, pipe: Pipe, completion: Option<Completion>) -> Result<Buffer> {
        let queue = &mut self.flights[pipe as usize];
        let Flight { request, length, timeout, owner } = queue[0];
        let is_out = !request.is_in();
        let fault = match completion {
            None => Fault::Cancelled,
            Some(done) => {
                queue.pop_front();
                let fault = match done.status {
                    Ok(()) if is_out && done.transferred != length => Fault::Io,
                    Ok(()) if done.buffer.len() > length => Fault::Overflow,
                    Ok(()) => return Ok(done.buffer),
                    Err(fault) => fault,
                };
                self.spoilt.extend(owner.map(|owner| (owner, done.buffer)));
                fault
            }
        };
        self.abandon(pipe);
        Err(self.blame(request, length, fault, timeout))
    }

    fn check_alive(&self) -> Result<()> {
        if !self.stuck {
            return Ok(());
        }
        let message = "the host controller completes no transfers, not even cancelled ones";
        Err(Error::new(Layer::Usb, ErrorKind::Timeout, message)
            .permanent()
            .advise("replug the dock; if other USB devices are dead too, restart the computer"))
    }
}

const TRY_ANOTHER_CABLE: &str = "if this keeps happening, try a shorter cable or another port";

fn explain(fault: Fault, timeout: Duration) -> Error {
    let (kind, message, advice) = match fault {
        Fault::Cancelled => (
            ErrorKind::Timeout,
            format!("no answer within {timeout:?}"),
            "run `usbpci doctor`; if the bridge stays silent, remove all its power",
        ),
        Fault::Stall => (ErrorKind::Device, "stalled".into(), "run `usbpci doctor`"),
        Fault::Disconnected => (
            ErrorKind::Disconnected,
            "the bridge was disconnected".into(),
            "plug it in and open it again",
        ),
        Fault::Overflow => (ErrorKind::Io, "too much data came".into(), TRY_ANOTHER_CABLE),
        Fault::Io => (ErrorKind::Io, "I/O error".into(), TRY_ANOTHER_CABLE),
    };
    Error::new(Layer::Usb, kind, message).advise(advice)
}
