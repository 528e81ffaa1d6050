//! Queues and deadlines on top of a [`Handle`].

use std::collections::VecDeque;
use std::time::Duration;

use super::deadline::{bounded, unresponsive};
use super::handle::Handle;
use super::session::Session;
use crate::usb::{
    Buffer, Completion, DeviceInfo, Fault, MAX_TRANSFER, Operation, Pipe, Request, Transport,
};
use crate::{Clock, Result};

/// Linux gives up on a standard request after 5 s.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(8);
const RESET_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the host controller has to give a transfer back.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(800);
/// Pulling the plug first shows as link errors; the hub reports the cause this much later.
const UNPLUG_DELAY: Duration = Duration::from_millis(300);

enum Slot {
    /// With the OS. `limit` is the most bytes wanted; a control transfer should end by `due`.
    Flying {
        limit: usize,
        due: Duration,
    },
    Done(Completion),
}

pub(super) struct Host<H: Handle> {
    /// `None` once the OS has stopped responding. Any further call into it could block.
    session: Option<Session<H>>,
    info: DeviceInfo,
    clock: Clock,
    slots: [VecDeque<Slot>; 3],
    /// When each control transfer that was reported as cancelled, but still runs, is due.
    orphans: VecDeque<Duration>,
    /// Until when the present run of I/O errors may yet turn out to be an unplugging.
    doubt: Option<Duration>,
}

impl<H: Handle> Host<H> {
    pub fn open(device: &DeviceInfo) -> Result<Self> {
        let wanted = device.clone();
        let session = bounded(OPERATION_TIMEOUT, move || Session::<H>::open(&wanted))
            .and_then(|session| session)
            .map_err(|error| error.context(format_args!("opening {}", device.location)))?;
        Ok(Self::new(session))
    }

    pub fn new(session: Session<H>) -> Self {
        Self {
            info: session.info.clone(),
            session: Some(session),
            clock: Clock::default(),
            slots: Default::default(),
            orphans: VecDeque::new(),
            doubt: None,
        }
    }

