//! Starting and ending the library, the texts of errors, and our own two additions.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Mutex, Once};

use super::transfers::deliver_without_callbacks;
use super::{checked, counted, fill, guarded, token};
use crate::libusb::codes::{Code, describe};
use crate::libusb::process::{self, enter};
use crate::sync::lock;
use crate::text::printable;

/// The texts that `libusb_strerror` gives out must last, so their number is bounded.
const MOST_EXPLANATIONS: usize = 1000;

unsafe extern "C" {
    safe fn atexit(function: extern "C" fn()) -> c_int;
}

/// tinygrad never closes its dock.
extern "C" fn disconnect() {
    checked(|| enter().map(|mut hub| hub.disconnect()));
}

#[unsafe(no_mangle)]
extern "C" fn libusb_init(context: Option<&mut *mut c_void>) -> c_int {
    static AT_EXIT: Once = Once::new();
    checked(|| {
        process::start(deliver_without_callbacks).map_err(Code::from)?;
        AT_EXIT.call_once(|| _ = atexit(disconnect));
        context.into_iter().for_each(|context| *context = token(0));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn libusb_init_context(
    context: Option<&mut *mut c_void>,
    _options: *const c_void,
    _count: c_int,
) -> c_int {
    libusb_init(context)
}

#[unsafe(no_mangle)]
extern "C" fn libusb_exit(_context: *mut c_void) {
    checked(|| enter().map(|mut hub| hub.settle()));
}

/// Takes a log level, and logs nothing. The value that follows `option` is never read.
#[unsafe(no_mangle)]
extern "C" fn libusb_set_option(_context: *mut c_void, option: c_int) -> c_int {
    const LOG_LEVEL: c_int = 0;
    if option == LOG_LEVEL { 0 } else { Code::NotSupported as c_int }
}

#[repr(C)]
struct Version {
    numbers: [u16; 4],
    candidate: &'static [u8; 1],
    description: &'static [u8; 7],
}

/// The version whose interface this follows.
#[unsafe(no_mangle)]
extern "C" fn libusb_get_version() -> &'static Version {
    static VERSION: Version =
        Version { numbers: [1, 0, 26, 0], candidate: b"\0", description: b"usbpci\0" };
    &VERSION
}

#[unsafe(no_mangle)]
extern "C" fn libusb_error_name(code: c_int) -> *const c_char {
    describe(code).0.as_ptr()
}

/// For the code of the last failure, this is our whole explanation with its remedy.
#[unsafe(no_mangle)]
extern "C" fn libusb_strerror(code: c_int) -> *const c_char {
    static TEXTS: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let explained = guarded(|| {
        let explanation = match process::start_failure() {
            Some(error) => CString::new(format!("usbpci: {error}")).ok().map(|t| (error.into(), t)),
            None => enter()?.explanation.clone(),
        };
        let (_, text) = explanation.filter(|it| it.0 as c_int == code).ok_or(Code::NotFound)?;
        let mut texts = lock(&TEXTS);
        if texts.len() < MOST_EXPLANATIONS {
            texts.insert(text.clone());
        }
        texts.get(&text).map(|kept| kept.as_ptr()).ok_or(Code::NotFound)
    });
    explained.unwrap_or(describe(code).1.as_ptr())
}

/// Sends what is held back, and stores up to `room` of these: requests, transfers, USB errors,
/// recoveries, microseconds on the dock's clock, and the simulator's violations.
#[unsafe(no_mangle)]
unsafe extern "C" fn usbpci_counters(counters: *mut u64, room: c_int) -> c_int {
    counted(|| {
        let mut hub = enter()?;
        hub.send();
        let (report, micros) = (hub.report(), hub.now().as_micros() as u64);
        let (tally, violations) = (report.tally, report.violation_count);
        let values =
            [tally.requests, tally.transfers, tally.errors, tally.recoveries, micros, violations];
        // SAFETY: the caller has that room.
        Ok(unsafe { fill(counters, room.try_into().unwrap_or(0), &values) })
    })
}

/// Puts a comment into the recording, if one is being made.
#[unsafe(no_mangle)]
unsafe extern "C" fn usbpci_mark(text: *const c_char) {
    if !text.is_null() {
        // SAFETY: the caller passes a C string.
        let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
        checked(|| enter().map(|mut hub| hub.recorder.line(format!("# {}", printable(&text)))));
    }
}
