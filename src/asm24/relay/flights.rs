//! A program's transfers from their submission until it collects them, in order on each pipe.

use std::collections::VecDeque;
use std::time::Duration;

use crate::asm24::protocol::mark_indeterminate;
use crate::asm24::wire::field_request::reaches_card;
use crate::asm24::wire::registers::Bank;
use crate::usb::{Buffer, Completion, Fault, Pipe, Port, Request};
use crate::{Error, ErrorKind, Layer};

pub(super) const PIPES: [Pipe; 3] = [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn];
/// All of the SRAM takes 13 ms at USB 2, so a transfer that lasts this long is started anew.
const SRAM_TIMEOUT: Duration = Duration::from_secs(2);
/// A control transfer ends by itself, unless the host controller is dead.
const CONTROL_GRACE: Duration = Duration::from_secs(1);

/// Why a transfer was passed to the bridge as it came. All but the first can be made good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Unknown,
    /// A read of XDATA that has no side effect.
    Look {
        bank: Bank,
        address: u16,
    },
    Arming,
    Upload {
        slot: u8,
    },
    /// `head` has come already, by `attempts` that were spoilt.
    Download {
        head: Vec<u8>,
        attempts: u32,
    },
}

pub(super) struct Flight {
    pub request: Request,
    pub len: usize,
    pub purpose: Purpose,
    pub state: State,
}

pub(super) enum State {
    /// The deadline is set by the first wait.
    Flying {
        deadline: Option<Duration>,
    },
    /// It has failed, and the program is not to hear of that unless the repair fails too.
    Spoilt(Completion, Error),
    Ended(Completion),
}

impl Flight {
    fn is_flying(&self) -> bool {
        matches!(self.state, State::Flying { .. })
    }

    fn timeout(&self) -> Option<Duration> {
        match (self.request, &self.purpose) {
            (Request::Control { timeout, .. }, _) => Some(timeout.saturating_add(CONTROL_GRACE)),
            (_, Purpose::Unknown) => None,
            _ => Some(SRAM_TIMEOUT),
        }
    }
}

#[derive(Default)]
pub(super) struct Flights {
    pipes: [VecDeque<Flight>; 3],
    /// The last failure of a transfer that could not be made good.
    pub last_error: Option<Error>,
    /// Such a failure that may have cost the card an access, until the relay has heard of it.
    pub loss: Option<Error>,
}

impl Flights {
    /// Adds a transfer that has been dealt with.
    pub fn add_ended(&mut self, request: Request, done: Completion) {
        let (len, purpose, state) = (done.transferred, Purpose::Unknown, State::Ended(done));
        self.pipes[request.pipe() as usize].push_back(Flight { request, len, purpose, state });
    }

    pub fn pass(&mut self, port: &mut Port, request: Request, buffer: Buffer, purpose: Purpose) {
        let (len, state) = (request.length(&buffer), State::Flying { deadline: None });
        self.pipes[request.pipe() as usize].push_back(Flight { request, len, purpose, state });
        port.pass(request, buffer);
    }

    /// The oldest transfer on `pipe`, if it has ended.
    pub fn take(&mut self, pipe: Pipe) -> Option<Completion> {
        let flights = &mut self.pipes[pipe as usize];
        let has_ended = matches!(flights.front()?.state, State::Ended(_));
        match has_ended.then(|| flights.pop_front())??.state {
            State::Ended(done) => Some(done),
            _ => None,
        }
    }

    pub fn on(&mut self, pipe: Pipe) -> &mut VecDeque<Flight> {
        &mut self.pipes[pipe as usize]
    }

    pub fn flying(&self, pipe: Pipe) -> impl Iterator<Item = &Flight> {
        self.pipes[pipe as usize].iter().filter(|flight| flight.is_flying())
    }

    pub fn is_busy(&self, pipe: Pipe) -> bool {
        self.flying(pipe).next().is_some()
    }

    pub fn is_quiet(&self) -> bool {
        !PIPES.into_iter().any(|pipe| self.is_busy(pipe))
    }

    /// Whether a bulk transfer is in flight that may be waiting for requests yet to come.
    pub fn has_unknown_bulk(&self) -> bool {
        let mut bulk = self.flying(Pipe::BulkOut).chain(self.flying(Pipe::BulkIn));
        bulk.any(|flight| flight.purpose == Purpose::Unknown)
    }

    /// The purpose and the error of each spoilt transfer.
    pub fn spoilt(&self) -> impl Iterator<Item = (&Purpose, &Error)> {
        self.pipes.iter().flatten().filter_map(|flight| match &flight.state {
            State::Spoilt(_, error) => Some((&flight.purpose, error)),
            _ => None,
        })
    }

