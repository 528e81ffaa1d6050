//! A program's uploads: when and how the SRAM engine is armed for each.
//!
//! tinygrad arms for the next upload while the last is on its way, and a dock may then lose the
//! start of one. So the relay keeps that *overlap* only on a dock that has passed a *trial*, in
//! which overlapped uploads are read back. Even there it goes on checking: the host can read the
//! first bytes of slot 0, and does so at the next arming. [`Pace`] holds what is known:
//!
//! ```text
//! Untried -- the program overlaps --> TrialDue -- the trial passes --> Overlap
//!                                        | it fails                       | a start is lost
//!                                        '-----------> Safe <-------------'
//! ```
//!
//! The trial overwrites part of the SRAM. So it runs just before a long upload to the same place,
//! whose old contents the program no longer needs.
//!
//! For each upload the caller uses `arm`, `finish_arming`, `prepare` once the data comes, and
//! `review` when its transfer has returned. `flights` are the program's transfers, and `driver` the
//! firmware's.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::flights::{Flights, Purpose};
use super::markers::Markers;
use super::resend::{end_returned, restart, send_once};
use crate::asm24::protocol::{
    Connection, Field, Protocol, REQUEST_TIMEOUT, RecoveryStep, Relayed, Shortcut, repeat,
};
use crate::asm24::wire::field_request::{Arming, xdata_request};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::{FENCE_PAGE, FRONT_PAGE, SLOT, SRAM_SIZE};
use crate::usb::{Pipe, Port};
use crate::{Error, ErrorKind, Layer, Result};

/// How long the card has to copy an upload before a stale marker in it is removed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Up to this length, copying an upload out of a command list beats two round trips.
const LONGEST_INLINE: usize = 512;
/// The lengths of an upload in whose place the trial may run. A shorter one leaves it too little
/// room, and beside a longer one no second upload fits.
const TRIAL_ROOM: RangeInclusive<usize> = 4 * SLOT..=SRAM_SIZE / 2;
/// For this long after its transfer has ended, an upload may still keep the engine busy.
const TAIL_TIME: Duration = Duration::from_millis(1);

/// How soon one upload may follow another.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Pace {
    /// Not before the engine is idle, since the dock has not had its trial.
    #[default]
    Untried,
    /// The same, and the program would gain by the trial.
    TrialDue,
    /// As soon as the program likes.
    Overlap,
    /// Each must have arrived in the SRAM before anything else goes on.
    Safe,
}

impl Pace {
    pub fn by_verdict(supports_overlap: bool) -> Self {
        if supports_overlap { Self::Overlap } else { Self::Safe }
    }
}

/// The first bytes of the SRAM.
type Start = [u8; 8];

/// An arming whose request is in flight.
struct Pending {
    arming: Arming,
    /// Set if a read of the SRAM's start is queued behind the request. The read gives these old
    /// bytes if the bridge has lost the start of the last upload there.
    old_start: Option<Start>,
}

#[derive(Default)]
pub(super) struct Uploads {
    pace: Pace,
    /// When an upload was last seen in flight, until it is known to have arrived.
    last_seen: Option<Duration>,
    pending: Option<Pending>,
    /// An arming that has not been made: its upload will travel in a command list, or is to be
    /// preceded by the trial.
    deferred: Option<Arming>,
    /// Whether the last arming overlapped an upload.
    is_early: bool,
    /// What the last upload to the first slot began with.
    start: Option<Start>,
    /// What the SRAM began with before that upload, while the upload is yet to be checked.
    replaced: Option<Start>,
    markers: Markers,
}

impl Uploads {
    pub fn new(pace: Pace) -> Self {
        Self { pace, ..Self::default() }
    }

    /// Whether the next arming must make sure that the engine is idle.
    pub fn needs_idle_engine(&self, now: Duration) -> bool {
        self.last_seen.is_some_and(|seen| match self.pace {
            Pace::Untried | Pace::TrialDue => now < seen + TAIL_TIME,
            Pace::Overlap => false,
            Pace::Safe => true,
        })
    }

