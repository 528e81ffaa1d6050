//! The boot after a CPU restart, which leaves the USB controller and the slot as they were.

use std::time::Duration;

use usbpci::asm24::{Bank, LinkState};
use usbpci::sim::{RegisterWrite, Simulator};

use crate::support::{Dock, released};

const USB_CYCLE: u16 = 0xcc28;
const SLOT_SUPPLY: u16 = 0xc656;
const CLOCKS_A_MILLISECOND: u64 = 114_286;

fn is_back(dock: &Simulator) -> bool {
    dock.connect();
    dock.attachment().is_some()
}

#[test]
fn it_is_back_at_full_speed_within_half_a_second_under_every_reading() {
    for speed in ["high", "super"] {
        for reading in ["warm-usb=stuck", "warm-usb=usb2", "warm-usb=fine", "restart=reloads"] {
            let dock = Dock::new(&format!("pm174x,fw=usbpci,speed={speed},{reading}"));
            // With the lists open, bulk OUT is armed and would keep the serial number from a read.
            let bridge = dock.bridge();
            bridge.up().unwrap();
            let before = bridge.info().clone();
            for bridge in [Some(bridge), None] {
                let bridge = bridge.unwrap_or_else(|| dock.bridge());
                let start = dock.sim.clock().now();
                bridge.restart().unwrap();
                assert_eq!(dock.sim.attachment(), None);
                assert_eq!(dock.sim.connect().info(), &before, "{speed}, {reading}");
                assert!(dock.sim.clock().now() - start < Duration::from_millis(500));
            }
            dock.bridge().up().unwrap();
            // Firmware that took the link for USB 2 would give only 64 bytes at a time.
            dock.bridge().read_xdata(Bank::Main, 0x1000, &mut [0; 200]).unwrap();
            assert_eq!(dock.sim.violations(), []);
        }
    }
}

#[test]
fn an_armed_endpoint_does_not_keep_the_serial_number_from_it() {
    let dock = Dock::new("empty,fw=usbpci");
    let bridge = dock.bridge();
    let serial = bridge.info().serial.clone();
    bridge.write_xdata(Bank::Main, 0x7000, &[0; 8]).unwrap();
    bridge.write_xdata(Bank::Main, 0x9094, &[0x10]).unwrap();
    bridge.restart().unwrap();
    assert_eq!(dock.sim.connect().info().serial, serial);
}

#[test]
fn firmware_without_the_whole_warm_start_stays_off_the_bus_or_falls_to_usb_2() {
    let released = released("firmware.bin");
    for firmware in ["field", released.to_str().unwrap()] {
        let restarted = |reading: &str| {
            let dock = Dock::new(&format!("empty,fw={firmware},warm-usb={reading}"));
            dock.bridge().restart().unwrap();
            dock.sim.clock().sleep(Duration::from_secs(10));
            dock
        };
        let stuck = restarted("stuck");
        assert!(!is_back(&stuck.sim));
        stuck.sim.power_cycle();
        assert!(is_back(&stuck.sim));
        assert_eq!(restarted("usb2").sim.connect().info().speed, usbpci::usb::Speed::High);
        assert!(restarted("fine").sim.connect().info().speed.is_super());
    }
}

#[test]
fn a_cold_boot_with_no_host_cycles_nothing_and_starts_the_slot() {
    let dock = Dock::new("pm174x,fw=usbpci");
    dock.sim.unplug();
    dock.sim.log_register_writes(true);
    dock.sim.power_cycle();
    dock.sim.clock().sleep(Duration::from_secs(10));
    assert!(dock.sim.take_register_writes().iter().all(|store| store.address != USB_CYCLE));
    dock.sim.replug();
    assert_eq!(dock.bridge().link().unwrap().state, LinkState::Up);
}

#[test]
fn the_slot_is_touched_after_usb_and_rests_a_second_even_for_an_eager_host() {
    let dock = Dock::new("pm174x,fw=usbpci");
    dock.bridge().restart().unwrap();
    dock.sim.log_register_writes(true);
    let bridge = dock.bridge();
    assert_eq!(bridge.link().unwrap().state, LinkState::Off);
    bridge.power_on().unwrap();
    assert_eq!(bridge.link().unwrap().state, LinkState::Up);

    let log = dock.sim.take_register_writes();
    let first = |wanted: &dyn Fn(&RegisterWrite) -> bool| log.iter().find(|s| wanted(s)).unwrap();
    let link_up = first(&|store| (store.bank, store.address) == (0, 0x9300));
    let pcie = first(&|store| store.bank == 1 || (0xb200..0xb800).contains(&store.address));
    assert!(link_up.clock < pcie.clock);
    let [off, on] = [0, 0x20].map(|bit| first(&|s| (s.address, s.value) == (SLOT_SUPPLY, bit)));
    assert!(on.clock - off.clock >= 999 * CLOCKS_A_MILLISECOND);
}

#[test]
fn every_link_event_is_served() {
    for firmware in ["usbpci", "field"] {
        let dock = Dock::new(&format!("empty,fw={firmware}"));
        dock.sim.clock().sleep(Duration::from_secs(31));
        assert_eq!(dock.sim.violations(), []);
    }
}