    /// Why the SRAM engine cannot be trusted to be in step with the uploads, if it cannot.
    pub fn engine_upset(&self) -> Option<&Error> {
        let mut spoilt = self.spoilt();
        spoilt.find(|it| matches!(it.0, Purpose::Arming | Purpose::Upload { .. })).map(|it| it.1)
    }

    /// Waits up to `patience` for the oldest transfer in flight on `pipe`. False if none has ended.
    pub fn advance(&mut self, port: &mut Port, pipe: Pipe, patience: Duration) -> bool {
        let now = port.clock().now();
        let Some(flight) = self.on(pipe).iter_mut().find(|it| it.is_flying()) else { return false };
        let timeout = flight.timeout();
        let mut left = Duration::MAX;
        if let (State::Flying { deadline }, Some(timeout)) = (&mut flight.state, timeout) {
            left = deadline.get_or_insert(now.saturating_add(timeout)).saturating_sub(now);
        }
        match port.reap_passed(pipe, patience.min(left)) {
            Some(done) => self.land(port, pipe, done),
            None if patience < left => return false,
            None => self.recall(port, pipe),
        }
        true
    }

    /// Lets the transfers on `pipe` end, and cuts short one that might never.
    pub fn drain(&mut self, port: &mut Port, pipe: Pipe) {
        while self.is_busy(pipe) {
            let timeout = self.flying(pipe).next().and_then(Flight::timeout);
            if !self.advance(port, pipe, timeout.unwrap_or(SRAM_TIMEOUT)) {
                self.recall(port, pipe);
            }
        }
    }

    /// Ends the transfers on `pipe` now.
    pub fn recall(&mut self, port: &mut Port, pipe: Pipe) {
        for done in port.recall(pipe, self.flying(pipe).count()) {
            self.land(port, pipe, done);
        }
    }

    /// Lets the program see the spoilt transfers fail, and returns the first one's error.
    pub fn give_up(&mut self) -> Option<Error> {
        let first = self.spoilt().next().map(|(_, error)| error.clone());
        for flight in self.pipes.iter_mut().flatten() {
            if let State::Spoilt(done, _) = &mut flight.state {
                let (buffer, fault) = (std::mem::take(&mut done.buffer), done.status.err());
                flight.state = State::Ended(Completion::failed(buffer, fault.unwrap_or(Fault::Io)));
            }
        }
        first
    }

    fn land(&mut self, port: &mut Port, pipe: Pipe, done: Completion) {
        let upset = self.engine_upset().cloned();
        let flights = &mut self.pipes[pipe as usize];
        let Some(flight) = flights.iter_mut().find(|it| it.is_flying()) else { return };
        let is_known = flight.purpose != Purpose::Unknown;
        let short = (is_known && done.transferred != flight.request.length(&done.buffer))
            .then_some(Fault::Io);
        let timeout = match flight.request {
            Request::Control { timeout, .. } => timeout,
            _ => SRAM_TIMEOUT,
        };
        let error = match (done.status.err().or(short), &flight.purpose) {
            // Whoever cancels a transfer knows why it has ended.
            (Some(Fault::Cancelled), Purpose::Unknown) if pipe != Pipe::Control => None,
            (Some(Fault::Cancelled), Purpose::Download { .. }) => {
                let error = port.blame(flight.request, flight.len, Fault::Cancelled, timeout);
                Some(if error.is_transient() { undelivered(flight.len) } else { error })
            }
            (Some(Fault::Overflow), Purpose::Unknown) => {
                let error = port.blame(flight.request, flight.len, Fault::Overflow, timeout);
                Some(error.advise("the program must ask for whole packets, or for all that is due"))
            }
            (Some(fault), _) => Some(port.blame(flight.request, flight.len, fault, timeout)),
            // Its data may have gone to the place of the one before.
            (None, Purpose::Upload { .. }) => upset,
            (None, _) => None,
        };
        flight.state = match error {
            Some(error) if is_known => State::Spoilt(done, error),
            error => {
                // An overflow is the program's own doing.
                if reaches_card(flight.request) && done.status != Err(Fault::Overflow) {
                    self.loss = self.loss.take().or(error.clone().map(mark_indeterminate));
                }
                self.last_error = error;
                State::Ended(done)
            }
        };
    }
}

fn undelivered(len: usize) -> Error {
    let message = format!("the card has not delivered a download of {len} bytes");
    Error::new(Layer::Usb, ErrorKind::Timeout, message).advise("if it has hung, reset the card")
}
