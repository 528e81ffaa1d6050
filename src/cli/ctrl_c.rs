//! Ctrl-C as a request to stop, for commands that have something to put back or to save.
//!
//! SIGTERM and a closed terminal count as Ctrl-C. A handler may only set a flag safely, so
//! whoever waits for Ctrl-C polls that flag.

use std::ffi::c_int;
use std::ops::ControlFlow;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use signal_hook::{consts, flag};

use crate::output;

#[cfg(not(windows))]
const SIGNALS: [c_int; 3] = [consts::SIGINT, consts::SIGTERM, consts::SIGHUP];
#[cfg(windows)]
const SIGNALS: [c_int; 3] = [consts::SIGINT, consts::SIGTERM, consts::SIGBREAK];
/// What a shell reports for a program that Ctrl-C has ended.
const EXIT_STATUS: c_int = 130;
const POLL: Duration = Duration::from_millis(20);

static WAS_PRESSED: AtomicBool = AtomicBool::new(false);
static EXITS_AT_ONCE: AtomicBool = AtomicBool::new(false);

/// From now on, Ctrl-C no longer ends the process, but shows in [`was_pressed`].
pub fn catch() -> io::Result<()> {
    static INSTALL: Once = Once::new();
    EXITS_AT_ONCE.store(false, SeqCst);
    let mut outcome = Ok(());
    INSTALL.call_once(|| {
        outcome = SIGNALS.into_iter().try_for_each(|signal| {
            flag::register_conditional_shutdown(signal, EXIT_STATUS, &EXITS_AT_ONCE)?;
            flag::register(signal, &WAS_PRESSED).map(drop)
        });
    });
    outcome
}

pub fn was_pressed() -> bool {
    WAS_PRESSED.load(SeqCst)
}

/// What a progress callback answers: break once Ctrl-C was pressed.
pub fn control_flow() -> ControlFlow<()> {
    if was_pressed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Returns once Ctrl-C was pressed. Call [`catch`] first.
pub fn wait() {
    while !was_pressed() {
        thread::sleep(POLL);
    }
}

/// Catches Ctrl-C only while `work` runs, and answers it at once with `note`, since `work` may
/// take long to stop. Afterwards Ctrl-C ends the process again.
pub fn catch_during<T>(note: &str, work: impl FnOnce() -> T) -> T {
    if let Err(error) = catch() {
        tracing::warn!("Ctrl-C will not wait for the sector to finish: {error}");
    }
    let was_answered = was_pressed();
    let (working, ended) = mpsc::channel::<()>();
    let outcome = thread::scope(|scope| {
        scope.spawn(move || {
            while !was_pressed() && ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {}
            if was_pressed() && !was_answered {
                output::note(note);
            }
        });
        // Dropping it ends the thread, after a panic too.
        let _working = working;
        work()
    });
    EXITS_AT_ONCE.store(true, SeqCst);
    outcome
}
