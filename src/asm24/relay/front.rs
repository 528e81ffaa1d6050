//! The relay as its program sees it.

use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::flights::{Flights, Purpose};
use super::translator::Translator;
use crate::asm24::link;
use crate::asm24::options::Options;
use crate::asm24::protocol::{claim_relayed, firmware_at};
use crate::asm24::wire::field_request::FieldRequest;
use crate::asm24::wire::identity::Firmware;
use crate::asm24::wire::registers::{Bank, LTSSM};
use crate::asm24::wire::sram_map::is_in_window;
use crate::usb::{
    Buffer, Completion, DeviceInfo, Fault, Operation, Pipe, Port, Request, Transport,
};
use crate::{Clock, Error, ErrorKind, Layer, Result};

/// What a program has asked of a [`Relay`], and what that has cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// The control and bulk transfers that the program asked for.
    pub requests: u64,
    /// Those that were made.
    pub transfers: u64,
    /// Those that failed, timed out or came up short.
    pub errors: u64,
    /// The faults that the relay got over.
    pub recoveries: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.transfers += other.transfers;
        self.errors += other.errors;
        self.recoveries += other.recoveries;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requests, transfers, errors, recoveries } = self;
        write!(
            f,
            "{requests} requests, {transfers} transfers, {errors} USB errors, {recoveries} recovered"
        )
    }
}

enum Back {
    /// Everything passes through. With options, that lasts until the program claims the bridge.
    Bare(Box<Port>, Option<Options>),
    Translating(Box<Translator>),
    /// The bridge failed while it was being claimed.
    Gone,
}

/// A bridge as a program that speaks the field firmware's requests expects it, whichever firmware
/// runs. The card sees the same accesses in the same order, but they take fewer transfers, and USB
/// errors are got over where that is safe.
///
/// Writes to memory are held back until something could observe them, so call
/// [`send`](Self::send) when the program pauses.
///
/// Once an access has been lost, every later access to the card fails, because compiled programs
/// do not look at errors. [`failure`](Self::failure) says why. A standard
/// [operation](Transport::perform) or switching the slot ends that state.
pub struct Relay {
    back: Back,
    info: DeviceInfo,
    clock: Clock,
    flights: Flights,
    requests: u64,
    is_claimed: bool,
    /// What lost an access, and whether a call has failed because of it.
    loss: Option<(Error, bool)>,
    is_disconnected: bool,
    /// A program that ends just after a look at the link has probably found it down.
    has_just_seen_link: bool,
}

impl Relay {
    /// Sends nothing yet. The bridge is claimed by the first request that changes anything.
    pub fn new(transport: Box<dyn Transport>, options: Options) -> Self {
        let takes_requests =
            matches!(Firmware::of(transport.info()), Some(Firmware::Field | Firmware::Usbpci));
        Self::with(transport, takes_requests.then_some(options))
    }

    /// A relay that changes nothing, and only counts: the program as it is alone.
    pub fn direct(transport: Box<dyn Transport>) -> Self {
        Self::with(transport, None)
    }

    fn with(transport: Box<dyn Transport>, options: Option<Options>) -> Self {
        Self {
            info: transport.info().clone(),
            clock: transport.clock(),
            back: Back::Bare(Box::new(Port::new(transport)), options),
            flights: Flights::default(),
            requests: 0,
            is_claimed: false,
            loss: None,
            is_disconnected: false,
            has_just_seen_link: false,
        }
    }

    /// Sends the writes that are being held back. The next request reports a failure.
    pub fn send(&mut self) {
        if self.is_holding() {
            _ = self.translating(|translator, _| translator.send());
        }
    }

    /// As [`send`](Self::send), and waits until the bridge has carried them out.
    pub fn settle(&mut self) {
        _ = self.translating(|translator, _| translator.confirm());
    }

    /// Why the last transfer failed, or the next will.
    pub fn failure(&self) -> Option<&Error> {
        self.loss.as_ref().map(|(error, _)| error).or(self.flights.last_error.as_ref())
    }

