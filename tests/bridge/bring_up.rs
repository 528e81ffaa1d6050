use std::time::Duration;

use usbpci::asm24::{Bridge, LinkState, Monitor};
use usbpci::device::Reset;
use usbpci::{Caching, ErrorKind, PciDeviceExt};

use crate::support::{CARDS, Dock};

#[test]
fn opening_a_running_card_makes_no_config_write() {
    for card in CARDS {
        let dock = Dock::new(card);
        let first = dock.bridge().up().unwrap();
        let writes = dock.sim.stats().config_writes;
        let bridge = dock.bridge();
        assert_eq!(bridge.up().unwrap(), first);
        assert_eq!(dock.sim.stats().config_writes, writes, "{card}");
        assert_eq!(bridge.up_afresh().unwrap(), first);
        assert!(dock.sim.stats().config_writes > writes);
    }
}

#[test]
fn a_remembered_layout_is_not_trusted_after_a_power_cycle() {
    let dock = Dock::new("rx7900xtx");
    dock.bridge().up().unwrap();
    dock.sim.power_cycle();
    let memory = dock.device().map_bar(0, Caching::Uncached).unwrap();
    memory.write_u32(0, 7).unwrap();
    assert_eq!(memory.read_u32(0).unwrap(), 7);
}

#[test]
fn a_damaged_layout_cache_only_costs_a_bring_up() {
    let dock = Dock::new("rtx3090");
    let layout = dock.bridge().up().unwrap();
    for file in std::fs::read_dir(dock.options().layout_cache.unwrap()).unwrap() {
        std::fs::write(file.unwrap().path(), "{\"functions\": [").unwrap();
    }
    assert_eq!(dock.bridge().up().unwrap(), layout);
}

#[test]
fn a_dead_link_is_explained() {
    for (spec, reason) in [("empty", "slot is empty"), ("rx9070,link=stuck", "training")] {
        let error = Dock::new(spec).bridge().up().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LinkDown);
        assert!(error.message().contains(reason), "{error}");
    }
}

#[test]
fn a_slow_card_is_awaited_only_until_the_deadline() {
    let dock = Dock::new("rx9070,link=slow");
    let mut impatient = dock.options();
    impatient.link_timeout = Duration::ZERO;
    let started = dock.sim.clock().now();
    let error = Bridge::open(dock.sim.connect(), impatient).unwrap().up().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LinkDown);
    assert!(dock.sim.clock().now() - started < Duration::from_millis(200));
    dock.bridge().up().unwrap();
}

#[test]
fn power_off_voids_regions_and_up_recovers() {
    let dock = Dock::new("rx6700xt");
    let bridge = dock.bridge();
    let device = bridge.device(None).unwrap();
    let old = device.map_bar(0, Caching::WriteCombining).unwrap();
    old.write_u32(0, 1).unwrap();
    bridge.power_off().unwrap();
    assert_eq!(bridge.link().unwrap().state, LinkState::Off);
    assert_eq!(old.write_u32(4, 1).unwrap_err().kind(), ErrorKind::Stale);
    bridge.up().unwrap();
    assert_eq!(old.read_u32(0).unwrap_err().kind(), ErrorKind::Stale);
    device.map_bar(0, Caching::Uncached).unwrap().read_u32(0).unwrap();
}

#[test]
fn resets_keep_regions_working() {
    let dock = Dock::new("rtx3090");
    let device = dock.device();
    let memory = device.map_bar(1, Caching::Uncached).unwrap();
    for (kind, value) in [(Reset::Function, 1), (Reset::Bus, 2)] {
        let command = device.read_config_u16(4).unwrap();
        device.reset(kind).unwrap();
        assert_eq!(device.read_config_u16(4).unwrap(), command);
        memory.write_u64(8, value).unwrap();
        assert_eq!(memory.read_u64(8).unwrap(), value);
    }
}

#[test]
fn resizing_a_bar_voids_old_regions() {
    let dock = Dock::new("rx7900xtx");
    let device = dock.device();
    let old = device.map_bar(0, Caching::Uncached).unwrap();
    assert_eq!(device.resize_bar(0, 3 << 20).unwrap_err().kind(), ErrorKind::InvalidInput);
    old.read_u32(0).unwrap();
    assert!(!device.is_bar_small(0).unwrap());
    device.resize_bar(0, 256 << 20).unwrap();
    assert!(device.is_bar_small(0).unwrap());
    assert_eq!(old.read_u32(0).unwrap_err().kind(), ErrorKind::Stale);
    assert_eq!(device.map_bar(0, Caching::Uncached).unwrap().len(), 256 << 20);
}

#[test]
fn a_bridge_has_one_owner_but_anyone_may_watch() {
    let dock = Dock::new("a750");
    let owner = dock.device();
    assert_eq!(
        Bridge::open(dock.sim.connect(), dock.options()).unwrap_err().kind(),
        ErrorKind::Busy
    );
    let link = Monitor::open(dock.sim.connect()).unwrap().link().unwrap();
    assert_eq!((link.state, link.generation, link.width), (LinkState::Up, 3, 2));
    drop(owner);
    dock.bridge();
}

#[test]
fn telemetry_is_absent_on_old_builds() {
    let supply = Dock::new("rx9070,fw=field").bridge().telemetry().unwrap().unwrap();
    assert!(supply.millivolts > 11_000);
    assert_eq!(Dock::new("rx9070,fw=field,build=april").bridge().telemetry().unwrap(), None);
}
