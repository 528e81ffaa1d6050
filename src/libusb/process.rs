//! The library's global state: the run's settings, the docks seen so far, and libusb's contexts.
//!
//! A C call brings no state of ours along, so this is one static behind one lock. A call takes that
//! lock to find its dock, drops it, and only then takes the dock's own lock, a [`Turn`]. So a wait
//! for one dock never holds up a call about another device.
//!
//! Two events need care, since the program does not tell libusb of them:
//!
//! - **A fork.** The child inherits this memory but none of our threads, while its parent goes on
//!   using the USB connections. So the child keeps the list of docks, and leaks the connections
//!   without closing them. It can open a dock anew, but its inherited handles fail.
//! - **The end of the process.** tinygrad never closes its dock, so writes that the relay still
//!   holds back would be lost. [`finish`] sends them.
//!
//! ```text
//!  before_fork     lock the state, so that no thread is halfway through a change
//!    in the parent   unlock it
//!    in the child    count the fork, forget the run and the open docks, unlock it
//! ```
//!
//! The *launcher*, `usbpci run`, passes the settings in the environment. It learns what happened
//! from the [`Report`]s that each process saves as files.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::codes::Code;
use super::dock::Dock;
use super::listing::{self, Listing};
use super::recorder::Recorder;
use super::turns::{Deliver, ReentryGuard, SharedDock, Turn};
use crate::asm24::Relay;
use crate::asm24::wire::identity::{identify, is_working_dock, takes_field_requests};
use crate::remedy;
use crate::run::{Report, Route, Settings};
use crate::usb::{self, DeviceInfo};
use crate::{Error, Result, Target};

/// Docks on further ports are left to the system's libusb.
pub(super) const MOST_DOCKS: usize = 32;
/// How long the end of a process waits for its docks.
const LONGEST_END: Duration = Duration::from_secs(20);

static PROCESS: Mutex<Process> = Mutex::new(Process {
    run: None,
    docks: Vec::new(),
    hidden: Vec::new(),
    contexts: Vec::new(),
    own_descriptors: BTreeSet::new(),
});
/// The ID of the process that has the docks' background threads. A child of `vfork` shares our
/// memory, and must not disconnect its parent's docks when it exits.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// How many forks lie between the program's start and this process.
pub(super) static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The lock on `PROCESS`, from just before a fork until just after it.
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<Locked>>> = const { Cell::new(None) };
    /// The dock that this thread has used last, unless it has used another device since.
    /// `libusb_strerror` takes no device, and explains this dock's failure.
    pub(super) static LAST_DOCK: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) struct Process {
    /// Read from the environment at the first use.
    run: Option<Result<Run>>,
    /// One for each port on which a dock has been seen. Its place here is the dock's number.
    pub docks: Vec<KnownDock>,
    /// The locations of the docks that the selector leaves out. The program is not shown them.
    pub hidden: Vec<String>,
    /// The addresses of the system's libusb's live contexts, with 0 for its default one.
    pub contexts: Vec<usize>,
    /// The addresses of the descriptors that we have built, which are never freed.
    pub own_descriptors: BTreeSet<usize>,
}

struct Run {
    settings: Settings,
    target: Target,
    /// What the searches for docks have found. Each open dock has a report of its own.
    report: Report,
}

#[derive(Default)]
pub(super) struct KnownDock {
    pub info: DeviceInfo,
    pub listing: Listing,
    /// The system's libusb lists a real dock too, as a device that we call its *twin*. This maps
    /// each context's address to its twin's, on which we hold a reference.
    pub twins: BTreeMap<usize, usize>,
    /// The address of each descriptor that we have built for it, by type.
    pub descriptors: BTreeMap<u8, usize>,
    /// `None` until this process first opens the dock.
    shared: Option<&'static SharedDock>,
}

/// The process's state, locked. While a thread has this, taking a [`Turn`] fails with `Busy`, and
/// so does the reverse.
pub(super) struct Locked {
    process: MutexGuard<'static, Process>,
    _guard: ReentryGuard,
}

pub(super) fn lock() -> Result<Locked, Code> {
    let _guard = ReentryGuard::new()?;
    Ok(Locked { process: crate::sync::lock(&PROCESS), _guard })
}

/// Takes a turn at a dock that this process has opened.
pub(super) fn enter(dock: usize) -> Result<Turn, Code> {
    LAST_DOCK.set(Some(dock));
    let shared = lock()?.docks[dock].shared;
    shared.ok_or(Code::NoDevice)?.enter()
}

/// Lets the launcher know that the program has found this library.
pub(super) fn report_loading() {
    if let Ok(settings) = Settings::from_environment() {
        settings.save_as(Route::Library, &Report { was_loaded: true, ..Report::default() });
    }
}