    /// The counts so far.
    pub fn tally(&mut self) -> Tally {
        let counters = self.port().map(|port| port.counters()).unwrap_or_default();
        let recoveries = match &mut self.back {
            Back::Translating(translator) => translator.driver.journal().recoveries.total(),
            _ => 0,
        };
        let (requests, transfers, errors) = (self.requests, counters.transfers, counters.errors);
        Tally { requests, transfers, errors, recoveries }
    }

    /// Whether there are writes to [`send`](Self::send).
    pub fn is_holding(&self) -> bool {
        matches!(&self.back, Back::Translating(translator) if translator.is_holding())
    }

    /// Whether the bridge has left the bus, and must be opened again.
    pub fn is_disconnected(&self) -> bool {
        self.is_disconnected
    }

    /// The loss of writes that the program was told had succeeded, if no call has reported it.
    pub fn untold_failure(&self) -> Option<&Error> {
        self.loss.as_ref().filter(|(_, is_told)| !is_told).map(|(error, _)| error)
    }

    /// Looks for a reason why the program cannot reach the card.
    pub fn diagnose(&mut self) -> Option<Error> {
        let is_quiet = self.flights.is_quiet();
        let has_reason = self.failure().is_some() || self.has_just_seen_link;
        match &mut self.back {
            Back::Translating(translator) if is_quiet && has_reason => {
                let link = link::probe(&mut *translator.driver).ok()?;
                link::require_up(&mut *translator.driver, link).err()
            }
            Back::Bare(port, _) => match firmware_at(port) {
                Ok(Firmware::Field | Firmware::Usbpci) => None,
                Ok(other) => Some(
                    Error::unsupported(Layer::Bridge, format!("the dock runs the {other}"))
                        .advise("flash the field firmware with `usbpci firmware flash`"),
                ),
                Err(error) => Some(error),
            },
            _ => None,
        }
    }

    fn port(&mut self) -> Option<&mut Port> {
        port_of(&mut self.back)
    }

    /// Runs `work` if there is a translator, and remembers its failure.
    fn translating(
        &mut self,
        work: impl FnOnce(&mut Translator, &mut Flights) -> Result<()>,
    ) -> Result<()> {
        let Back::Translating(translator) = &mut self.back else { return Ok(()) };
        let outcome = work(translator, &mut self.flights);
        self.note_passed_loss();
        outcome.inspect_err(|error| {
            self.flights.give_up();
            self.lose(error);
        })
    }

    /// A bare relay leaves such failures to the program.
    fn note_passed_loss(&mut self) {
        let is_translating = matches!(self.back, Back::Translating(_));
        self.flights.loss.take().filter(|_| is_translating).inspect(|error| self.lose(error));
    }

    fn lose(&mut self, error: &Error) {
        self.is_disconnected |= error.kind() == ErrorKind::Disconnected;
        self.loss.get_or_insert_with(|| (error.clone(), false));
    }

    /// Fails once for a loss, and unless the call `starts_afresh` every time.
    fn report_loss(&mut self, starts_afresh: bool) -> Result<()> {
        self.loss.take_if(|(_, is_told)| *is_told && starts_afresh);
        let Some((error, is_told)) = &mut self.loss else { return Ok(()) };
        *is_told = true;
        Err(error.clone())
    }

    fn claim(&mut self) -> Result<()> {
        if !self.is_claimed {
            let Back::Bare(port, _) = &mut self.back else { return Err(gone()) };
            self.flights.drain(port, Pipe::Control);
            port.perform(Operation::Claim)?;
            self.back = match std::mem::replace(&mut self.back, Back::Gone) {
                Back::Bare(port, Some(options)) => {
                    let driver = claim_relayed(*port, &options).and_then(|mut driver| {
                        link::dma_windows::restore(&mut *driver).map(|()| driver)
                    });
                    let driver = driver.inspect_err(|error| {
                        self.is_disconnected = true;
                        self.lose(error);
                    })?;
                    self.flights.loss = None;
                    Back::Translating(Box::new(Translator::new(driver, options.safe_uploads)))
                }
                bare => bare,
            };
            self.is_claimed = true;
        }
        Ok(())
    }

