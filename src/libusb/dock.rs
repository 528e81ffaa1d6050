//! One dock that a program has opened: its connection, its transfers, and its failures.
//!
//! A program may have several handles on a dock, and wait for its transfers in any order. Beneath
//! is one [`Relay`], which hands back each pipe's transfers in the order of their start. So a
//! transfer is stored with its [`Caller`], and any thread may collect, or *reap*, it:
//!
//! ```text
//!  submit -> queue -> reap -> ended -> taken by the blocking call that waits for it,
//!                                      or stored in the program's `libusb_transfer`
//! ```
//!
//! All handles share the connection. It is closed with the last handle, and also when the program
//! releases the interface, so that another process can claim the dock. After a release, the next
//! call connects again.
//!
//! libusb's error codes are too coarse to name a cause, and a program may ignore them. So each
//! failure is also kept as text: for `libusb_strerror`, and in the [`Report`], a file that
//! `usbpci run` prints from once the program has ended.
//!
//! Nothing here locks. `turns.rs` gives the dock to one thread at a time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::codes::{Code, Status};
use super::queue::{Caller, Ended, Queue};
use super::recorder::Recorder;
use crate::asm24::{Relay, Tally};
use crate::run::{Report, Route, Settings};
use crate::usb::{Buffer, DeviceInfo, Operation, Pipe, Request, Transport};
use crate::{Clock, Error, ErrorKind, Result, Target};

/// Bounds the memory for transfers that the program has started and not collected.
const MOST_IN_FLIGHT: usize = 4096;
/// Compiled tinygrad ignores errors, and would poll a dead dock for ever. A program is ended once
/// so many of its transfers in a row have failed over so long a time.
const IGNORING_AFTER: (u32, Duration) = (1000, Duration::from_secs(2));
/// A program that is killed loses at most this much of its report.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// Transfers of these lengths get zero-copy buffers, which saves the kernel its own copy.
const ZERO_COPY: RangeInclusive<usize> = 16 << 10..=1 << 20;
/// How many zero-copy buffers are kept for reuse.
const SPARE_BUFFERS: usize = 4;

pub(super) struct Dock {
    settings: Settings,
    target: Target,
    /// Tells this dock's report from those of the process's other docks.
    number: usize,
    relay: Option<Relay>,
    /// Whether the connection was closed so that others can claim the dock, until the next call.
    is_released: bool,
    clock: Clock,
    handles: usize,
    queue: Queue,
    /// Transfers that have ended, until their callers are told.
    pub ended: VecDeque<Ended>,
    spare: Vec<Buffer>,
    recorder: Recorder,
    /// Numbers the blocking calls, so that each finds its own transfer in `ended`.
    blocking_calls: u64,
    /// The counts of earlier connections, and the failures so far. [`report`](Self::report) adds
    /// the present connection's.
    report: Report,
    reported_at: Instant,
    /// The last failed call's code, and the text that `libusb_strerror` gives for it.
    pub explanation: Option<(Code, String)>,
    /// How many transfers in a row have failed, and since when.
    failing: Option<(u32, Instant)>,
}

impl Dock {
    pub fn new(settings: Settings, target: Target, number: usize) -> Result<Self> {
        Ok(Self {
            recorder: Recorder::for_run(&settings)?,
            settings,
            target,
            number,
            relay: None,
            is_released: false,
            clock: Clock::default(),
            handles: 0,
            queue: Queue::default(),
            ended: VecDeque::new(),
            spare: Vec::new(),
            blocking_calls: 0,
            report: Report::default(),
            reported_at: Instant::now(),
            explanation: None,
            failing: None,
        })
    }

    /// Adds a handle. It connects if there is no connection, or if the dock has left the bus.
    pub fn open(&mut self) -> Result<DeviceInfo, Code> {
        if self.relay.as_ref().is_none_or(Relay::is_disconnected) {
            self.disconnect();
            self.settings.load_firmware(&self.target).map_err(|error| self.note_failure(&error))?;
            self.connect()?;
        }
        self.handles += 1;
        Ok(self.relay()?.info().clone())
    }

