//! Carrying out each of a program's requests, once `state` has said which [`Step`] it is.
//!
//! Accesses to the card are made at once, by the driver, so the program finds them ended. Uploads
//! and downloads pass to the bridge and stay in flight. The two kinds share the USB pipes, so each
//! step first waits for the transfers that are in its way.

use std::time::Duration;

use super::accesses::Accesses;
use super::downloads;
use super::fences::Fences;
use super::flights::{Flights, Purpose, Stage};
use super::recent::Recent;
use super::standing::{Failure, Harm};
use super::state::{Event, Mode, State, Step};
use super::uploads::{Pace, Uploads};
use crate::asm24::link::xdata::is_safe_to_read_again;
use crate::asm24::link::{self, LinkState};
use crate::asm24::options::Options;
use crate::asm24::protocol::{
    REQUEST_TIMEOUT, Relayed, Shortcut, claim_relayed, mark_indeterminate, repeat,
};
use crate::asm24::wire::field_request::{
    Arming, FieldRequest, Stream, completion_record, longest_xdata_read,
};
use crate::asm24::wire::registers::{Bank, LTSSM, LTSSM_UP};
use crate::asm24::wire::sram_map::{FRONT_PAGE, is_in_window};
use crate::usb::{Buffer, Operation, Pipe, Port, Request};
use crate::{Error, ErrorKind, Layer, Result};

/// How many reads of zeros in a row go without a check that the card has answered. The program
/// alone would check none, and a card that has stopped answering stays so.
const UNCHECKED_ZEROS: u32 = 15;

/// Whether the program's next read of the link's state is held until the link is up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LinkWait {
    /// The program has just opened the dock, and will switch the slot on if it sees no link.
    IfTraining,
    /// The program has switched the slot on, and would give up if it saw no link.
    Always,
    Never,
}

pub(super) struct Translator {
    pub driver: Box<dyn Relayed>,
    state: State,
    accesses: Accesses,
    uploads: Uploads,
    fences: Fences,
    recent: Recent,
    /// The answer to the program's last TLP.
    completion: Option<[u8; 8]>,
    link_wait: LinkWait,
    link_timeout: Duration,
    /// Whether nothing has happened since the claim, which set the configuration and the interface.
    is_fresh: bool,
}

impl Translator {
    pub fn claim(port: Port, options: &Options) -> Result<Self> {
        let mut driver = claim_relayed(port, options)?;
        link::dma_windows::restore(&mut *driver)?;
        let verdict = driver.journal().verdicts.get(Shortcut::Overlap);
        let verdict = if options.safe_uploads { Some(false) } else { verdict };
        driver.field()?.allow_unchecked_zeros(UNCHECKED_ZEROS);
        Ok(Self {
            driver,
            state: State::default(),
            accesses: Accesses::default(),
            uploads: Uploads::new(verdict.map_or(Pace::Untried, Pace::by_verdict)),
            fences: Fences::default(),
            recent: Recent::Nothing,
            completion: None,
            link_wait: LinkWait::IfTraining,
            link_timeout: options.link_timeout,
            is_fresh: true,
        })
    }

    pub fn is_holding(&self) -> bool {
        self.accesses.is_holding()
    }

    /// Whether a download is armed, and no transfer is waiting for it.
    pub fn has_armed_download(&self) -> bool {
        matches!(self.state.mode, Mode::DownloadArmed(_))
    }

    /// Sends the writes that are held back. With `confirm`, it waits until they have gone out.
    pub fn send(&mut self, flights: &mut Flights, confirm: bool) -> Result<(), Failure> {
        self.uploads.finish_arming(&mut *self.driver, flights, None)?;
        if matches!(self.state.mode, Mode::Passing { .. }) || flights.is_busy(Pipe::Control) {
            return Ok(());
        }
        let (accesses, driver) = (&mut self.accesses, &mut *self.driver);
        Ok(if confirm { accesses.confirm(driver) } else { accesses.send(driver) }?)
    }

    /// Carries `request` out or starts it, and adds it to the `flights`, unless this fails.
    pub fn submit(
        &mut self,
        flights: &mut Flights,
        request: Request,
        event: Event,
        mut buffer: Buffer,
    ) -> Result<(), Failure> {
        self.is_fresh = false;
        if self.state.may_end_passing(event) && flights.is_quiet() {
            self.end_passing()?;
        }
        let armed = self.armed_upload();
        let step = self.state.step(event, self.driver.port().speed().bulk_packet());
        if matches!(event, Event::Control(_)) && !request.is_in() {
            self.completion = None;
        }
        if let Some(answer) = self.recent.answer(step, self.driver.port().clock().now()) {
            flights.add(request, Stage::succeeded(answer.into()));
            return Ok(());
        }
        match self.carry_out(flights, step, armed, &mut buffer)? {
            None => flights.add(request, Stage::succeeded(buffer)),
            Some(purpose) => flights.pass(self.driver.port(), request, buffer, purpose),
        }
        Ok(())
    }