    fn try_submit(&mut self, request: Request, buffer: Buffer) -> Result<()> {
        let (meaning, only_looks) = match request {
            Request::Control { setup, .. } => (FieldRequest::decode(setup, &buffer), setup.is_in()),
            _ => (None, false),
        };
        self.has_just_seen_link =
            matches!(meaning, Some(FieldRequest::ReadXdata { address: LTSSM, .. }));
        // A program may look into what has gone wrong, but not wait for the card's answer.
        let is_monitoring = match meaning {
            Some(FieldRequest::Completion) => false,
            Some(FieldRequest::ReadXdata { bank: Bank::Main, address, .. }) => {
                !is_in_window(address)
            }
            _ => only_looks,
        };
        if !is_monitoring || self.untold_failure().is_some() {
            self.report_loss(matches!(meaning, Some(FieldRequest::Power { .. })))?;
        }
        if !only_looks {
            self.claim()?;
        }
        match &mut self.back {
            Back::Bare(port, _) => self.flights.pass(port, request, buffer, Purpose::Unknown),
            Back::Translating(_) => {
                if self.translating(|it, flights| it.submit(flights, request, buffer)).is_err() {
                    return self.report_loss(false);
                }
            }
            Back::Gone => return Err(gone()),
        }
        Ok(())
    }
}

fn port_of(back: &mut Back) -> Option<&mut Port> {
    match back {
        Back::Bare(port, _) => Some(port),
        Back::Translating(translator) => Some(translator.driver.port()),
        Back::Gone => None,
    }
}

fn gone() -> Error {
    Error::new(Layer::Usb, ErrorKind::Disconnected, "the bridge could not be claimed")
        .advise("open it again")
}

impl Transport for Relay {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        self.claim()?;
        if matches!(operation, Operation::Claim | Operation::DetachAndClaim) {
            return Ok(());
        }
        self.settle();
        self.report_loss(true)?;
        let outcome = match &mut self.back {
            Back::Bare(port, _) => port.perform(operation),
            Back::Translating(translator) => translator.perform(&mut self.flights, operation),
            Back::Gone => Err(gone()),
        };
        outcome.inspect_err(|error| self.is_disconnected |= error.kind() == ErrorKind::Disconnected)
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        self.requests += 1;
        if let Err(error) = self.try_submit(request, buffer) {
            let is_gone = error.kind() == ErrorKind::Disconnected;
            let fault = if is_gone { Fault::Disconnected } else { Fault::Io };
            self.flights.add_ended(request, Completion::failed(Buffer::default(), fault));
            self.flights.last_error = Some(error);
        }
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let deadline = self.clock.now().saturating_add(timeout);
        loop {
            if let Some(done) = self.flights.take(pipe) {
                self.is_disconnected |= done.status == Err(Fault::Disconnected);
                if done.status.is_err() {
                    _ = self.report_loss(false);
                }
                return Some(done);
            }
            let patience = deadline.saturating_sub(self.clock.now());
            if !self.flights.advance(port_of(&mut self.back)?, pipe, patience) {
                return None;
            }
            _ = self.translating(Translator::review);
        }
    }

    fn cancel(&mut self, pipe: Pipe) {
        let Some(port) = port_of(&mut self.back) else { return };
        self.flights.recall(port, pipe);
        self.note_passed_loss();
        if let Some(error) = self.flights.give_up() {
            self.lose(&error.context("the program gave up waiting"));
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.settle();
        if let Some(error) = self.untold_failure() {
            tracing::warn!("writes may be lost at close: {error}");
        }
    }
}
