//! The traces that `usbpci replay` reads.

#![no_main]

#[allow(dead_code, reason = "only the tool uses an access")]
#[path = "../../src/cli/replay/trace.rs"]
mod trace;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    for access in trace::parse(&String::from_utf8_lossy(text)).into_iter().flatten() {
        assert!((1..=trace::ACCESS_LIMIT).contains(&(access.len as u64)));
    }
});
