//! Bad cables, lost links and killed processes.

mod cable;
mod card;
mod deafness;
mod host;
mod injection;
#[cfg(target_os = "linux")]
mod served;
mod soak;
#[path = "../support/mod.rs"]
mod support;
mod upsets;

use usbpci::asm24::{Bridge, RecoveryStep};
use usbpci::{Caching, ErrorKind, PciDevice, Region};

use self::support::Dock;

const FIRMWARES: [&str; 2] = ["field", "usbpci"];

/// A card that is up, with one BAR mapped both ways.
struct Rig {
    registers: Region,
    memory: Region,
    device: Box<dyn PciDevice>,
    bridge: Bridge,
    dock: Dock,
}

impl Rig {
    /// `keys` start with the value of `fw`.
    fn new(keys: &str) -> Self {
        Self::open(Dock::new(&format!("rx7900xtx,fw={keys}")), false)
    }

    fn open(dock: Dock, may_reset: bool) -> Self {
        let mut options = dock.options();
        options.may_reset = may_reset;
        let bridge = Bridge::open(dock.sim.connect(), options).unwrap();
        let device = bridge.device(None).unwrap();
        let map = |caching| device.map_bar(0, caching).unwrap();
        let (registers, memory) = (map(Caching::Uncached), map(Caching::WriteCombining));
        Self { registers, memory, device, bridge, dock }
    }

    fn last_step(&self) -> Option<RecoveryStep> {
        self.bridge.recoveries().last.map(|recovery| recovery.step)
    }

    #[track_caller]
    fn assert_works(&self) {
        assert_works(&*self.device);
    }
}

/// Streams both ways through a fresh mapping, with data that differs from call to call.
#[track_caller]
fn assert_works(device: &dyn PciDevice) {
    let region = device.map_bar(0, Caching::Uncached).unwrap();
    let data = support::noise(device.clock().now().as_nanos() as u64, 1100);
    let mut back = vec![0; data.len()];
    region.write(0x8000, &data).unwrap();
    region.read(0x8000, &mut back).unwrap();
    assert!(back == data);
}

#[track_caller]
fn kind<T>(outcome: usbpci::Result<T>) -> ErrorKind {
    outcome.map(drop).unwrap_err().kind()
}
