//! Waiting for asynchronous transfers.

use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use super::checked;
use super::transfers::deliver;
use crate::libusb::process::{TURN, enter};

/// libusb may return before anything has happened, so its callers loop. That covers a wait for
/// what another thread has collected, and gives Python its turn at Ctrl-C.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// How often a thread with nothing to wait for looks whether another has started a transfer.
const IDLE_PAUSE: Duration = Duration::from_micros(200);

/// `struct timeval`
#[repr(C)]
struct Time {
    seconds: c_long,
    #[cfg(target_vendor = "apple")]
    micros: i32,
    #[cfg(not(target_vendor = "apple"))]
    micros: c_long,
}

#[unsafe(no_mangle)]
extern "C" fn libusb_handle_events_timeout_completed(
    _context: *mut c_void,
    timeout: Option<&Time>,
    completed: Option<&AtomicI32>,
) -> c_int {
    checked(|| {
        let timeout = timeout.map_or(LONGEST_WAIT, |time| {
            let micros = Duration::from_micros(time.micros.try_into().unwrap_or(0));
            micros.saturating_add(Duration::from_secs(time.seconds.try_into().unwrap_or(0)))
        });
        let deadline = Instant::now() + timeout.min(LONGEST_WAIT);
        let left = || deadline.saturating_duration_since(Instant::now());
        while completed.is_none_or(|flag| flag.load(Ordering::Acquire) == 0) {
            let mut hub = enter()?.share()?;
            let is_idle = !hub.has_transfers();
            if is_idle {
                hub.send();
            }
            let has_ended = !hub.ended.is_empty();
            hub.reap_any(if has_ended { Duration::ZERO } else { left().min(TURN) });
            if deliver(hub) || left().is_zero() {
                break;
            }
            // What has ended is then for another thread to tell.
            if is_idle || has_ended {
                std::thread::sleep(left().min(IDLE_PAUSE));
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn libusb_handle_events_timeout(context: *mut c_void, timeout: Option<&Time>) -> c_int {
    libusb_handle_events_timeout_completed(context, timeout, None)
}

#[unsafe(no_mangle)]
extern "C" fn libusb_handle_events_completed(
    context: *mut c_void,
    completed: Option<&AtomicI32>,
) -> c_int {
    libusb_handle_events_timeout_completed(context, None, completed)
}

#[unsafe(no_mangle)]
extern "C" fn libusb_handle_events(context: *mut c_void) -> c_int {
    libusb_handle_events_timeout_completed(context, None, None)
}