    /// Lends the session to a call that may block. If that call overruns, it keeps the session.
    fn blocking(
        &mut self,
        timeout: Duration,
        call: impl FnOnce(&mut Session<H>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut session = self.session.take().ok_or_else(unresponsive)?;
        let (outcome, session) = bounded(timeout, move || (call(&mut session), session))?;
        self.session = Some(session);
        outcome
    }

    fn close(&mut self, patience: Duration) {
        if let Some(session) = self.session.take()
            && let Err(error) = bounded(patience, move || drop(session))
        {
            tracing::warn!("closing {}: {}", self.info.location, error.message());
        }
    }

    /// Collects the oldest transfer that the OS has on `pipe`, if it ends by `deadline`.
    fn collect(&mut self, pipe: Pipe, deadline: Duration) -> Option<()> {
        let mut done = match self.control_due() {
            Some(due) if pipe == Pipe::Control && !H::TIMES_CONTROL => {
                self.reap_control_by(due, deadline)?
            }
            _ => self.reap_by(pipe, deadline)?,
        };
        if pipe == Pipe::Control && self.orphans.pop_front().is_some() {
            return Some(());
        }
        let (slot, limit) = self.slots[pipe as usize].iter_mut().find_map(|slot| match *slot {
            Slot::Flying { limit, .. } => Some((slot, limit)),
            Slot::Done(_) => None,
        })?;
        if done.transferred > limit {
            done.buffer.resize(limit);
            (done.transferred, done.status) = (limit, Err(Fault::Overflow));
        }
        match done.status {
            Ok(()) => self.doubt = None,
            Err(Fault::Io) => self.doubt = self.doubt.or(Some(self.clock.now() + UNPLUG_DELAY)),
            Err(_) => {}
        }
        *slot = Slot::Done(done);
        Some(())
    }

    fn reap_by(&mut self, pipe: Pipe, deadline: Duration) -> Option<Completion> {
        self.session.as_mut()?.handle.reap(pipe, deadline.saturating_sub(self.clock.now()))
    }

    /// Cancels the oldest control transfer if it is still running when it is `due`.
    fn reap_control_by(&mut self, due: Duration, deadline: Duration) -> Option<Completion> {
        let done = self.reap_by(Pipe::Control, due.min(deadline));
        if done.is_some() || self.clock.now() < due {
            return done;
        }
        let cancel = |session: &mut Session<H>| {
            session.handle.cancel_oldest_control();
            Ok(())
        };
        self.blocking(CANCEL_TIMEOUT, cancel).ok()?;
        self.reap_by(Pipe::Control, deadline)
    }

    /// When the oldest control transfer that the OS has should end.
    fn control_due(&self) -> Option<Duration> {
        let flying = self.slots[Pipe::Control as usize].iter().find_map(|slot| match slot {
            Slot::Flying { due, .. } => Some(due),
            Slot::Done(_) => None,
        });
        self.orphans.front().or(flying).copied()
    }

    /// The USB library cancels an overdue control transfer with the device locked. If the host
    /// controller never gives it back, a submission would wait for that lock for ever.
    fn await_overdue_controls(&mut self) {
        while let Some(due) = self.control_due().filter(|_| self.session.is_some()) {
            let now = self.clock.now();
            if due > now {
                return;
            }
            if self.collect(Pipe::Control, now + CANCEL_TIMEOUT).is_none() {
                self.close(Duration::ZERO);
            }
        }
    }

    /// Orphans block endpoint 0. A request queued behind one would use up its own timeout there.
    fn await_orphans(&mut self) {
        while let Some(&due) = self.orphans.front() {
            let deadline = due.min(self.clock.now() + RESET_TIMEOUT) + CANCEL_TIMEOUT;
            if self.collect(Pipe::Control, deadline).is_none() {
                self.orphans.clear();
                self.close(Duration::ZERO);
            }
        }
    }

    /// What an I/O error really was, or `None` if it is too early to say without blocking.
    fn diagnose(&self, timeout: Duration) -> Option<Fault> {
        let Some(session) = self.session.as_ref().filter(|it| it.node.shows_leaving()) else {
            return Some(Fault::Io);
        };
        let wait = self.doubt.unwrap_or_default().saturating_sub(self.clock.now());
        let has_left = || Ok(session.node.has_left().then_some(()));
        match self.clock.poll(wait.min(timeout), has_left) {
            Ok(Some(())) => Some(Fault::Disconnected),
            _ if timeout.is_zero() && !wait.is_zero() => None,
            _ => Some(Fault::Io),
        }
    }
}

impl<H: Handle> Transport for Host<H> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        let timeout = if operation == Operation::Reset { RESET_TIMEOUT } else { OPERATION_TIMEOUT };
        self.await_orphans();
        let outcome = self.blocking(timeout, move |session| session.perform(operation));
        if let Some(session) = &self.session {
            self.info.clone_from(&session.info);
        }
        outcome.map_err(|error| error.context(operation.describe(&self.info.location)))
    }

    fn allocate(&mut self, capacity: usize) -> Buffer {
        // Room for the rounding of an IN transfer, which would otherwise move it to the heap.
        let capacity = capacity.next_multiple_of(self.info.speed.bulk_packet());
        match &mut self.session {
            Some(session) if (1..=MAX_TRANSFER).contains(&capacity) => {
                session.handle.allocate(capacity)
            }
            _ => Buffer::with_capacity(capacity),
        }
    }

    fn submit(&mut self, mut request: Request, mut buffer: Buffer) {
        if request.pipe() == Pipe::Control {
            self.await_orphans();
        }
        self.await_overdue_controls();
        let limit = request.length(&buffer);
        let due = match request {
            Request::Control { timeout, .. } => self.clock.now().saturating_add(timeout),
            _ => Duration::MAX,
        };
        if request.is_in() {
            buffer.clear();
        }
        let queued = match &mut self.session {
            // It never completes, which is how a dead host controller looks to the caller.
            None => Ok(()),
            Some(session) if request.pipe() != Pipe::Control && !session.claimed => Err(buffer),
            Some(_) if limit > MAX_TRANSFER => Err(buffer),
            Some(session) => {
                if let Request::BulkIn { length } = &mut request {
                    *length = length.next_multiple_of(self.info.speed.bulk_packet());
                    buffer.make_room(*length);
                }
                session.handle.submit(request, buffer)
            }
        };
        self.slots[request.pipe() as usize].push_back(match queued {
            Ok(()) => Slot::Flying { limit, due },
            Err(buffer) => Slot::Done(Completion::failed(buffer, Fault::Io)),
        });
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let deadline = self.clock.now().saturating_add(timeout);
        let mut status = loop {
            match self.slots[pipe as usize].front()? {
                Slot::Flying { .. } => self.collect(pipe, deadline)?,
                Slot::Done(done) => break done.status,
            }
        };
        if status == Err(Fault::Io) {
            status = Err(self.diagnose(timeout)?);
        }
        match self.slots[pipe as usize].pop_front()? {
            Slot::Done(done) => Some(Completion { status, ..done }),
            Slot::Flying { .. } => None,
        }
    }

    fn cancel(&mut self, pipe: Pipe) {
        while self.collect(pipe, Duration::ZERO).is_some() {}
        let slots = &mut self.slots[pipe as usize];
        if pipe == Pipe::Control && !H::CANCELS_CONTROL && self.session.is_some() {
            for slot in slots {
                if let Slot::Flying { due, .. } = *slot {
                    self.orphans.push_back(due);
                    *slot = Slot::Done(Completion::failed(Buffer::default(), Fault::Cancelled));
                }
            }
        } else if slots.iter().any(|slot| matches!(slot, Slot::Flying { .. })) {
            // If this overruns, the caller sees transfers that never come back.
            let _ = self.blocking(CANCEL_TIMEOUT, move |session| {
                session.handle.cancel(pipe);
                Ok(())
            });
        }
    }
}

impl<H: Handle> Drop for Host<H> {
    fn drop(&mut self) {
        self.close(CANCEL_TIMEOUT);
    }
}