    pub fn close(&mut self) {
        self.handles = self.handles.saturating_sub(1);
        if self.handles == 0 {
            self.disconnect();
        }
    }

    fn connect(&mut self) -> Result<(), Code> {
        let transport = self.target.transport().map_err(|error| self.note_failure(&error))?;
        self.clock = transport.clock();
        self.relay = Some(match self.settings.direct {
            true => Relay::direct(transport),
            false => Relay::new(transport, self.target.options.clone()),
        });
        (self.is_released, self.report.was_opened) = (false, true);
        self.save_report();
        Ok(())
    }

    /// Sends the held writes, notes what is wrong with the dock, and closes the connection.
    /// Transfers in flight end as `NoDevice`.
    pub fn disconnect(&mut self) {
        self.is_released = false;
        self.settle();
        self.report = self.report();
        let Some(mut relay) = self.relay.take() else { return };
        // The diagnosis takes time, and the process may end before it does.
        self.save_report();
        if let Some(finding) = relay.diagnose() {
            self.report.diagnosis = Some(finding.to_string());
            self.save_report();
        }
        self.ended.extend(self.queue.abandon().filter(|it| it.caller != Caller::Nobody));
        self.spare.clear();
    }

    pub fn perform(&mut self, operation: Operation) -> Result<(), Code> {
        let outcome = self.relay()?.perform(operation);
        outcome.map_err(|error| self.note_failure(&error))
    }

    /// Releases the interface. This sends the held writes and fails if any were lost, since no
    /// later call may come to report that. Another process may then claim the dock, unless this one
    /// has a second handle or a transfer in flight.
    pub fn release(&mut self) -> Result<(), Code> {
        let relay = self.relay()?;
        relay.settle();
        if let Some(error) = relay.untold_failure().cloned() {
            return Err(self.note_failure(&error));
        }
        if !relay.is_disconnected() && self.handles == 1 && !self.has_transfers() {
            self.disconnect();
            self.is_released = true;
        }
        Ok(())
    }

    pub fn new_blocking_call(&mut self) -> Caller {
        self.blocking_calls += 1;
        Caller::Blocking(self.blocking_calls)
    }