    /// If a download has just been asked for, sends the held writes, since they make the card start
    /// it.
    pub fn after_submit(&mut self, flights: &mut Flights) -> Result<(), Failure> {
        if matches!(self.state.mode, Mode::Downloading(_)) {
            self.send(flights, false)?;
            self.driver.await_sent()?;
        }
        Ok(())
    }

    /// Deals with the uploads and downloads that have returned.
    pub fn review(&mut self, flights: &mut Flights) -> Result<(), Failure> {
        if flights.has_returned(Pipe::BulkOut) || flights.has_returned(Pipe::BulkIn) {
            // A repair needs the control pipe.
            flights.drain(self.driver.port(), Pipe::Control);
        }
        let armed = self.armed_upload();
        self.uploads.review(&mut *self.driver, flights, armed)?;
        let driver = &mut *self.driver;
        let is_returned = |stage: &Stage| matches!(stage, Stage::Returned(..));
        let mut downloads = flights.on(Pipe::BulkIn).iter_mut();
        let Some(flight) = downloads.find(|it| is_returned(&it.stage)) else { return Ok(()) };
        let Mode::Downloading(arming) = self.state.mode else {
            // The program has since done something that the relay cannot follow.
            return match &mut flight.stage {
                Stage::Returned(done, None) => {
                    flight.stage = Stage::succeeded(std::mem::take(&mut done.buffer));
                    Ok(())
                }
                _ => Err(self.cut_short(flights, Pipe::BulkIn)),
            };
        };
        downloads::review(driver, flight).map_err(|error| Failure::new(error, Harm::Download))?;
        if let Stage::Ended(done, _) = &flight.stage {
            self.state.mode = Mode::Idle;
            driver.after_download();
            self.uploads.note_download(driver, arming, &done.buffer)?;
        }
        Ok(())
    }

    /// Ends the transfers on `pipe`, since the program has given up waiting.
    pub fn cancel(&mut self, flights: &mut Flights, pipe: Pipe) -> Result<(), Failure> {
        flights.recall(self.driver.port(), pipe);
        if flights.first_error(pipe).is_none() {
            return self.review(flights);
        }
        if let Mode::Downloading(arming) = self.state.mode
            && flights.on(pipe).iter().any(downloads::is_untouched)
        {
            self.state.mode = Mode::DownloadArmed(arming);
        }
        Err(self.cut_short(flights, pipe))
    }

    pub fn perform(&mut self, flights: &mut Flights, operation: Operation) -> Result<()> {
        self.is_fresh &= matches!(operation, Operation::Configure | Operation::SelectSetting);
        if self.is_fresh {
            return Ok(());
        }
        flights.drain(self.driver.port(), Pipe::Control);
        self.step_aside()?;
        let message = format!("the program is {}", operation.describe("the dock"));
        let ended = Error::new(Layer::Usb, ErrorKind::Interrupted, message);
        flights.give_up(self.driver.port(), &Failure::new(ended, Harm::None));
        repeat(self.driver.field()?, |field| field.lend()?.perform(operation))?;
        self.state.end_stream();
        match (operation, self.state.mode) {
            (Operation::Configure | Operation::Reset, _) => self.forget_announcements(),
            (_, Mode::Downloading(arming)) => self.state.mode = Mode::DownloadArmed(arming),
            _ => {}
        }
        Ok(())
    }

    /// Ends everything in flight, after a failure that could not be repaired.
    pub fn give_up(&mut self, flights: &mut Flights, failure: &Failure) {
        self.uploads.abandon(self.driver.port());
        flights.give_up(self.driver.port(), failure);
    }

    /// Clears away what a failure has left, for a program that starts afresh.
    pub fn start_afresh(&mut self, flights: &mut Flights, cause: &Error) -> Result<(), Failure> {
        flights.drain(self.driver.port(), Pipe::Control);
        self.driver.field()?.reset_after(cause);
        self.forget_announcements();
        Ok(())
    }

    fn forget_announcements(&mut self) {
        (self.state, self.recent) = (State::default(), Recent::Nothing);
        self.uploads.abandon(self.driver.port());
        self.driver.after_download();
    }

