//! The one dock that a program sees, and all that libusb remembers about it.

use std::collections::VecDeque;
use std::ffi::CString;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::codes::{Code, Status};
use super::listing::{DOCK_IDS, Listing};
use super::queue::{Caller, Ended, Queue};
use super::recorder::Recorder;
use crate::asm24::{Firmware, Relay, Tally};
use crate::run::{Report, Settings};
use crate::usb::{Buffer, DeviceInfo, Operation, Pipe, Request, Transport};
use crate::{Clock, Error, ErrorKind, Result, Target};

/// Bounds the memory for transfers that the program has started and not collected.
const MOST_IN_FLIGHT: usize = 4096;
/// Compiled tinygrad ignores errors, and would poll a dead dock for ever. A program is ended once
/// so many of its transfers in a row have failed over so long a time.
const DEAF_AFTER: (u32, Duration) = (1000, Duration::from_secs(2));
/// A program that is killed loses at most this much of its report.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Hub {
    settings: Settings,
    target: Target,
    relay: Option<Relay>,
    clock: Clock,
    pub listing: Listing,
    handles: usize,
    queue: Queue,
    /// Transfers that have ended, until their callers are told.
    pub ended: VecDeque<Ended>,
    /// The thread that is running callbacks.
    pub calling_back: Option<ThreadId>,
    pub recorder: Recorder,
    blocking_calls: u64,
    /// What earlier connections have added up to, and the trouble so far.
    report: Report,
    reported_at: Instant,
    /// The last failed call's code, and the text that `libusb_strerror` gives for it.
    pub explanation: Option<(Code, CString)>,
    /// How many transfers in a row have failed, and since when.
    failing: Option<(u32, Instant)>,
}

impl Hub {
    pub fn new(settings: Settings) -> Result<Self> {
        Ok(Self {
            target: settings.target()?,
            recorder: match &settings.record {
                Some(path) => Recorder::append_to(path)?,
                None => Recorder::default(),
            },
            settings,
            relay: None,
            clock: Clock::default(),
            listing: Listing::default(),
            handles: 0,
            queue: Queue::default(),
            ended: VecDeque::new(),
            calling_back: None,
            blocking_calls: 0,
            report: Report::default(),
            reported_at: Instant::now(),
            explanation: None,
            failing: None,
        })
    }

    /// The dock as the program sees it. Our firmware shows the IDs that docks ship with.
    pub fn info(&mut self) -> Result<DeviceInfo, Code> {
        let mut info = match self.relay.as_ref().filter(|relay| !relay.is_disconnected()) {
            Some(relay) => relay.info().clone(),
            None => self.target.info().map_err(|error| self.blame(&error))?,
        };
        if Firmware::of(&info) == Some(Firmware::Usbpci) {
            (info.vendor_id, info.product_id) = DOCK_IDS[0];
        }
        Ok(info)
    }

    /// All handles share one connection, which is made anew if the dock has been away.
    pub fn open(&mut self) -> Result<(), Code> {
        if self.relay.as_ref().is_none_or(Relay::is_disconnected) {
            self.disconnect();
            let transport = self.target.transport().map_err(|error| self.blame(&error))?;
            self.clock = transport.clock();
            self.relay = Some(match self.settings.direct {
                true => Relay::direct(transport),
                false => Relay::new(transport, self.target.options.clone()),
            });
            self.report.was_opened = true;
            self.save_report();
        }
        self.handles += 1;
        Ok(())
    }

    pub fn close(&mut self) {
        self.handles = self.handles.saturating_sub(1);
        if self.handles == 0 {
            self.disconnect();
        }
    }

    /// Sends what is held back, notes what is wrong with the dock, and gives it up.
    pub fn disconnect(&mut self) {
        self.settle();
        self.report = self.report();
        // A program passes over a dock whose firmware has other IDs.
        let unopened = || self.target.transport().ok().map(Relay::direct);
        let unopened = (!self.report.was_opened).then(unopened).flatten();
        if let Some(mut relay) = self.relay.take().or(unopened) {
            if let Some(finding) = relay.diagnose() {
                self.report.diagnosis = Some(finding.to_string());
            }
            self.ended.extend(self.queue.abandon());
        }
        self.save_report();
    }

    pub fn perform(&mut self, operation: Operation) -> Result<(), Code> {
        let outcome = self.relay()?.perform(operation);
        outcome.map_err(|error| self.blame(&error))
    }

    /// Sends what is held back, since no later call may come to report its loss.
    pub fn release(&mut self) -> Result<(), Code> {
        let relay = self.relay()?;
        relay.settle();
        relay.untold_failure().cloned().map_or(Ok(()), |error| Err(self.blame(&error)))
    }

    pub fn new_blocking_call(&mut self) -> Caller {
        self.blocking_calls += 1;
        Caller::Blocking(self.blocking_calls)
    }

