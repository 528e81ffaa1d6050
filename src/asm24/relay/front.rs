//! The relay as its program sees it: a [`Transport`] that claims the bridge at first use, refuses
//! requests after a loss, and hands the others to the translator.

use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::flights::{Flights, Purpose, Stage};
use super::standing::{Failure, Harm, Intent, Standing};
use super::state::Event;
use super::translator::{Translator, event_of};
use crate::asm24::link;
use crate::asm24::options::Options;
use crate::asm24::protocol::firmware_at;
use crate::asm24::wire::field_request::FieldRequest;
use crate::asm24::wire::identity::{Firmware, takes_field_requests};
use crate::asm24::wire::registers::{Bank, LTSSM};
use crate::asm24::wire::sram_map::is_in_window;
use crate::remedy::{Remedy, Setting};
use crate::usb::{
    Buffer, Completion, Counters, DeviceInfo, Operation, Pipe, Port, Request, Transport,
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

/// The relay's hold on the bridge.
enum Hold {
    /// The program has only read from the bridge so far, which needs no claim. With options this
    /// becomes `Translating`, and without them `Direct`.
    Unclaimed(Box<Port>, Option<Options>),
    /// Everything passes through, and every failure is left to the program.
    Direct(Box<Port>),
    Translating(Box<Translator>),
    /// The bridge failed while it was being claimed.
    Lost,
}

impl Hold {
    fn port(&mut self) -> Option<&mut Port> {
        match self {
            Self::Unclaimed(port, _) | Self::Direct(port) => Some(port),
            Self::Translating(translator) => Some(translator.driver.port()),
            Self::Lost => None,
        }
    }
}

/// A bridge as a program that speaks the field firmware's requests expects it, whichever firmware
/// runs. The card sees the same accesses once and in order, but they take fewer round trips, and
/// nearly all USB errors are got over.
///
/// Writes to memory are held back until something could observe them, so call
/// [`send`](Self::send) when the program pauses.
///
/// Once an access or a download has been lost, every later access to the card fails, because
/// compiled programs may not look at errors. [`failure`](Self::failure) says why. The program ends
/// that state by a standard [operation](Transport::perform), by switching the slot, or by writing
/// to the memory that the bridge shares with the card. After a download, arming again does too.
pub struct Relay {
    hold: Hold,
    standing: Standing,
    flights: Flights,
    info: DeviceInfo,
    clock: Clock,
    requests: u64,
    /// Whether the last request read the link's state. A program that ends there has probably found
    /// the link down.
    has_just_seen_link: bool,
}

impl Relay {
    /// Sends nothing yet. The bridge is claimed by the first request that changes anything.
    pub fn new(transport: Box<dyn Transport>, options: Options) -> Self {
        let takes_requests = takes_field_requests(transport.info());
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
            hold: Hold::Unclaimed(Box::new(Port::new(transport)), options),
            standing: Standing::Sound,
            flights: Flights::default(),
            requests: 0,
            has_just_seen_link: false,
        }
    }

    /// Sends the writes that are being held back. The next request reports a failure.
    pub fn send(&mut self) {
        if self.is_holding() {
            _ = self.translating(|translator, flights| translator.send(flights, false));
        }
    }

    /// As [`send`](Self::send), and waits until the bridge has carried them out.
    pub fn settle(&mut self) {
        _ = self.translating(|translator, flights| translator.send(flights, true));
    }

    /// Why the last transfer failed, or the next will.
    pub fn failure(&self) -> Option<&Error> {
        self.standing.error()
    }

    /// The counts so far.
    pub fn tally(&mut self) -> Tally {
        let counters = self.hold.port().map(|port| port.counters()).unwrap_or_default();
        let recoveries = match &mut self.hold {
            Hold::Translating(translator) => translator.driver.journal().recoveries.total(),
            _ => 0,
        };
        let (requests, transfers, errors) = (self.requests, counters.transfers, counters.errors);
        Tally { requests, transfers, errors, recoveries }
    }

    /// Whether there are writes to [`send`](Self::send).
    pub fn is_holding(&self) -> bool {
        matches!(&self.hold, Hold::Translating(translator) if translator.is_holding())
    }

    /// Whether the bridge has left the bus, and must be opened again.
    pub fn is_disconnected(&self) -> bool {
        self.standing.harm() == Some(Harm::Gone)
    }

    /// Whether the program goes on with its accesses although they fail, and so must be ended.
    pub fn is_failure_ignored(&self) -> bool {
        self.standing.is_ignored()
    }

    /// Whether a call has reported the loss of an access or a download, since the last fresh start.
    pub fn has_reported_loss(&self) -> bool {
        self.standing.is_told_loss()
    }

    /// The loss of writes that the program was told had succeeded, if no call has reported it.
    pub fn untold_failure(&self) -> Option<&Error> {
        self.standing.error().filter(|_| self.standing.is_untold_loss())
    }

    /// Looks for a reason why the program cannot reach the card.
    pub fn diagnose(&mut self) -> Option<Error> {
        let has_reason = self.failure().is_some() || self.has_just_seen_link;
        self.settle();
        match &mut self.hold {
            Hold::Translating(translator) if has_reason && self.flights.is_quiet() => {
                let link = link::probe(&mut *translator.driver).ok()?;
                link::require_up(&mut *translator.driver, link).err()
            }
            Hold::Unclaimed(port, _) | Hold::Direct(port) => match firmware_at(port) {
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

    /// Runs `work` if there is a translator. If it fails, so does everything in flight.
    fn translating(
        &mut self,
        work: impl FnOnce(&mut Translator, &mut Flights) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let Hold::Translating(translator) = &mut self.hold else { return Ok(()) };
        let Err(failure) = work(translator, &mut self.flights) else { return Ok(()) };
        let failure = with_cable_advice(failure, translator.driver.port());
        translator.give_up(&mut self.flights, &failure);
        self.standing.note(failure.clone());
        Err(failure)
    }

    fn admit(&mut self, intent: Intent) -> Result<(), Failure> {
        let cause = self.standing.error().cloned();
        match (self.standing.admit(intent)?, cause) {
            (true, Some(cause)) => {
                self.translating(|translator, flights| translator.start_afresh(flights, &cause))
            }
            _ => Ok(()),
        }
    }

    fn claim(&mut self) -> Result<(), Failure> {
        let Hold::Unclaimed(port, _) = &mut self.hold else { return Ok(()) };
        self.flights.drain(port, Pipe::Control);
        port.perform(Operation::Claim).map_err(|error| Failure::new(error, Harm::None))?;
        self.hold = match std::mem::replace(&mut self.hold, Hold::Lost) {
            Hold::Unclaimed(port, Some(options)) => {
                let translator = Translator::claim(*port, &options);
                Hold::Translating(Box::new(
                    translator.map_err(|error| Failure::new(error, Harm::Gone))?,
                ))
            }
            Hold::Unclaimed(port, None) => Hold::Direct(port),
            claimed => claimed,
        };
        Ok(())
    }

    fn intent(&self, request: Request, event: Event) -> Intent {
        let has_armed_download =
            matches!(&self.hold, Hold::Translating(it) if it.has_armed_download());
        match event {
            Event::Bulk { is_out: false, .. } if has_armed_download => Intent::AwaitDownload,
            Event::Bulk { .. } | Event::Control(Some(FieldRequest::Completion)) => Intent::Access,
            Event::Control(Some(FieldRequest::Arm(_))) => Intent::Arm,
            Event::Control(Some(FieldRequest::Power { .. })) => Intent::StartAfresh,
            Event::Control(Some(FieldRequest::WriteXdata {
                bank: Bank::Main, address, ..
            })) if is_in_window(address) => Intent::StartAfresh,
            // That memory holds fences. After a loss they never move, so reading them must fail
            // too.
            Event::Control(Some(FieldRequest::ReadXdata { bank: Bank::Main, address, .. }))
                if is_in_window(address) =>
            {
                Intent::Access
            }
            Event::Control(_) if request.is_in() => Intent::Look,
            Event::Control(_) => Intent::Access,
        }
    }

    /// On an error, the caller must add `request` to the flights as failed.
    fn try_submit(&mut self, request: Request, buffer: Buffer) -> Result<(), Failure> {
        let event = event_of(request, &buffer);
        self.has_just_seen_link =
            matches!(event, Event::Control(Some(FieldRequest::ReadXdata { address: LTSSM, .. })));
        self.admit(self.intent(request, event))?;
        if request.pipe() != Pipe::Control || !request.is_in() {
            self.claim()?;
        }
        match (&mut self.hold, event) {
            (Hold::Unclaimed(port, _) | Hold::Direct(port), _) => {
                self.flights.pass(port, request, buffer, Purpose::Unknown);
            }
            (Hold::Translating(_), Event::Bulk { len: 0, .. }) => {
                let error = Error::invalid(Layer::Usb, "a bulk transfer must not be empty");
                return Err(Failure::new(error, Harm::None));
            }
            (Hold::Translating(_), _) => {
                self.translating(|it, flights| it.submit(flights, request, event, buffer))?;
                _ = self.translating(Translator::after_submit);
            }
            (Hold::Lost, _) => return Err(not_claimed()),
        }
        Ok(())
    }

    fn try_perform(&mut self, operation: Operation) -> Result<(), Failure> {
        self.claim()?;
        if matches!(operation, Operation::Claim | Operation::DetachAndClaim) {
            return self.hold.port().map(drop).ok_or_else(not_claimed);
        }
        self.settle();
        self.admit(Intent::StartAfresh)?;
        let outcome = match &mut self.hold {
            Hold::Translating(translator) => translator.perform(&mut self.flights, operation),
            other => other.port().ok_or_else(not_claimed)?.perform(operation),
        };
        outcome.map_err(|error| Failure::new(error, Harm::None))
    }
}

fn not_claimed() -> Failure {
    let error = Error::new(Layer::Usb, ErrorKind::Disconnected, "the bridge could not be claimed");
    error.advise("open it again").into()
}

/// Tells the owner what to do about a USB error that could not be repaired.
fn with_cable_advice(mut failure: Failure, port: &Port) -> Failure {
    let Failure { error, harm } = &failure;
    let is_cable = error.kind() == ErrorKind::Indeterminate && error.layer() == Layer::Usb
        || error.is_transient() && *harm == Harm::Access;
    if is_cable {
        let Counters { errors, transfers, .. } = port.counters();
        let mut advice = format!(
            "{errors} of {transfers} USB transfers have failed, so try a shorter cable, and a port \
             with no hub between"
        );
        // The usbpci firmware reports which accesses ran, but is no help with a lost download.
        if *harm == Harm::Access && Firmware::of(port.info()) == Some(Firmware::Field) {
            let remedy = Remedy::Set(Setting::Fast);
            advice += &format!("; the usbpci firmware gets over more errors, so {remedy}");
        }
        failure.error = error.clone().with_kind(ErrorKind::Indeterminate).advise(advice);
    }
    failure
}

impl Transport for Relay {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        self.try_perform(operation).map_err(|failure| {
            self.standing.note_collected(Some(failure.clone()));
            failure.error
        })
    }

    fn allocate(&mut self, capacity: usize) -> Buffer {
        let port = self.hold.port();
        port.map_or_else(|| Buffer::with_capacity(capacity), |port| port.allocate(capacity))
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        self.requests += 1;
        if let Err(failure) = self.try_submit(request, buffer) {
            self.standing.note(failure.clone());
            self.flights.add(request, Stage::failed(Buffer::default(), None, failure));
        }
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let deadline = self.clock.now().saturating_add(timeout);
        loop {
            if let Some((done, failure)) = self.flights.take(pipe) {
                let failure = match &mut self.hold {
                    Hold::Translating(it) => {
                        failure.map(|failure| with_cable_advice(failure, it.driver.port()))
                    }
                    _ => failure.map(|failure| Failure::new(failure.error, Harm::None)),
                };
                self.standing.note_collected(failure);
                return Some(done);
            }
            let patience = deadline.saturating_sub(self.clock.now());
            if !self.flights.advance(self.hold.port()?, pipe, patience) {
                return None;
            }
            _ = self.translating(Translator::review);
        }
    }

    fn cancel(&mut self, pipe: Pipe) {
        match &mut self.hold {
            Hold::Translating(_) => {
                _ = self.translating(|translator, flights| translator.cancel(flights, pipe));
            }
            other => other.port().into_iter().for_each(|port| self.flights.recall(port, pipe)),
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