    fn cut_short(&mut self, flights: &Flights, pipe: Pipe) -> Failure {
        let unknown = || Error::new(Layer::Usb, ErrorKind::Io, "a transfer was cut short");
        let error = flights.first_error(pipe).cloned().unwrap_or_else(unknown);
        Failure::new(error, if pipe == Pipe::BulkIn { Harm::Download } else { Harm::Access })
    }

    /// Returns `None` if the request is done, with any answer in `data`. Otherwise the caller
    /// passes it to the bridge, for the purpose returned. `armed` is the upload that awaited its
    /// data before this step.
    fn carry_out(
        &mut self,
        flights: &mut Flights,
        step: Step,
        armed: Option<Arming>,
        data: &mut Buffer,
    ) -> Result<Option<Purpose>> {
        let longest_read = longest_xdata_read(self.driver.port().speed());
        match (step, self.completion) {
            (Step::Accept, _) => {}
            (Step::Completion, Some(record)) => *data = record[..].into(),
            (Step::Memory(tlp), _) => {
                let (accesses, driver) = self.take_over(flights)?;
                let reply = accesses.single(driver, tlp)?;
                self.completion = reply.map(|reply| completion_record(tlp, false, reply));
            }
            (Step::Config(tlp, function, offset), _) => {
                let (accesses, driver) = self.take_over(flights)?;
                let reply = accesses.configure(driver, tlp, (function, offset))?;
                self.completion = Some(completion_record(tlp, true, reply));
            }
            (Step::Stream(Stream { is_write: true, address, .. }), _) => {
                let (accesses, driver) = self.take_over(flights)?;
                accesses.write(driver, address, data)?;
            }
            (Step::Stream(Stream { address, len, .. }), _) => {
                data.resize(len as usize);
                let (accesses, driver) = self.take_over(flights)?;
                // Signals are remembered only while command lists are open. On the field firmware,
                // the card sees every read that the program makes.
                if accesses.read(driver, address, data)? && driver.has_open_lists() {
                    let now = driver.port().clock().now();
                    self.recent = Recent::read_signal(address, data, now);
                }
            }
            (Step::ReadXdata { address, len }, _)
                if len <= longest_read && is_safe_to_read_again(Bank::Main, address, len) =>
            {
                data.resize(len);
                self.read_xdata(flights, address, data)?;
            }
            (Step::WriteXdata { address, byte }, _) if is_in_window(address) => {
                let (accesses, driver) = self.take_over(flights)?;
                accesses.write_xdata(driver, address, &[byte])?;
                let now = driver.port().clock().now();
                self.recent = Recent::written_fence(address, byte, now);
                self.fences.forget();
            }
            (Step::Power { on }, _) => {
                self.take_over(flights)?;
                self.step_aside()?;
                link::switch_slot(self.driver.field()?, on)?;
                self.link_wait = if on { LinkWait::Always } else { LinkWait::Never };
            }
            (Step::Arm(arming), _) => self.arm(flights, arming)?,
            (Step::Upload(arming), _) => {
                let driver = &mut *self.driver;
                self.uploads.finish_arming(driver, flights, None)?;
                flights.drain(driver.port(), Pipe::Control);
                self.accesses.end_run(driver)?;
                if self.uploads.prepare(driver, flights, arming, data)? {
                    self.accesses.before_answer(driver)?;
                    return Ok(Some(Purpose::Upload(arming)));
                }
                self.accesses.write_xdata(driver, FRONT_PAGE.xdata, data)?;
            }
            (Step::Download, _) => {
                self.take_over(flights)?;
                self.driver.before_download()?;
                return Ok(Some(Purpose::Download { head: Vec::new(), attempts: 0 }));
            }
            (Step::Pass(stream), _) => return self.pass(flights, armed, stream),
            _ => return self.pass(flights, armed, None),
        }
        Ok(None)
    }

    fn arm(&mut self, flights: &mut Flights, arming: Arming) -> Result<()> {
        flights.drain(self.driver.port(), Pipe::Control);
        let driver = &mut *self.driver;
        if arming.is_upload {
            self.accesses.end_run(driver)?;
            return self.uploads.arm(driver, flights, arming);
        }
        self.uploads.finish(driver, flights, None)?;
        self.accesses.end_run(driver)?;
        let when_idle = self.uploads.needs_idle_engine(driver.port().clock().now());
        driver.arm_download_in_order(arming, when_idle)
    }

