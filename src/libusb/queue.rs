//! The program's transfers in flight, oldest first on each pipe, and their timeouts.
//!
//! A transfer that outlives its timeout is cancelled, and ends when the transport hands it back.

use std::collections::VecDeque;
use std::time::Duration;

use super::codes::Status;
use crate::Clock;
use crate::usb::{Buffer, Completion, Fault, Pipe, Request, Transport};

/// Control requests end soonest, so a wait for any transfer looks there first.
const PIPES: [Pipe; 3] = [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn];
/// How long the host controller has to hand back a cancelled transfer.
const CANCEL_GRACE: Duration = Duration::from_secs(1);

/// Who is told of a transfer's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Caller {
    /// The blocking call with this number.
    Blocking(u64),
    /// The `libusb_transfer` at this address.
    Transfer(usize),
    /// The program has freed the transfer without waiting for its end.
    Nobody,
}

pub(super) struct Ended {
    pub caller: Caller,
    pub pipe: Pipe,
    pub status: Status,
    pub transferred: usize,
    pub buffer: Buffer,
    /// Whether it asked for a descriptor, which a healthy dock may not have.
    pub was_probe: bool,
}

struct Flight {
    caller: Caller,
    timeout: Duration,
    /// Set by the first wait, so that time in which the program did not look does not count.
    deadline: Option<Duration>,
    /// Whether it was cancelled for its timeout. `deadline` is then the end of [`CANCEL_GRACE`].
    is_overdue: bool,
    /// Whether the program has cancelled it.
    is_cancelled: bool,
    is_probe: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    flights: [VecDeque<Flight>; 3],
}

impl Queue {
    pub fn len(&self) -> usize {
        self.flights.iter().map(VecDeque::len).sum()
    }

    pub fn busy_pipes(&self) -> impl Iterator<Item = Pipe> + use<> {
        PIPES.map(|pipe| self.flights[pipe as usize].front().map(|_| pipe)).into_iter().flatten()
    }

    pub fn pipe_of(&self, caller: Caller) -> Option<Pipe> {
        let holds = |pipe: &Pipe| self.flights[*pipe as usize].iter().any(|it| it.caller == caller);
        PIPES.into_iter().find(holds)
    }

    pub fn callers(&self) -> impl Iterator<Item = Caller> {
        self.flights.iter().flatten().map(|flight| flight.caller)
    }

    /// Lets the transfer of `caller` run on, with nobody to be told of its end.
    pub fn disown(&mut self, caller: Caller) {
        let flights = self.flights.iter_mut().flatten().filter(|flight| flight.caller == caller);
        flights.for_each(|flight| flight.caller = Caller::Nobody);
    }

    pub fn add(&mut self, caller: Caller, request: Request, timeout: Duration) {
        const GET_DESCRIPTOR: (u8, u8) = (0x80, 6);
        let is_probe = matches!(request, Request::Control { setup, .. }
            if (setup.request_type, setup.request) == GET_DESCRIPTOR);
        let (deadline, is_overdue, is_cancelled) = (None, false, false);
        let flight = Flight { caller, timeout, deadline, is_overdue, is_cancelled, is_probe };
        self.flights[request.pipe() as usize].push_back(flight);
    }

    /// Cancels every transfer on `pipe`, since a transport cannot cancel just one.
    pub fn cancel(&mut self, transport: &mut dyn Transport, pipe: Pipe) {
        transport.cancel(pipe);
        self.flights[pipe as usize].iter_mut().for_each(|flight| flight.is_cancelled = true);
    }

    /// Waits up to `patience` for the oldest transfer on `pipe`.
    pub fn reap(
        &mut self,
        transport: &mut dyn Transport,
        clock: &Clock,
        pipe: Pipe,
        patience: Duration,
    ) -> Option<Ended> {
        let flight = self.flights[pipe as usize].front_mut()?;
        let deadline = *flight.deadline.get_or_insert_with(|| clock.now() + flight.timeout);
        let done = match transport.reap(pipe, patience) {
            Some(done) => done,
            None if clock.now() < deadline => return None,
            // Not even the cancellation has brought it back, so the host controller is dead.
            None if flight.is_overdue => Completion::failed(Buffer::default(), Fault::Cancelled),
            None => {
                transport.cancel(pipe);
                (flight.is_overdue, flight.deadline) = (true, Some(clock.now() + CANCEL_GRACE));
                return None;
            }
        };
        let Flight { caller, is_cancelled, is_probe, .. } =
            self.flights[pipe as usize].pop_front()?;
        let status = Status::of(done.status, is_cancelled);
        let Completion { transferred, buffer, .. } = done;
        Some(Ended { caller, pipe, status, transferred, buffer, was_probe: is_probe })
    }

    /// Ends every transfer, since its connection has gone.
    pub fn abandon(&mut self) -> impl Iterator<Item = Ended> + use<> {
        let flights = PIPES.into_iter().zip(std::mem::take(&mut self.flights));
        flights.flat_map(|(pipe, flights)| {
            flights.into_iter().map(move |Flight { caller, .. }| Ended {
                caller,
                pipe,
                status: Status::NoDevice,
                transferred: 0,
                buffer: Buffer::default(),
                was_probe: false,
            })
        })
    }
}
