//! What the fuzz targets share.
//!
//! Any error is a good answer to bad input. A finding is a panic, a hang, or too much memory.

pub mod drive;
pub mod frames;
pub mod peer;

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use usbpci::TimeSource;
use usbpci::usb::Fault;

pub const FAULTS: [Fault; 5] =
    [Fault::Io, Fault::Stall, Fault::Cancelled, Fault::Overflow, Fault::Disconnected];
/// Far beyond the sum of all the deadlines that one input can meet.
const FOR_EVER: Duration = Duration::from_secs(24 * 3600);

/// Time that passes only by sleeping, so that a timeout costs nothing.
#[derive(Default)]
pub struct ModelledTime(Mutex<Duration>);

impl TimeSource for ModelledTime {
    fn now(&self) -> Duration {
        *self.0.lock().unwrap()
    }

    fn sleep(&self, duration: Duration) {
        let mut now = self.0.lock().unwrap();
        *now += duration;
        assert!(*now < FOR_EVER, "a wait has no deadline");
    }
}

/// A path in the temporary directory that no other process uses. libFuzzer exits without
/// dropping anything, so `fuzz/run` gives it a temporary directory to leave its files in.
pub fn scratch(name: &str) -> PathBuf {
    tempfile::tempdir().unwrap().keep().join(name)
}
