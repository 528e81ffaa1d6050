//! The example's driver, and interrupts, with QEMU's network card.

use std::io::Write;
use std::time::Duration;

use usbpci::asm24::Bridge;
use usbpci::device::InterruptKind::{self, Msi, MsiX};
use usbpci::dma::Outbox;
use usbpci::{Caching, DmaRequest, DmaUse, PciDevice, PciDeviceExt};

use self::driver::Net;
use self::traffic::PATIENCE;
use self::virtio::{Virtio, descriptor};
use self::wire::{Wire, packet};
use crate::support::Dock;

#[path = "../../examples/net/driver.rs"]
mod driver;
#[path = "../../examples/net/measure.rs"]
mod measure;
#[path = "../../examples/net/traffic.rs"]
mod traffic;
#[path = "../../examples/net/virtio.rs"]
mod virtio;
#[path = "../../examples/net/wire.rs"]
mod wire;

const FIRMWARES: [&str; 2] = ["fw=field", "fw=usbpci"];

fn plug_in(keys: &str) -> (Wire, Dock, Box<dyn PciDevice>) {
    let wire = Wire::new().unwrap();
    let dock = Dock::new(&format!("{},{keys}", wire.card()));
    let mut options = dock.options();
    options.interrupts = true;
    let card = Bridge::open(dock.sim.connect(), options).unwrap().device(None).unwrap();
    (wire, dock, card)
}

/// Returns how many USB errors have struck.
fn exchange(keys: &str, count: u64, window: u64) -> u64 {
    let (wire, dock, card) = plug_in(keys);
    let far_end = wire.answer(count).unwrap();
    traffic::exchange(&mut Net::open(&*card).unwrap(), count, window, drop).unwrap();
    far_end.join().unwrap().unwrap();
    dock.sim.stats().mishaps
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn the_example_exchanges_frames() {
    for firmware in FIRMWARES {
        exchange(firmware, 5000, 128);
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn the_example_outlasts_usb_errors() {
    for firmware in FIRMWARES {
        let errors = exchange(&format!("{firmware},errors=0.001,seed=1"), 10_000, 24);
        assert!(errors > 0, "{firmware}");
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn our_firmware_takes_no_more_transfers_a_frame() {
    for (count, burst) in [(20, 1), (640, 64)] {
        let [field, ours] = FIRMWARES.map(|keys| measure::cost(keys, count, burst).unwrap().0);
        assert!(ours <= field && field <= 14 * count / burst, "{field} and {ours} for {count}");
    }
}

/// As a driver for a slot would: it waits for an interrupt, and then reads a polled ring.
fn receive_bursts(keys: &str, kind: InterruptKind, bursts: u16) {
    const BURST: u16 = 8;
    const AVAILABLE: usize = 0x800;
    /// Where QEMU has the register that is read to lower the pin.
    const CAUSES: (u8, u64) = (4, 0x1000);
    let (wire, _dock, card) = plug_in(keys);
    let mut socket = wire.accept().unwrap();
    let alloc = |len, usage| card.alloc_dma(DmaRequest::new(len, usage).aligned(16)).unwrap();
    let (used, frames) = (alloc(128, DmaUse::Polled), alloc(2048, DmaUse::FromCard));
    let mut outbox = Outbox::new(&*card, 0, 4096).unwrap();
    let mut virtio = Virtio::open(&*card, 0).unwrap();
    let interrupts = card.interrupts(kind, 1).unwrap();
    let causes = card.map_bar(CAUSES.0, Caching::Uncached).unwrap();
    let tables = outbox.tables_address();
    virtio.add_queue(BURST, [tables, tables + AVAILABLE as u64, used.bus_address()]).unwrap();
    virtio.start().unwrap();
    for id in 0..BURST {
        outbox.set(16 * usize::from(id), &descriptor(frames.bus_address(), 2048, 2, 0)).unwrap();
        outbox.set(AVAILABLE + 4 + 2 * usize::from(id), &id.to_le_bytes()).unwrap();
    }
    let mut index = [0; 2];
    for total in (1..=bursts).map(|burst| burst * BURST) {
        outbox.publish(&[(AVAILABLE + 2, &total.to_le_bytes())]).unwrap();
        virtio.ring(0).unwrap();
        std::thread::scope(|scope| {
            // The frames trickle in while the host clears the interrupts of the first.
            scope.spawn(|| {
                for number in total - BURST..total {
                    socket.write_all(&packet(number.into())).unwrap();
                    std::thread::sleep(Duration::from_micros(u64::from(total % 7) * 20));
                }
            });
            while u16::from_le_bytes(index) != total {
                assert_eq!(interrupts.wait(0, PATIENCE).unwrap(), 1, "{index:?} of {total}");
                if kind != MsiX {
                    causes.read_u8(CAUSES.1).unwrap();
                }
                card.wait_for_change(&used, 2, &mut index, Duration::ZERO).unwrap();
            }
        });
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn no_interrupt_of_a_burst_is_lost_or_early() {
    for firmware in FIRMWARES {
        receive_bursts(firmware, MsiX, 1040);
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn a_card_without_messages_interrupts_by_its_pin() {
    for firmware in FIRMWARES {
        receive_bursts(&format!("{firmware},msi-x=off"), Msi, 50);
    }
}