/// Looks for docks, and returns the numbers of those that the program is shown.
pub(super) fn scan() -> Result<Vec<usize>, Code> {
    // The search makes USB calls, so it runs without the lock.
    let target = lock()?.run()?.target.clone();
    let found = target.docks();
    let attached = if target.takes_every_dock() { None } else { usb::list().ok() };
    let unusable = found.iter().flatten().find(|dock| !takes_field_requests(dock));
    let diagnosis = unusable.and_then(|_| Relay::direct(target.transport().ok()?).diagnose());

    let mut process = lock()?;
    let is_found =
        |dock: &DeviceInfo| found.iter().flatten().any(|it| it.location == dock.location);
    let others = attached.into_iter().flatten().filter(|it| passes_for_dock(it) && !is_found(it));
    process.hidden = others.map(|dock| dock.location).collect();
    // A real bridge with other firmware has endpoints that only the system's libusb serves.
    let shown =
        found.iter().flatten().filter(|it| target.is_simulated() || takes_field_requests(it));
    let numbers = shown.clone().filter_map(|dock| process.register(dock)).collect();

    let Run { settings, report, .. } = process.run()?;
    let ids = shown.map(|dock| listing::ids(dock).0);
    report.listed_as.extend(ids.map(|(vendor, product)| format!("{vendor:04x}:{product:04x}")));
    report.failure = found.as_ref().err().map(Error::to_string);
    report.diagnosis = diagnosis.as_ref().map(Error::to_string);
    settings.save_as(Route::Library, report);
    Ok(numbers)
}

/// Whether a program would take `device` for a dock. Programs go by the USB IDs, which a bridge may
/// also have under other firmware.
fn passes_for_dock(device: &DeviceInfo) -> bool {
    let has_ids = listing::DOCK_IDS.contains(&(device.vendor_id, device.product_id));
    is_working_dock(device) || has_ids && identify(device).is_some()
}

/// Sends the writes that the docks hold back, and disconnects them. A signal's handler may call
/// this.
pub(super) fn finish() {
    if OWNER.load(SeqCst) == std::process::id() {
        let deadline = Instant::now() + LONGEST_END;
        for dock in 0..MOST_DOCKS {
            let shared = lock().ok().and_then(|process| process.docks.get(dock)?.shared);
            shared.into_iter().for_each(|shared| shared.disconnect_by(deadline));
        }
    }
}

/// Keeps other threads from being in the middle of a change when the memory is copied.
pub(super) extern "C" fn before_fork() {
    HELD_FOR_FORK.set(lock().ok().map(ManuallyDrop::new));
}

pub(super) extern "C" fn after_fork_in_parent() {
    drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

/// Leaks what the parent has open, since dropping it would close the parent's connections.
pub(super) fn after_fork_in_child() {
    FORKS.fetch_add(1, SeqCst);
    if let Some(mut process) = HELD_FOR_FORK.take().map(ManuallyDrop::into_inner) {
        std::mem::forget(process.run.take());
        process.docks.iter_mut().for_each(|dock| dock.shared = None);
    }
}

impl Process {
    /// Reads the settings, and says whether they are usable.
    pub fn start(&mut self) -> Result<(), Code> {
        self.run().map(drop)
    }

    pub fn start_failure(&self) -> Option<&Error> {
        self.run.as_ref()?.as_ref().err()
    }

    pub fn target(&mut self, dock: usize) -> Result<Target, Code> {
        let info = self.docks[dock].info.clone();
        Ok(self.run()?.target.at(&info))
    }

    /// Gives a dock its lock and its background thread, unless this process has done so before.
    pub fn start_sharing(&mut self, dock: usize, deliver: Deliver) -> Result<(), Code> {
        if self.docks[dock].shared.is_none() {
            let (target, run) = (self.target(dock)?, self.run()?);
            let shared = Dock::new(run.settings.clone(), target, dock)
                .and_then(|dock| SharedDock::start(dock, deliver))
                .inspect_err(|error| save_failure(&run.settings, error));
            self.docks[dock].shared = Some(shared.map_err(|error| Code::from(&error))?);
            OWNER.store(std::process::id(), SeqCst);
        }
        Ok(())
    }

    /// Adds a line to the recording, if one is being made.
    pub fn record_line(&mut self, line: &str) -> Result<(), Code> {
        let mut recorder = Recorder::for_run(&self.run()?.settings).or(Err(Code::Io))?;
        recorder.line(line);
        Ok(())
    }

    /// The docks that this process has opened at some time.
    pub fn shared_docks(&self) -> Vec<&'static SharedDock> {
        self.docks.iter().filter_map(|dock| dock.shared).collect()
    }

    /// Adds a dock to the list, or updates the one on its port. Returns the dock's number, or
    /// `None` if the list is full.
    pub fn register(&mut self, info: &DeviceInfo) -> Option<usize> {
        let known = self.docks.iter().position(|dock| dock.info.location == info.location);
        let number = known.or(Some(self.docks.len()).filter(|&next| next < MOST_DOCKS))?;
        self.docks.extend(known.is_none().then(KnownDock::default));
        let dock = &mut self.docks[number];
        if dock.info != *info {
            (dock.info, dock.descriptors) = (info.clone(), BTreeMap::new());
        }
        Some(number)
    }

    fn run(&mut self) -> Result<&mut Run, Code> {
        let run = self.run.get_or_insert_with(|| {
            remedy::word_with(remedy::shell::words);
            let settings = Settings::from_environment()?;
            let target = settings.untouched_target();
            let target = target.inspect_err(|error| save_failure(&settings, error))?;
            let target = target.waiting_only_to_claim(announce);
            Ok(Run { settings, target, report: Report::default() })
        });
        run.as_mut().map_err(|error| Code::from(&*error))
    }
}

fn save_failure(settings: &Settings, error: &Error) {
    let report = Report { failure: Some(error.to_string()), ..Report::default() };
    settings.save_as(Route::Library, &report);
}

/// Tells the user that we are waiting for a dock. The launcher prints reports only once the program
/// has ended, which would be too late.
fn announce(text: &str) {
    _ = writeln!(std::io::stderr(), "usbpci: {text}");
}

impl Deref for Locked {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