    pub fn submit(
        &mut self,
        caller: Caller,
        request: Request,
        data: &[u8],
        timeout: Duration,
    ) -> Result<(), Code> {
        if self.queue.len() + self.ended.len() >= MOST_IN_FLIGHT {
            return Err(Code::Busy);
        }
        self.relay()?.submit(request, Buffer::from(data));
        self.recorder.started(caller, request, data);
        self.queue.add(caller, request, timeout);
        Ok(())
    }

    pub fn is_in_flight(&self, caller: Caller) -> bool {
        self.queue.pipe_of(caller).is_some() || self.ended.iter().any(|it| it.caller == caller)
    }

    pub fn cancel(&mut self, caller: Caller) -> Result<(), Code> {
        let pipe = self.queue.pipe_of(caller).ok_or(Code::NotFound)?;
        self.queue.cancel(self.relay.as_mut().ok_or(Code::NoDevice)?, pipe);
        Ok(())
    }

    /// Waits up to `patience` for the oldest transfer on `pipe`, and says whether it has ended.
    pub fn reap(&mut self, pipe: Pipe, patience: Duration) -> bool {
        let Some(relay) = &mut self.relay else { return false };
        let Some(ended) = self.queue.reap(relay, &self.clock, pipe, patience) else {
            if !patience.is_zero() {
                // The card may be waiting for them, and the background thread cannot get in.
                relay.send();
            }
            return false;
        };
        match ended.status.result() {
            Ok(()) => self.failing = None,
            Err(_) if ended.status == Status::Cancelled => {}
            Err(code) => self.note_failed_transfer(code),
        }
        self.recorder.ended(&ended);
        self.ended.push_back(ended);
        if self.reported_at.elapsed() >= REPORT_INTERVAL {
            self.save_report();
        }
        true
    }

    /// Collects the transfers that have ended, or else waits up to `patience` for one.
    pub fn reap_any(&mut self, patience: Duration) -> bool {
        let found = self.queue.busy_pipes().filter(|&pipe| self.reap(pipe, Duration::ZERO)).count();
        found > 0 || self.queue.busy_pipes().next().is_some_and(|pipe| self.reap(pipe, patience))
    }

    pub fn has_transfers(&self) -> bool {
        self.queue.len() > 0
    }

    pub fn is_holding(&self) -> bool {
        self.relay.as_ref().is_some_and(Relay::is_holding)
    }

    pub fn send(&mut self) {
        self.relay.iter_mut().for_each(Relay::send);
    }

    pub fn settle(&mut self) {
        self.relay.iter_mut().for_each(Relay::settle);
    }

    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// A simulated dock works only while somebody waits for it.
    pub fn is_modelled(&self) -> bool {
        self.clock.is_modelled()
    }

    /// Whether the program has gone on through so many errors that it will never notice them.
    pub fn is_program_deaf(&mut self) -> bool {
        let (calls, time) = DEAF_AFTER;
        let is_deaf =
            self.failing.is_some_and(|(count, since)| count >= calls && since.elapsed() >= time);
        self.report.was_ended |= is_deaf;
        is_deaf
    }

    /// The run so far.
    pub fn report(&mut self) -> Report {
        let mut report = self.report.clone();
        report.tally += self.relay.as_mut().map_or_else(Tally::default, Relay::tally);
        if let Some(error) = self.relay.as_ref().and_then(Relay::untold_failure) {
            (report.failure, report.lost_writes) = (Some(error.to_string()), true);
        }
        #[cfg(feature = "sim")]
        if let Some(simulator) = self.target.simulator() {
            report.violation_count = simulator.stats().violations;
            report.violations = simulator.violations().iter().map(ToString::to_string).collect();
        }
        report
    }

    pub fn save_report(&mut self) {
        let report = self.report();
        self.settings.save(&report);
        self.reported_at = Instant::now();
    }

    fn relay(&mut self) -> Result<&mut Relay, Code> {
        self.relay.as_mut().ok_or(Code::NoDevice)
    }

    fn note_failed_transfer(&mut self, code: Code) {
        // A program may look for data with a short timeout as often as it likes.
        let Some(error) = self.relay.as_ref().and_then(Relay::failure).cloned() else {
            self.explanation = None;
            return;
        };
        let (count, _) = self.failing.get_or_insert_with(|| (0, Instant::now()));
        *count = count.saturating_add(1);
        if *count == 1 {
            self.explain(code, &error);
        }
    }

    fn blame(&mut self, error: &Error) -> Code {
        let code = Code::from(error);
        if error.kind() != ErrorKind::Unsupported {
            self.explain(code, error);
        }
        code
    }

    fn explain(&mut self, code: Code, error: &Error) {
        self.explanation = CString::new(format!("usbpci: {error}")).ok().map(|text| (code, text));
        self.report.failure = Some(error.to_string());
        self.save_report();
    }
}
