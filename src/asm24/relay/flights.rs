//! A program's transfers from their submission until it collects them, in order on each pipe.
//!
//! Each is a [`Flight`]. The relay carries most requests out at once, so they start as `Ended`.
//! Uploads and downloads stop at `Returned`, where an error can be repaired unseen.
//!
//! ```text
//! Flying --- an upload or download ---> Returned ---> Ended ---> the program collects it
//!   |  ^--- a download's rest is asked for ---'         ^
//!   '------ any other transfer -------------------------'
//! ```

use std::collections::VecDeque;
use std::time::Duration;

use super::standing::{Failure, Harm};
use crate::asm24::protocol::mark_indeterminate;
use crate::asm24::wire::field_request::{Arming, reaches_card};
use crate::usb::{Buffer, Completion, Fault, Pipe, Port, Request};
use crate::{Error, ErrorKind, Layer};

pub(super) const PIPES: [Pipe; 3] = [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn];
/// All of the SRAM takes 13 ms at USB 2, so a transfer that lasts this long is started anew.
const SRAM_TIMEOUT: Duration = Duration::from_secs(2);
/// The newest tinygrad gives up a download after 1 s. A transfer that got lost must be made again
/// before that.
const FIRST_DOWNLOAD_TIMEOUT: Duration = Duration::from_millis(400);
/// A control transfer has a timeout of its own. It is cancelled this much later, in case the host
/// controller is dead.
const CONTROL_GRACE: Duration = Duration::from_secs(1);

/// What a transfer is for that was passed to the bridge unchanged. An `Unknown` one cannot be
/// repaired.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Unknown,
    Upload(Arming),
    /// `head` holds the bytes that arrived in the `attempts` that have failed so far.
    Download {
        head: Vec<u8>,
        attempts: u32,
    },
}

pub(super) struct Flight {
    pub request: Request,
    pub len: usize,
    pub purpose: Purpose,
    pub stage: Stage,
}

pub(super) enum Stage {
    /// The deadline is set by the first wait.
    Flying { deadline: Option<Duration> },
    /// An upload or download is back, perhaps with an error that is yet to be repaired.
    Returned(Completion, Option<Error>),
    /// The program may collect it.
    Ended(Completion, Option<Failure>),
}

impl Stage {
    pub fn succeeded(buffer: Buffer) -> Self {
        Self::Ended(Completion { transferred: buffer.len(), buffer, status: Ok(()) }, None)
    }

    /// `fault` is what the transfer itself came back with, if it did.
    pub fn failed(buffer: Buffer, fault: Option<Fault>, failure: Failure) -> Self {
        let is_gone = failure.error.kind() == ErrorKind::Disconnected;
        let fault = if is_gone { Fault::Disconnected } else { fault.unwrap_or(Fault::Io) };
        Self::Ended(Completion::failed(buffer, fault), Some(failure))
    }
}

impl Flight {
    fn is_flying(&self) -> bool {
        matches!(self.stage, Stage::Flying { .. })
    }

    fn timeout(&self) -> Option<Duration> {
        match (self.request, &self.purpose) {
            (Request::Control { timeout, .. }, _) => Some(timeout.saturating_add(CONTROL_GRACE)),
            (_, Purpose::Unknown) => None,
            (_, Purpose::Download { attempts: 0, .. }) => Some(FIRST_DOWNLOAD_TIMEOUT),
            _ => Some(SRAM_TIMEOUT),
        }
    }

    fn land(&mut self, port: &mut Port, done: Completion) {
        let (request, is_known) = (self.request, self.purpose != Purpose::Unknown);
        let is_short = is_known && done.transferred != request.length(&done.buffer);
        let fault = done.status.err().or(is_short.then_some(Fault::Io));
        let timeout = match request {
            Request::Control { timeout, .. } => timeout,
            _ => SRAM_TIMEOUT,
        };
        let mut blame = |fault| port.blame(request, self.len, fault, timeout);
        self.stage = match (fault, &self.purpose) {
            (None, Purpose::Unknown) => Stage::Ended(done, None),
            // Whoever cancels a transfer knows why it has ended.
            (Some(Fault::Cancelled), Purpose::Unknown) if request.pipe() != Pipe::Control => {
                Stage::Ended(done, None)
            }
            (Some(Fault::Overflow), Purpose::Unknown) => {
                let advice = "the program must ask for whole packets, or for all that is due";
                let error = blame(Fault::Overflow).advise(advice);
                Stage::Ended(done, Some(Failure::new(error, Harm::None)))
            }
            (Some(fault), Purpose::Unknown) if reaches_card(request) => {
                Stage::Ended(done, Some(mark_indeterminate(blame(fault)).into()))
            }
            (Some(fault), Purpose::Unknown) => {
                Stage::Ended(done, Some(Failure::new(blame(fault), Harm::None)))
            }
            (Some(Fault::Cancelled), Purpose::Download { .. }) => {
                let error = blame(Fault::Cancelled);
                let error = if error.is_transient() { undelivered(self.len) } else { error };
                Stage::Returned(done, Some(error))
            }
            (fault, _) => Stage::Returned(done, fault.map(blame)),
        };
    }
}

