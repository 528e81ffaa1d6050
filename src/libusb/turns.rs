//! Sharing a dock between the program's threads, and doing its work while none of them calls us.
//!
//! A [`Dock`], our state for one dock, is behind one lock. The thread that holds the lock has a
//! [`Turn`]. A thread that waits for a transfer must not keep its turn, since the card may be
//! waiting for what another thread has to send. So it waits for [`LONGEST_TURN`] at a time, and
//! lets the others in between.
//!
//! The relay holds writes back to join them, and an asynchronous transfer counts as ended only once
//! a thread collects it. Yet a program may write and then sleep, or watch a transfer's status
//! without calling libusb. So each dock has a background thread, which does more as the *silence*,
//! the time since the program's last call, grows:
//!
//! | Silence | The background thread |
//! |---|---|
//! | none | sends writes that have been held for [`LONGEST_HOLD`] ticks |
//! | one [`TICK`] | sends all held writes, and collects the transfers that have ended |
//! | [`MODELLED_PAUSE`] | also lets a simulated dock's clock run |
//! | [`SETTLE_AFTER`] | waits until the bridge has carried the writes out, and saves the report |
//!
//! The *report* is the file from which `usbpci run` prints counts and failures at the end. The
//! background thread also disconnects the dock when the process exits.
//!
//! Each wake-up takes a core from the program. So the thread wakes at every tick only while the
//! dock has *work*, which is held writes or asynchronous transfers, and otherwise once in
//! [`SETTLE_AFTER`]. A turn that leaves new work wakes it.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::codes::Code;
use super::dock::Dock;
use crate::sync::lock;
use crate::{Error, Layer, Result};

/// How long a thread that has a turn waits for a transfer before it lets the others in.
pub(super) const LONGEST_TURN: Duration = Duration::from_millis(1);
/// Held writes are sent once the program has made no call for this long.
const TICK: Duration = Duration::from_millis(1);
/// In ticks: the longest that a busy program's writes are held.
const LONGEST_HOLD: u32 = 10;
/// In ticks: how long the background thread keeps ticking after the dock's last work.
const LINGER: u32 = 10;
/// After so long a silence with no transfer in flight, the writes are confirmed.
const SETTLE_AFTER: Duration = Duration::from_millis(100);
/// A simulated dock's clock runs only while a thread waits for it. After so long a silence the
/// background thread does that, or no transfer would end. A shorter silence may only mean that the
/// computer is busy, and should not count as modelled time.
const MODELLED_PAUSE: Duration = Duration::from_millis(50);

thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });

/// Exists while this thread holds the lock of a dock or of the process, or waits for it. A signal's
/// handler can interrupt the thread and call us, if only by way of `exit`. Locking again would then
/// hang, so making a second guard fails with `Busy`.
pub(super) struct ReentryGuard(());

impl ReentryGuard {
    pub fn new() -> Result<Self, Code> {
        if IS_GUARDED.replace(true) { Err(Code::Busy) } else { Ok(Self(())) }
    }
}

impl Drop for ReentryGuard {
    fn drop(&mut self) {
        IS_GUARDED.set(false);
    }
}

/// Tells the program of the transfers that the background thread has collected.
pub(super) type Deliver = fn(Turn);

/// A dock that the program has opened, and its background thread.
pub(super) struct SharedDock {
    dock: Mutex<Dock>,
    /// Counts the turns of the program's own threads. If it stands still, the program is silent.
    calls: AtomicU64,
    /// How many threads are waiting for a turn.
    waiting: AtomicUsize,
    /// [`Dock::has_work`] as of the end of the last turn.
    has_work: AtomicBool,
    background: OnceLock<Thread>,
    /// Whether the background thread will look within a tick, and so need not be woken.
    is_ticking: AtomicBool,
    /// Set to ask the background thread to disconnect, and cleared by it when it has.
    is_disconnecting: AtomicBool,
}

/// One thread's turn at a dock.
pub(super) struct Turn {
    dock: MutexGuard<'static, Dock>,
    pub shared: &'static SharedDock,
    _guard: ReentryGuard,
}

