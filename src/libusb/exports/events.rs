//! `libusb_handle_events` and its relatives: waiting for asynchronous transfers and other events.
//!
//! No one call can wait for both a dock and the system's libusb. While a dock has work, we wait for
//! that dock and poll the system's libusb each millisecond. Otherwise the system's libusb does the
//! waiting, and `wakeups.rs` interrupts it when a dock gets work.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use libc::timeval;

use super::dispatch::of_system;
use super::transfers::deliver;
use super::wakeups::{EXPECTS_FROM_SYSTEM, SLEEPERS};
use super::{Pointer, answer};
use crate::libusb::codes::Code;
use crate::libusb::process;
use crate::libusb::turns::{LONGEST_TURN, SharedDock};

/// libusb's own timeout, for the functions that take none.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest that a call waits once a dock has been opened. libusb may return before anything has
/// happened, so its callers loop. Returning lets them notice a transfer that another thread has
/// collected, and lets Python handle Ctrl-C.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// How long a thread waits for one thing while it has others to watch, such as a second dock.
const SHORT_WAIT: Duration = Duration::from_micros(100);

thread_local!(static LAST_SYSTEM_POLL: Cell<Option<Instant>> = const { Cell::new(None) });

/// Waits up to `patience` for one of the dock's transfers, and says whether the program was told
/// of any.
fn serve(shared: &'static SharedDock, patience: Duration) -> Result<bool, Code> {
    let mut dock = shared.enter()?.let_others_in()?;
    let had_ended = !dock.ended.is_empty();
    if !dock.reap_any(if had_ended { Duration::ZERO } else { patience }) {
        // The program is waiting, perhaps for what these writes will cause.
        dock.send();
    }
    let has_told = deliver(dock);
    // Another thread must deliver what has ended, so this one pauses instead of spinning.
    if had_ended && !has_told {
        thread::sleep(patience.min(SHORT_WAIT));
    }
    Ok(has_told)
}

/// Waits until something may have happened, `completed` is set, or the time is up. `theirs` is the
/// same function of the system's libusb, given a context and a timeout.
fn handle_events(
    context: Pointer,
    timeout: Option<&timeval>,
    completed: Option<&AtomicI32>,
    theirs: impl Fn(Pointer, &timeval) -> Result<c_int, Code>,
) -> Result<c_int, Code> {
    let timeout = timeout.map_or(DEFAULT_TIMEOUT, |time| {
        let micros = Duration::from_micros(time.tv_usec.try_into().unwrap_or(0));
        micros.saturating_add(Duration::from_secs(time.tv_sec.try_into().unwrap_or(0)))
    });
    let ask_system = |time: Duration| {
        let (tv_sec, tv_usec) = (time.as_secs() as _, time.subsec_micros() as _);
        theirs(of_system(context)?, &timeval { tv_sec, tv_usec })
    };
    let start = Instant::now();
    let left = || timeout.min(LONGEST_WAIT).saturating_sub(start.elapsed());
    while completed.is_none_or(|flag| flag.load(Acquire) == 0) {
        let mut docks = process::lock()?.shared_docks();
        let sleep = if docks.is_empty() { timeout } else { left() };
        // Counting this thread first means that work submitted after the check wakes it.
        SLEEPERS.fetch_add(1, SeqCst);
        docks.retain(|dock| dock.has_work());
        let outcome = docks.is_empty().then(|| ask_system(sleep));
        SLEEPERS.fetch_sub(1, SeqCst);
        match outcome {
            Some(Ok(outcome)) => return Ok(outcome),
            Some(Err(_)) => thread::sleep(left().min(SHORT_WAIT)),
            None => {}
        }

        let patience = left().min(if docks.len() == 1 { LONGEST_TURN } else { SHORT_WAIT });
        let mut may_be_done = false;
        for dock in docks {
            may_be_done |= serve(dock, if may_be_done { Duration::ZERO } else { patience })?;
        }
        if LAST_SYSTEM_POLL.get().is_none_or(|last| last.elapsed() >= LONGEST_TURN) {
            LAST_SYSTEM_POLL.set(Some(Instant::now()));
            // The system's libusb does not say whether anything has happened. So a program that
            // uses it too gets the chance to look.
            may_be_done |= ask_system(Duration::ZERO).is_ok() && EXPECTS_FROM_SYSTEM.load(SeqCst);
        }
        if may_be_done {
            break;
        }
        if left().is_zero() {
            // A real-time program that spins here would keep every other thread off its core.
            thread::yield_now();
            break;
        }
    }
    Ok(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_handle_events_timeout_completed(
    context: Pointer,
    timeout: Option<&timeval>,
    completed: Option<&AtomicI32>,
) -> c_int {
    let theirs = |context, timeout: &timeval| {
        system!(libusb_handle_events_timeout_completed(context, Some(timeout), completed))
    };
    answer(|| handle_events(context, timeout, completed, theirs))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_handle_events_locked(
    context: Pointer,
    timeout: Option<&timeval>,
) -> c_int {
    let theirs =
        |context, timeout: &timeval| system!(libusb_handle_events_locked(context, Some(timeout)));
    answer(|| handle_events(context, timeout, None, theirs))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_handle_events_timeout(
    context: Pointer,
    timeout: Option<&timeval>,
) -> c_int {
    // SAFETY: this is that function without a flag.
    unsafe { libusb_handle_events_timeout_completed(context, timeout, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_handle_events_completed(
    context: Pointer,
    completed: Option<&AtomicI32>,
) -> c_int {
    // SAFETY: this is that function without a timeout.
    unsafe { libusb_handle_events_timeout_completed(context, None, completed) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_handle_events(context: Pointer) -> c_int {
    // SAFETY: this is that function without a timeout or a flag.
    unsafe { libusb_handle_events_timeout_completed(context, None, None) }
}
