//! The library's start and end, the texts of errors, and two functions that libusb lacks.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Mutex;

use super::{answer, fill, guarded, system, transfers};
use crate::asm24::Tally;
use crate::libusb::codes::{Code, describe};
use crate::libusb::process::{self, LAST_DOCK, enter};
use crate::text::printable;

/// The program may keep a text from `libusb_strerror` for ever. So none is freed, and their number
/// is bounded.
const MOST_EXPLANATIONS: usize = 1000;

#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static ON_LOAD: extern "C" fn() = on_load;

/// An exit handler that is registered this early runs after the program's own, which may still
/// use a dock. It is needed since tinygrad never closes its dock.
extern "C" fn on_load() {
    extern "C" fn on_exit() {
        process::finish();
    }
    extern "C" fn after_fork_in_child() {
        process::after_fork_in_child();
        transfers::forget_other_threads();
    }
    answer(|| {
        system::pin_ourselves();
        let (before, in_parent) = (process::before_fork, process::after_fork_in_parent);
        // SAFETY: the handlers stay loaded, and take no lock that the forking thread may lack.
        unsafe {
            libc::atexit(on_exit);
            libc::pthread_atfork(Some(before), Some(in_parent), Some(after_fork_in_child));
        }
        process::report_loading();
        Ok(())
    })
}

#[repr(C)]
struct Version {
    numbers: [u16; 4],
    candidate: &'static [u8; 1],
    description: &'static [u8; 7],
}

/// Gives the version of the system's libusb, which decides what works for other devices. Without
/// that library, it gives the version whose functions we export.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_version() -> *const Version {
    static VERSION: Version =
        Version { numbers: [1, 0, 30, 0], candidate: b"\0", description: b"usbpci\0" };
    system!(libusb_get_version()).unwrap_or(&raw const VERSION)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_error_name(code: c_int) -> *const c_char {
    system!(libusb_error_name(code)).unwrap_or(describe(code).0.as_ptr())
}

/// For the code of a dock's last failure, this is our whole explanation with its remedy.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_strerror(code: c_int) -> *const c_char {
    static TEXTS: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let explained = guarded(|| {
        let start_failure = process::lock()?.start_failure().cloned();
        let explanation = match start_failure {
            Some(error) => Some((Code::from(&error), error.to_string())),
            None => enter(LAST_DOCK.get().ok_or(Code::NotFound)?)?.explanation.clone(),
        };
        let (_, text) = explanation.filter(|it| it.0 as c_int == code).ok_or(Code::NotFound)?;
        let text = CString::new(format!("usbpci: {text}")).or(Err(Code::Other))?;
        // A fork waits for the process's lock, so a child never inherits `TEXTS` locked.
        let _process = process::lock()?;
        let mut texts = crate::sync::lock(&TEXTS);
        if texts.len() < MOST_EXPLANATIONS {
            texts.insert(text.clone());
        }
        texts.get(&text).map(|kept| kept.as_ptr()).ok_or(Code::NotFound)
    });
    let is_about_dock = LAST_DOCK.get().is_some();
    explained
        .or_else(|it| if is_about_dock { Err(it) } else { system!(libusb_strerror(code)) })
        .unwrap_or(describe(code).1.as_ptr())
}

/// Sends what is held back, and stores up to `room` of these, over all docks: requests, transfers,
/// USB errors, recoveries, microseconds on the docks' clock, and the simulator's violations.
#[unsafe(no_mangle)]
unsafe extern "C" fn usbpci_counters(counters: *mut u64, room: c_int) -> c_int {
    answer(|| {
        let (mut tally, mut micros, mut violations) = (Tally::default(), 0, 0);
        let docks = process::lock()?.shared_docks();
        for dock in docks {
            let mut dock = dock.enter()?;
            dock.send();
            let report = dock.report();
            tally += report.tally;
            violations += report.violation_count;
            micros = micros.max(dock.now().as_micros() as u64);
        }
        let values =
            [tally.requests, tally.transfers, tally.errors, tally.recoveries, micros, violations];
        // SAFETY: the caller has that room.
        Ok(unsafe { fill(counters, room.try_into().unwrap_or(0), &values) } as c_int)
    })
}

/// Puts a comment into the recording, if one is being made.
#[unsafe(no_mangle)]
unsafe extern "C" fn usbpci_mark(text: *const c_char) {
    if !text.is_null() {
        // SAFETY: the caller passes a C string.
        let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
        answer(|| process::lock()?.record_line(&format!("# {}", printable(&text))))
    }
}