#[derive(Default)]
pub(super) struct Flights {
    pipes: [VecDeque<Flight>; 3],
}

impl Flights {
    /// Adds a transfer that the relay has carried out or refused itself.
    pub fn add(&mut self, request: Request, stage: Stage) {
        let flight = Flight { request, len: 0, purpose: Purpose::Unknown, stage };
        self.on(request.pipe()).push_back(flight);
    }

    pub fn pass(&mut self, port: &mut Port, request: Request, buffer: Buffer, purpose: Purpose) {
        let (len, stage) = (request.length(&buffer), Stage::Flying { deadline: None });
        self.on(request.pipe()).push_back(Flight { request, len, purpose, stage });
        port.pass(request, buffer);
    }

    /// The oldest transfer on `pipe`, if it has ended.
    pub fn take(&mut self, pipe: Pipe) -> Option<(Completion, Option<Failure>)> {
        let flights = self.on(pipe);
        let has_ended = matches!(flights.front()?.stage, Stage::Ended(..));
        match has_ended.then(|| flights.pop_front())??.stage {
            Stage::Ended(done, failure) => Some((done, failure)),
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

    pub fn has_uploads(&self) -> bool {
        self.flying(Pipe::BulkOut).any(|flight| flight.purpose != Purpose::Unknown)
    }

    pub fn has_returned(&self, pipe: Pipe) -> bool {
        self.pipes[pipe as usize].iter().any(|flight| matches!(flight.stage, Stage::Returned(..)))
    }

    pub fn is_quiet(&self) -> bool {
        !PIPES.into_iter().any(|pipe| self.is_busy(pipe))
    }

    /// The error of the first transfer on `pipe` that has returned with one.
    pub fn first_error(&self, pipe: Pipe) -> Option<&Error> {
        self.pipes[pipe as usize].iter().find_map(|flight| match &flight.stage {
            Stage::Returned(_, error) => error.as_ref(),
            _ => None,
        })
    }

    /// Waits up to `patience` for the oldest transfer in flight on `pipe`. False if none has ended.
    pub fn advance(&mut self, port: &mut Port, pipe: Pipe, patience: Duration) -> bool {
        let now = port.clock().now();
        let Some(flight) = self.on(pipe).iter_mut().find(|it| it.is_flying()) else { return false };
        let timeout = flight.timeout();
        let mut left = Duration::MAX;
        if let (Stage::Flying { deadline }, Some(timeout)) = (&mut flight.stage, timeout) {
            left = deadline.get_or_insert(now.saturating_add(timeout)).saturating_sub(now);
        }
        match port.reap_passed(pipe, patience.min(left)) {
            Some(done) => flight.land(port, done),
            None if patience < left => return false,
            None => self.recall(port, pipe),
        }
        true
    }

    /// Waits for all transfers on `pipe`. One with no deadline of its own is cancelled after
    /// `SRAM_TIMEOUT`.
    pub fn drain(&mut self, port: &mut Port, pipe: Pipe) {
        while self.is_busy(pipe) {
            let timeout = self.flying(pipe).next().and_then(Flight::timeout);
            if !self.advance(port, pipe, timeout.unwrap_or(SRAM_TIMEOUT)) {
                self.recall(port, pipe);
            }
        }
    }

    /// Cancels the transfers on `pipe`, and takes in how each ended.
    pub fn recall(&mut self, port: &mut Port, pipe: Pipe) {
        port.recall_passed(pipe);
        for flight in self.on(pipe).iter_mut().filter(|flight| flight.is_flying()) {
            if let Some(done) = port.reap_passed(pipe, Duration::ZERO) {
                flight.land(port, done);
            }
        }
    }

    /// Ends every transfer. Uploads and downloads fail, but for those that were whole already.
    pub fn give_up(&mut self, port: &mut Port, failure: &Failure) {
        for pipe in PIPES {
            self.recall(port, pipe);
            let mut is_whole = true;
            for flight in self.on(pipe) {
                let Stage::Returned(done, error) = &mut flight.stage else { continue };
                is_whole &= error.is_none() && done.transferred == flight.len;
                let (buffer, fault) = (std::mem::take(&mut done.buffer), done.status.err());
                flight.stage = match is_whole {
                    true => Stage::succeeded(buffer),
                    false => Stage::failed(buffer, fault, failure.clone()),
                };
            }
        }
    }
}

fn undelivered(len: usize) -> Error {
    let message = format!("the card has not delivered a download of {len} bytes");
    Error::new(Layer::Usb, ErrorKind::Timeout, message).advise("if it has hung, reset the card")
}