    /// Arms the engine. The request may still be in flight afterwards, so that a read of the fence
    /// can share its round trip: call [`finish_arming`](Self::finish_arming) before anything else.
    pub fn arm(
        &mut self,
        driver: &mut dyn Relayed,
        flights: &mut Flights,
        arming: Arming,
    ) -> Result<()> {
        if self.pace == Pace::Untried && flights.is_busy(Pipe::BulkOut) {
            self.pace = Pace::TrialDue;
        }
        if self.pace != Pace::Overlap {
            self.finish(driver, flights, None)?;
        }
        self.is_early = flights.is_busy(Pipe::BulkOut);
        let is_inline = arming.len <= LONGEST_INLINE && driver.has_open_lists();
        let needs_trial_first = self.pace == Pace::TrialDue && TRIAL_ROOM.contains(&arming.len);
        self.deferred = (arming.slot == 0 && (is_inline || needs_trial_first)).then_some(arming);
        if self.is_deferred() {
            return Ok(());
        }
        // Open command lists can do the arming, which saves a round trip.
        if let Some(outcome) = driver.arm_upload_in_order(arming) {
            return outcome;
        }
        let field = driver.field()?;
        let when_idle = self.needs_idle_engine(field.port().clock().now());
        // A check of the last upload matters more than sharing a round trip with the held writes.
        if when_idle || field.is_holding_xdata() && self.replaced.is_none() {
            return field.arm_for_program(arming, when_idle);
        }
        field.lend()?.start_control(arming.setup(), &[], REQUEST_TIMEOUT)?;
        field.note_arming(arming);
        let is_slot_0_moving = flights
            .flying(Pipe::BulkOut)
            .any(|it| matches!(it.purpose, Purpose::Upload(Arming { slot: 0, .. })));
        let old_start = self.replaced.take_if(|_| !is_slot_0_moving);
        if let Some(bytes) = old_start {
            let setup = xdata_request(FRONT_PAGE.xdata, bytes.len());
            field.port().start_control(setup, &[], REQUEST_TIMEOUT)?;
        }
        self.pending = Some(Pending { arming, old_start });
        Ok(())
    }

    pub fn is_deferred(&self) -> bool {
        self.deferred.is_some()
    }

    /// Makes a deferred arming, since a request comes that might depend on it.
    pub fn arm_after_all(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        let Some(arming) = self.deferred.take() else { return Ok(()) };
        driver.field()?.arm_for_program(arming, true)
    }

    /// Waits for a pending arming. With a `read` of XDATA, it queues that behind the arming.
    /// Returns whether that read was made, since otherwise the caller must make it.
    pub fn finish_arming(
        &mut self,
        driver: &mut dyn Relayed,
        flights: &mut Flights,
        read: Option<(u16, &mut [u8])>,
    ) -> Result<bool> {
        let Some(Pending { arming, old_start }) = self.pending.take() else { return Ok(false) };
        if let Some((address, data)) = &read {
            let setup = xdata_request(*address, data.len());
            driver.port().start_control(setup, &[], REQUEST_TIMEOUT)?;
        }
        if let Err(cause) = driver.port().finish(Pipe::Control) {
            return restart(driver, flights, Some(arming), cause).map(|()| false);
        }
        // A failed control transfer cancels those behind it, so there may be none to collect.
        let mut has_read = |data: &mut [u8]| {
            if driver.port().in_flight(Pipe::Control) == 0 {
                return false;
            }
            let outcome = driver.port().finish_into(Pipe::Control, data);
            outcome.inspect_err(|it| driver.journal().record(RecoveryStep::Repeated, it)).is_ok()
        };
        let mut seen = Start::default();
        let is_lost = old_start.is_some_and(|old| has_read(&mut seen) && seen == old);
        let was_read = read.is_some_and(|(_, data)| has_read(data));
        if is_lost {
            self.pace = Pace::Safe;
            driver.journal().verdicts.record(Shortcut::Overlap, false);
            let message = "the bridge has lost the start of an overlapped upload";
            return Err(Error::new(Layer::Dma, ErrorKind::Indeterminate, message)
                .advise("start again; uploads to this dock now take the slower, safe way"));
        }
        Ok(was_read)
    }

    /// Gets ready for the `data` of the upload that the program has armed. Returns whether it is to
    /// be passed to the bridge. Otherwise the caller writes it to the start of slot 0 by a command
    /// list.
    pub fn prepare(
        &mut self,
        driver: &mut dyn Relayed,
        flights: &mut Flights,
        arming: Arming,
        data: &[u8],
    ) -> Result<bool> {
        let is_deferred = self.deferred.take().is_some();
        self.guard_markers(driver, flights, arming, data, (!is_deferred).then_some(arming))?;
        if let (0, Some(&start)) = (arming.slot, data.first_chunk()) {
            let replaced = self.start.replace(start);
            self.replaced = replaced.filter(|&old| self.is_early && old != start);
        }
        if is_deferred && arming.len <= LONGEST_INLINE {
            return Ok(false);
        }
        let field = driver.field()?;
        if is_deferred {
            self.pace = Pace::by_verdict(field.try_overlap(arming.len)? == Some(true));
            field.arm_for_program(arming, true)?;
        }
        self.last_seen = Some(field.lend()?.clock().now());
        field.note_upload_sent();
        Ok(true)
    }

