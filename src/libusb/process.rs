//! Sharing the hub between the program's threads, and doing its work while they are elsewhere.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use super::codes::Code;
use super::hub::Hub;
use crate::run::{Report, Settings};
use crate::sync::lock;
use crate::{Error, Layer, Result};

/// How long one thread waits for the dock before the others get their turn.
pub(super) const TURN: Duration = Duration::from_millis(1);
/// Held writes are sent once the program has made no call for this long.
const TICK: Duration = Duration::from_millis(1);
/// In ticks: the longest that a busy program's writes are held.
const LONGEST_HOLD: u32 = 10;
/// In ticks: after so long a silence, the dock is asked whether the writes have arrived.
const SETTLE_AFTER: u32 = 100;

static PROCESS: OnceLock<Result<Process>> = OnceLock::new();

thread_local!(static WANTS_HUB: Cell<bool> = const { Cell::new(false) });

/// Marks a thread that may have the hub. A signal's handler can interrupt it and call us, if only
/// by way of `exit`, and would then wait for itself.
struct Mark;

impl Mark {
    fn new() -> Option<Self> {
        if WANTS_HUB.replace(true) { None } else { Some(Self) }
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        WANTS_HUB.set(false);
    }
}

struct Process {
    hub: Mutex<Hub>,
    id: u32,
    calls: AtomicU64,
    /// How many threads want the hub.
    waiting: AtomicUsize,
    background: Thread,
    background_sleeps: AtomicBool,
}

/// One thread's turn at the hub.
pub(super) struct Turn {
    hub: MutexGuard<'static, Hub>,
    process: &'static Process,
    _mark: Mark,
}

/// Sets the hub up at the first call. The background thread then tells the program of its
/// transfers' ends by calling `deliver`.
pub(super) fn start(deliver: fn(&mut Hub)) -> Result<(), &'static Error> {
    let process = PROCESS.get_or_init(|| {
        let settings = Settings::from_environment()?;
        let hub = Hub::new(settings.clone()).inspect_err(|error| {
            settings.save(&Report { failure: Some(error.to_string()), ..Report::default() });
        })?;
        let background = thread::Builder::new()
            .name("usbpci-libusb".into())
            .spawn(move || PROCESS.wait().iter().for_each(|it| it.work_in_background(deliver)))
            .map_err(|cause| Error::io(Layer::Usb, "starting a thread", cause))?;
        Ok(Process {
            hub: Mutex::new(hub),
            id: std::process::id(),
            calls: AtomicU64::new(0),
            waiting: AtomicUsize::new(0),
            background: background.thread().clone(),
            background_sleeps: AtomicBool::new(false),
        })
    });
    process.as_ref().map(drop)
}

/// Why the hub could not be set up.
pub(super) fn start_failure() -> Option<&'static Error> {
    PROCESS.get()?.as_ref().err()
}

/// A forked child has none of our threads and may have a locked hub, so it has no dock.
pub(super) fn enter() -> Result<Turn, Code> {
    let process = PROCESS.get().and_then(|it| it.as_ref().ok());
    let process = process.filter(|it| it.id == std::process::id()).ok_or(Code::NoDevice)?;
    let _mark = Mark::new().ok_or(Code::Busy)?;
    process.waiting.fetch_add(1, SeqCst);
    let hub = lock(&process.hub);
    process.waiting.fetch_sub(1, SeqCst);
    process.calls.fetch_add(1, SeqCst);
    if process.background_sleeps.swap(false, SeqCst) {
        process.background.unpark();
    }
    Ok(Turn { hub, process, _mark })
}

impl Turn {
    /// Lets other threads in, since the dock may be waiting for what they have to send.
    pub fn share(self) -> Result<Self, Code> {
        let process = self.process;
        if process.waiting.load(SeqCst) == 0 {
            return Ok(self);
        }
        drop(self);
        // The lock is not fair.
        thread::sleep(Duration::from_micros(20));
        enter()
    }
}

impl Deref for Turn {
    type Target = Hub;

    fn deref(&self) -> &Hub {
        &self.hub
    }
}

impl DerefMut for Turn {
    fn deref_mut(&mut self) -> &mut Hub {
        &mut self.hub
    }
}

impl Process {
    fn work_in_background(&self, deliver: fn(&mut Hub)) {
        let (mut calls, mut quiet_ticks, mut held_ticks) = (0, 0, 0);
        loop {
            thread::sleep(TICK);
            let mark = Mark::new();
            // A thread that has the hub sends and collects by itself.
            let Ok(mut hub) = self.hub.try_lock() else { continue };
            let earlier = std::mem::replace(&mut calls, self.calls.load(SeqCst));
            quiet_ticks = if calls == earlier { SETTLE_AFTER.min(quiet_ticks + 1) } else { 0 };
            held_ticks = if hub.is_holding() { held_ticks + 1 } else { 0 };
            if quiet_ticks > 0 || held_ticks >= LONGEST_HOLD {
                hub.send();
            }
            if quiet_ticks > 0 {
                let patience = if hub.is_modelled() { TURN } else { Duration::ZERO };
                while hub.reap_any(patience) {}
                deliver(&mut hub);
            }
            let may_sleep = quiet_ticks == SETTLE_AFTER && !hub.has_transfers();
            if may_sleep {
                hub.settle();
                hub.save_report();
                self.background_sleeps.store(true, SeqCst);
            }
            drop((hub, mark));
            if may_sleep {
                thread::park();
            }
        }
    }
}
