//! The traces that `usbpci replay` reads.

#![no_main]

use usbpci::trace::Trace;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let text = String::from_utf8_lossy(text);
    if let Ok(trace) = text.parse::<Trace>() {
        assert!(trace.access_count() <= text.split(['\n', '\r']).count());
    }
});