    /// Takes in what a download has shown of the SRAM.
    pub fn note_download(
        &mut self,
        driver: &mut dyn Relayed,
        arming: Arming,
        data: &[u8],
    ) -> Result<()> {
        (self.start, self.replaced, self.last_seen) = (None, None, None);
        let stale = self.markers.note(arming, data);
        if stale.is_empty() { Ok(()) } else { self.scrub(driver.field()?, &stale) }
    }

    /// Ends the uploads that have returned, after repairing them if need be. `armed` is the upload
    /// whose data the program has yet to send.
    pub fn review(
        &mut self,
        driver: &mut dyn Relayed,
        flights: &mut Flights,
        armed: Option<Arming>,
    ) -> Result<()> {
        if flights.has_returned(Pipe::BulkOut) {
            self.last_seen = Some(driver.port().clock().now());
        }
        if flights.first_error(Pipe::BulkOut).is_some() {
            self.finish_arming(driver, flights, None)?;
        }
        match flights.first_error(Pipe::BulkOut).cloned() {
            Some(cause) => restart(driver, flights, armed, cause)?,
            None => end_returned(flights),
        }
        Ok(())
    }

    /// Waits until no upload is in flight.
    pub fn finish(
        &mut self,
        driver: &mut dyn Relayed,
        flights: &mut Flights,
        armed: Option<Arming>,
    ) -> Result<()> {
        self.finish_arming(driver, flights, None)?;
        flights.drain(driver.port(), Pipe::BulkOut);
        self.review(driver, flights, armed)
    }

    /// At the safe pace, waits until the last upload is in the SRAM. The relay saves round trips,
    /// so a doorbell follows an upload sooner than it would from the program alone.
    pub fn await_arrival(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        if self.pace == Pace::Safe && self.last_seen.take().is_some() {
            repeat(driver.field()?, Field::await_idle_engine)?;
        }
        Ok(())
    }

    /// Drops what is in flight, after a failure that could not be repaired.
    pub fn abandon(&mut self, port: &mut Port) {
        (self.pending, self.deferred, self.start, self.replaced) = (None, None, None, None);
        port.abandon(Pipe::Control);
    }

    /// Overwrites old data in the SRAM that looks like the marker of the upload after `data`. It
    /// first waits until the card has copied the uploads that hold such data.
    fn guard_markers(
        &mut self,
        driver: &mut dyn Relayed,
        flights: &mut Flights,
        arming: Arming,
        data: &[u8],
        armed: Option<Arming>,
    ) -> Result<()> {
        let stale = self.markers.note(arming, data);
        if stale.is_empty() {
            return Ok(());
        }
        self.finish(driver, flights, armed)?;
        let field = driver.field()?;
        // A card that does not get this far has stopped. Its data is left alone, and the program's
        // own wait for the fence fails.
        if !fence_reaches(field, self.markers.fence_before_last())? {
            return Ok(());
        }
        field.reset_after(&stale_marker());
        self.scrub(field, &stale)?;
        armed.map_or(Ok(()), |arming| field.arm_for_program(arming, true))
    }

    fn scrub(&mut self, field: &mut Field, places: &[Arming]) -> Result<()> {
        tracing::info!("{}, and is removed", stale_marker().message());
        (self.start, self.replaced) = (None, None);
        places.iter().try_for_each(|&place| send_once(field, place, &vec![0; place.len]))?;
        repeat(field, Field::await_idle_engine)
    }
}

fn fence_reaches(field: &mut Field, count: u8) -> Result<bool> {
    let reached = field.port().clock().clone().poll(DRAIN_TIMEOUT, || {
        let mut fence = [0];
        repeat(field, |field| field.read_xdata(Bank::Main, FENCE_PAGE.xdata, &mut fence))?;
        Ok((fence == [count]).then_some(()))
    })?;
    Ok(reached.is_some())
}

fn stale_marker() -> Error {
    let message = "old data in the SRAM equals the marker of the program's next upload";
    Error::new(Layer::Dma, ErrorKind::Stale, message)
}