    /// Starts a transfer. `data` is what it sends, and is copied.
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
        let mut buffer = self.buffer(request.length(data))?;
        buffer.extend_from_slice(data);
        self.relay()?.submit(request, buffer);
        self.recorder.started(caller, request, data);
        self.queue.add(caller, request, timeout);
        Ok(())
    }

    fn buffer(&mut self, len: usize) -> Result<Buffer, Code> {
        if !ZERO_COPY.contains(&len) {
            // With room for a setup packet.
            return Ok(Buffer::with_capacity(len + 8));
        }
        if let Some(place) = self.spare.iter().position(|spare| spare.capacity() >= len) {
            return Ok(self.spare.swap_remove(place));
        }
        // Every spare is too short, so one makes way for the buffer that is allocated now.
        self.spare.pop();
        Ok(self.relay()?.allocate(len.next_power_of_two()))
    }

    /// Takes back the buffer of a transfer that has ended.
    pub fn recycle(&mut self, mut buffer: Buffer) {
        if buffer.is_zero_copy() && self.relay.is_some() && self.spare.len() < SPARE_BUFFERS {
            buffer.clear();
            self.spare.push(buffer);
        }
    }

    /// Forgets `caller`, whose `libusb_transfer` is being freed. Its transfer runs on, unreported.
    pub fn disown(&mut self, caller: Caller) {
        self.queue.disown(caller);
        self.ended.retain(|ended| ended.caller != caller);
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
                // The transfer may depend on the held writes, and the background thread cannot send
                // them while this thread has the dock.
                relay.send();
            }
            return false;
        };
        match ended.status.result() {
            Ok(()) => self.failing = None,
            Err(_) if ended.status == Status::Cancelled => {}
            // A healthy dock refuses a request for a descriptor that it lacks.
            Err(Code::Timeout | Code::Pipe) if ended.was_probe => self.explanation = None,
            Err(code) => self.note_failed_transfer(code),
        }
        self.recorder.ended(&ended);
        self.ended.extend((ended.caller != Caller::Nobody).then_some(ended));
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

    /// Whether the background thread is needed: for held writes, or for an asynchronous transfer.
    pub fn has_work(&self) -> bool {
        let mut callers = self.queue.callers().chain(self.ended.iter().map(|ended| ended.caller));
        self.is_holding() || callers.any(|caller| !matches!(caller, Caller::Blocking(_)))
    }

    pub fn is_holding(&self) -> bool {
        self.relay.as_ref().is_some_and(Relay::is_holding)
    }

    /// Sends the held writes.
    pub fn send(&mut self) {
        self.relay.iter_mut().for_each(Relay::send);
    }

    /// Sends the held writes, and waits until the bridge has carried them out.
    pub fn settle(&mut self) {
        self.relay.iter_mut().for_each(Relay::settle);
    }

    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Whether the dock is simulated, with a clock that runs only while a thread waits for it.
    pub fn is_modelled(&self) -> bool {
        self.clock.is_modelled()
    }

    /// Whether the program will never notice the errors that it has been given. If so, the caller
    /// must end it, and the report says that it was ended.
    pub fn is_ignoring_errors(&mut self) -> bool {
        let (calls, time) = IGNORING_AFTER;
        let ignores_loss =
            |relay: &Relay| relay.is_failure_ignored() || relay.has_reported_loss() && is_hcq2();
        let is_ignoring =
            self.failing.is_some_and(|(count, since)| count >= calls && since.elapsed() >= time)
                || self.relay.as_ref().is_some_and(ignores_loss);
        self.report.was_ended |= is_ignoring;
        is_ignoring
    }

    /// The counts and failures of this dock so far, over all its connections.
    pub fn report(&mut self) -> Report {
        let mut report = self.report.clone();
        report.tally += self.relay.as_mut().map_or_else(Tally::default, Relay::tally);
        if let Some(error) = self.relay.as_ref().and_then(Relay::untold_failure) {
            (report.failure, report.lost_writes) = (Some(error.to_string()), true);
        }
        let cut_files =
            self.target.capture_failure().into_iter().chain(self.recorder.failure.clone());
        report.remarks = cut_files.map(|failure| format!("warning: {failure}")).collect();
        #[cfg(feature = "sim")]
        if let Some(simulator) = self.target.simulator() {
            report.violation_count = simulator.stats().violations;
            report.violations = simulator.violations().iter().map(ToString::to_string).collect();
        }
        report
    }

    pub fn save_report(&mut self) {
        let report = self.report();
        self.settings.save_as(format_args!("{}-{}", Route::Library, self.number), &report);
        self.reported_at = Instant::now();
    }

    /// The connection, which is made again if the interface was released.
    fn relay(&mut self) -> Result<&mut Relay, Code> {
        if self.is_released {
            self.connect()?;
        }
        self.relay.as_mut().ok_or(Code::NoDevice)
    }

    fn note_failed_transfer(&mut self, code: Code) {
        // Only a failure that the relay knows of counts. A program may poll for data with a short
        // timeout as often as it likes.
        let Some(error) = self.relay.as_ref().and_then(Relay::failure).cloned() else {
            self.explanation = None;
            return;
        };
        let (count, _) = self.failing.get_or_insert_with(|| (0, Instant::now()));
        *count = count.saturating_add(1);
        self.explain(code, &error);
    }

    /// Returns the code for `error`, and keeps its text unless the call is merely unsupported.
    fn note_failure(&mut self, error: &Error) -> Code {
        let code = Code::from(error);
        if error.kind() != ErrorKind::Unsupported {
            self.explain(code, error);
        }
        code
    }

    fn explain(&mut self, code: Code, error: &Error) {
        let text = error.to_string();
        self.explanation = Some((code, text.clone()));
        if self.report.failure.replace(text) != self.report.failure {
            self.save_report();
        }
    }
}

/// Whether this is the tinygrad that compiles its requests only if `HCQ2` is set. That code looks
/// at no result. A download may be its last call before it uses the data, so it cannot be given
/// the chance to notice.
fn is_hcq2() -> bool {
    std::env::var("HCQ2").is_ok_and(|value| !matches!(value.trim(), "" | "0"))
}