impl SharedDock {
    /// The result is never freed, since the background thread runs until the process ends.
    pub fn start(dock: Dock, deliver: Deliver) -> Result<&'static Self> {
        let shared: &Self = Box::leak(Box::new(Self {
            dock: Mutex::new(dock),
            calls: AtomicU64::new(0),
            waiting: AtomicUsize::new(0),
            has_work: AtomicBool::new(false),
            background: OnceLock::new(),
            is_ticking: AtomicBool::new(false),
            is_disconnecting: AtomicBool::new(false),
        }));
        let background = thread::Builder::new()
            .name("usbpci-libusb".into())
            .spawn(move || shared.work_in_background(deliver))
            .map_err(|cause| Error::io(Layer::Usb, "starting a thread", cause))?;
        shared.background.get_or_init(|| background.thread().clone());
        Ok(shared)
    }

    /// Waits for a turn.
    pub fn enter(&'static self) -> Result<Turn, Code> {
        let _guard = ReentryGuard::new()?;
        self.waiting.fetch_add(1, SeqCst);
        let dock = lock(&self.dock);
        self.waiting.fetch_sub(1, SeqCst);
        self.calls.fetch_add(1, SeqCst);
        Ok(Turn { dock, shared: self, _guard })
    }

    /// As [`Dock::has_work`], without waiting for a turn.
    pub fn has_work(&self) -> bool {
        self.has_work.load(SeqCst)
    }

    /// Has the background thread [disconnect](Dock::disconnect), and waits until `deadline`.
    ///
    /// A thread that is ending the process cannot do that itself. Its thread-locals may be gone,
    /// and in a signal's handler it must not even allocate.
    pub fn disconnect_by(&self, deadline: Instant) {
        self.is_disconnecting.store(true, SeqCst);
        self.wake_background();
        while self.is_disconnecting.load(SeqCst) && Instant::now() < deadline {
            thread::sleep(TICK);
        }
    }

    fn wake_background(&self) {
        self.background.get().into_iter().for_each(Thread::unpark);
    }

    fn work_in_background(&'static self, deliver: Deliver) {
        // `unsettled_since` is when the silence began, or `None` once the dock has been settled.
        let (mut calls, mut unsettled_since) = (0, None);
        let (mut held_ticks, mut idle_ticks) = (0, 0);
        loop {
            // `is_ticking` is stored before `has_work` is read, and `Turn::drop` does the reverse.
            // So new work is either seen here, or wakes this thread.
            self.is_ticking.store(idle_ticks < LINGER, SeqCst);
            let is_ticking = idle_ticks < LINGER || self.has_work();
            thread::park_timeout(if is_ticking { TICK } else { SETTLE_AFTER });
            if self.is_disconnecting.load(SeqCst) {
                _ = self.enter().map(|mut dock| dock.disconnect());
                self.is_disconnecting.store(false, SeqCst);
            }
            let earlier_calls = std::mem::replace(&mut calls, self.calls.load(SeqCst));
            let is_quiet = calls == earlier_calls;
            if !is_quiet {
                unsettled_since = Some(Instant::now());
            }
            let silence = unsettled_since.map(|since| since.elapsed()).unwrap_or_default();
            idle_ticks = if self.has_work() { 0 } else { LINGER.min(idle_ticks + 1) };
            // If another thread has a turn, it sends and collects by itself.
            let (Ok(_guard), Ok(dock)) = (ReentryGuard::new(), self.dock.try_lock()) else {
                continue;
            };
            let mut dock = Turn { dock, shared: self, _guard };
            held_ticks = if dock.is_holding() { held_ticks + 1 } else { 0 };
            if is_quiet || held_ticks >= LONGEST_HOLD {
                dock.send();
            }
            if silence >= SETTLE_AFTER && !dock.has_transfers() {
                unsettled_since = None;
                dock.settle();
                dock.save_report();
            }
            if is_quiet {
                let drives_clock = dock.is_modelled() && silence >= MODELLED_PAUSE;
                let patience = if drives_clock { LONGEST_TURN } else { Duration::ZERO };
                while dock.reap_any(patience) {}
                deliver(dock);
            }
        }
    }
}

impl Turn {
    /// If other threads are waiting, ends this turn and takes a new one after theirs.
    pub fn let_others_in(self) -> Result<Self, Code> {
        let shared = self.shared;
        if shared.waiting.load(SeqCst) == 0 {
            return Ok(self);
        }
        drop(self);
        // The lock is not fair: without a pause, this thread would take it straight back.
        thread::sleep(Duration::from_micros(20));
        shared.enter()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let has_work = self.dock.has_work();
        self.shared.has_work.store(has_work, SeqCst);
        if has_work && !self.shared.is_ticking.swap(true, SeqCst) {
            self.shared.wake_background();
        }
    }
}

impl Deref for Turn {
    type Target = Dock;

    fn deref(&self) -> &Dock {
        &self.dock
    }
}

impl DerefMut for Turn {
    fn deref_mut(&mut self) -> &mut Dock {
        &mut self.dock
    }
}
