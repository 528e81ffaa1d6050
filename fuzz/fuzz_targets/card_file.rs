//! Card files, and bringing up whatever card they describe.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use usbpci::asm24::Bridge;
use usbpci::sim::Simulator;
use usbpci_fuzz::{drive, scratch};

static FILE: LazyLock<PathBuf> = LazyLock::new(|| scratch("card.toml"));

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    std::fs::write(&*FILE, text).unwrap();
    if let Ok(dock) = Simulator::new(FILE.to_str().unwrap()) {
        let _ = Bridge::open(dock.connect(), drive::options()).unwrap().up();
    }
});
