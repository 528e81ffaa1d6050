//! The captures that `usbpci decode` reads: from Linux, Windows and macOS, as text, and gzipped.

#![no_main]

use usbpci::trace::{DecodeOptions, Decoder, TraceWriter};

libfuzzer_sys::fuzz_target!(|capture: &[u8]| {
    let mut writer = TraceWriter::new(true);
    let decoder = Decoder::new(capture, DecodeOptions::default());
    for event in decoder.into_iter().flatten().flatten() {
        assert!(event.to_string().len() < 200);
        serde_json::to_string(&event).unwrap();
        _ = writer.lines(&event);
    }
});