    /// Leaves uploads in flight, since a program that overlaps them reads its fence meanwhile.
    fn read_xdata(&mut self, flights: &mut Flights, address: u16, data: &mut [u8]) -> Result<()> {
        let armed = self.armed_upload();
        let driver = &mut *self.driver;
        flights.drain(driver.port(), Pipe::Control);
        let was_read = self.uploads.finish_arming(driver, flights, Some((address, data)))?;
        // The fence would never move if an upload had failed that the program has yet to collect.
        while flights.advance(driver.port(), Pipe::BulkOut, Duration::ZERO) {}
        self.uploads.review(driver, flights, armed)?;
        let is_early = !was_read
            && is_in_window(address)
            && self.accesses.read_fence_early(driver, address, data)?;
        if !is_early {
            self.accesses.before_answer(driver)?;
        }
        let mut read =
            |data: &mut [u8]| repeat(driver, |it| it.read_xdata(Bank::Main, address, data));
        if !was_read && !is_early {
            read(data)?;
        }
        self.fences.untear(address, data, read)?;
        match (address, data) {
            (LTSSM, [state]) => self.await_link(state),
            _ if is_in_window(address) => self.accesses.note_fence_read(driver),
            _ => Ok(()),
        }
    }

    /// tinygrad looks at the link once, but a cold card takes seconds to train it.
    fn await_link(&mut self, state: &mut u8) -> Result<()> {
        let wait = std::mem::replace(&mut self.link_wait, LinkWait::Never);
        let driver = &mut *self.driver;
        if *state == LTSSM_UP || wait == LinkWait::Never || self.link_timeout.is_zero() {
            return Ok(());
        }
        if wait == LinkWait::Always || link::probe(driver)?.state == LinkState::Training {
            *state = match link::wait(driver, self.link_timeout) {
                Err(error) if error.kind() == ErrorKind::LinkDown => link::probe(driver),
                outcome => outcome,
            }?
            .ltssm;
        }
        Ok(())
    }

    fn pass(
        &mut self,
        flights: &mut Flights,
        armed: Option<Arming>,
        stream: Option<Stream>,
    ) -> Result<Option<Purpose>> {
        self.uploads.finish_arming(&mut *self.driver, flights, None)?;
        if matches!(self.state.mode, Mode::Passing { .. }) && flights.has_uploads() {
            flights.drain(self.driver.port(), Pipe::Control);
            self.uploads.finish(&mut *self.driver, flights, armed)?;
        }
        self.step_aside()?;
        self.uploads.arm_after_all(&mut *self.driver)?;
        if let Some((setup, payload)) = stream.map(Stream::request) {
            flights.drain(self.driver.port(), Pipe::Control);
            let outcome = self.driver.port().control_out(setup, &payload, REQUEST_TIMEOUT);
            outcome.map_err(mark_indeterminate)?;
        }
        Ok(Some(Purpose::Unknown))
    }

    fn end_passing(&mut self) -> Result<()> {
        if !self.driver.field()?.is_engine_busy()? {
            self.forget_announcements();
        }
        Ok(())
    }

    /// The upload for which the SRAM engine is armed, if its data is yet to come.
    fn armed_upload(&self) -> Option<Arming> {
        let Mode::UploadArmed(arming) = self.state.mode else { return None };
        (!self.uploads.is_deferred()).then_some(arming)
    }

    /// Waits for the transfers that are in the way of an access to the card.
    fn take_over(&mut self, flights: &mut Flights) -> Result<(&mut Accesses, &mut dyn Relayed)> {
        let armed = self.armed_upload();
        let driver = &mut *self.driver;
        flights.drain(driver.port(), Pipe::Control);
        self.uploads.finish(driver, flights, armed)?;
        if self.state.mode == Mode::Idle {
            self.uploads.await_arrival(driver)?;
        }
        driver.supports(Shortcut::Pairing)?;
        Ok((&mut self.accesses, driver))
    }

    /// Sends what is held back and closes any command lists, so that the program's own request can
    /// go to the bridge unchanged.
    fn step_aside(&mut self) -> Result<()> {
        self.accesses.before_answer(&mut *self.driver)?;
        let field = self.driver.field()?;
        field.forget_tlps();
        field.lend().map(drop)
    }
}

/// What `request` means, as far as it shows by itself.
pub(super) fn event_of(request: Request, data: &[u8]) -> Event {
    match request {
        Request::Control { setup, .. } => Event::Control(FieldRequest::decode(setup, data)),
        bulk => Event::Bulk { is_out: bulk == Request::BulkOut, len: bulk.length(data) },
    }
}
