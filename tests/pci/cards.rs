//! Bringing up real cards and awkward ones.

use std::time::Duration;

use usbpci::asm24::Bridge;
use usbpci::pci::{Address, CapabilityId, find_capability};
use usbpci::{ErrorKind, PciDeviceExt};

use crate::card_file::{GIB, MIB, dock_with, function};
use crate::support::{CARDS, Dock, SPEEDS};
use crate::validity;

#[test]
fn every_card_gets_a_valid_layout_at_both_speeds() {
    // The number of functions, the main one's bus and ID, and its largest BAR.
    let expected = [
        (6, 4, 0x73df, 16 * GIB),
        (6, 4, 0x744c, 32 * GIB),
        (6, 4, 0x7550, 16 * GIB),
        (4, 2, 0x2204, 32 * GIB),
        (3, 2, 0x2d04, 16 * GIB),
        (7, 4, 0x56a1, 8 * GIB),
        (5, 4, 0x56c0, 16 * GIB),
        (3, 2, 0xa826, 32 << 10),
        (6, 4, 0x7590, 16 * GIB),
    ];
    for (card, expected) in CARDS.into_iter().zip(expected) {
        for speed in SPEEDS {
            let dock = Dock::new(&format!("{card},speed={speed}"));
            let bridge = dock.bridge();
            let layout = bridge.up().unwrap();
            validity::check(&bridge, &layout);
            let main = layout.main_function().unwrap();
            let largest = main.bars.iter().map(|bar| bar.size).max().unwrap();
            let found = (layout.functions().len(), main.address.bus, main.device, largest);
            assert_eq!(found, expected, "{card}");
        }
    }
}

#[test]
fn amd_cards_get_the_addresses_that_are_known_to_work() {
    for card in &CARDS[..3] {
        let bars = Dock::new(card).bridge().device(None).unwrap().bars().unwrap();
        assert_eq!((bars[0].address, bars[3].address), (Some(0x8_0000_0000), Some(0x1000_0000)));
    }
}

#[test]
fn a_card_that_is_up_is_opened_without_a_config_write() {
    for card in CARDS {
        let dock = Dock::new(card);
        let layout = dock.bridge().up().unwrap();
        let writes = dock.sim.stats().config_writes;
        assert_eq!(dock.bridge().up().unwrap(), layout);
        assert_eq!(dock.sim.stats().config_writes, writes, "{card}");
    }
}

#[test]
fn bring_up_takes_the_requests_that_the_manual_states() {
    let requests = ["pm174x", "rtx3090", "rx7900xtx"].map(|card| {
        let dock = Dock::new(card);
        let bridge = dock.bridge();
        bridge.up().unwrap();
        [Bridge::up_afresh, Bridge::up].map(|up| {
            let before = dock.sim.stats().tlps;
            up(&bridge).unwrap();
            dock.sim.stats().tlps - before
        })
    });
    assert_eq!(requests, [[63, 55], [113, 78], [253, 124]]);
}

#[test]
fn any_disturbance_is_noticed_and_repaired() {
    type Write = (u16, &'static [u8]);
    let disturbances: [(&str, &[Write]); 9] = [
        ("04:00.0", &[(0x04, &[0])]),
        ("04:00.0", &[(0x04, &[0]), (0x1c, &[0x40]), (0x04, &[6])]),
        ("04:00.0", &[(0x04, &[0]), (0x429, &[8]), (0x1c, &[8]), (0x04, &[6])]),
        ("01:00.0", &[(0x04, &[2])]),
        ("01:00.0", &[(0x3e, &[0x40])]),
        ("00:00.0", &[(0x18, &[0, 7, 9, 0])]),
        ("03:04.0", &[(0x18, &[3, 4, 9, 0])]),
        ("03:04.0", &[(0x24, &[0; 4])]),
        ("02:00.0", &[(0x20, &[0; 4])]),
    ];
    for (at, writes) in disturbances {
        let dock = Dock::new("a750");
        let layout = dock.bridge().up().unwrap();
        let device = dock.bridge().device(Some(at.parse().unwrap())).unwrap();
        writes.iter().for_each(|(offset, data)| device.write_config(*offset, data).unwrap());
        device.clock().sleep(Duration::from_millis(5));
        drop(device);

        let (bridge, before) = (dock.bridge(), dock.sim.stats().config_writes);
        assert_eq!(bridge.up().unwrap(), layout);
        assert!(dock.sim.stats().config_writes > before, "{at} {writes:x?}");
        validity::check(&bridge, &layout);
    }
}

#[test]
fn starting_afresh_wakes_a_sleeping_card() {
    let dock = Dock::new("rtx3090");
    let bridge = dock.bridge();
    let gpu = bridge.device(None).unwrap();
    let power = find_capability(|offset| gpu.read_config_u32(offset), CapabilityId::POWER);
    gpu.write_config(power.unwrap().unwrap().offset + 4, &[3, 0]).unwrap();
    gpu.clock().sleep(Duration::from_millis(10));
    validity::check(&bridge, &bridge.up_afresh().unwrap());
}

#[test]
fn a_bar_is_resized_or_nothing_is_written() {
    let dock = Dock::new("rx7900xtx");
    let bridge = dock.bridge();
    let gpu = bridge.device(None).unwrap();
    let writes = dock.sim.stats().config_writes;
    for (index, size, kind) in [
        (0, 64 * GIB, ErrorKind::InvalidInput),
        (0, 3 * GIB, ErrorKind::InvalidInput),
        (5, 2 * MIB, ErrorKind::Unsupported),
        (200, 0, ErrorKind::Unsupported),
    ] {
        assert_eq!(gpu.resize_bar(index, size).unwrap_err().kind(), kind);
    }
    gpu.resize_bar(0, 32 * GIB).unwrap();
    assert_eq!(dock.sim.stats().config_writes, writes);

    for (index, size) in [(2, 256 * MIB), (0, 256 * MIB), (0, 8 * GIB)] {
        gpu.resize_bar(index, size).unwrap();
        let layout = bridge.up().unwrap();
        let bars = &layout.main_function().unwrap().bars;
        assert!(bars.iter().any(|bar| (bar.index, bar.size) == (index, size)));
        assert_eq!(bars[0].address, Some(0x8_0000_0000));
        validity::check(&bridge, &layout);
    }
}

#[test]
fn a_size_that_has_no_room_writes_nothing() {
    let bars =
        "bars = [{ index = 0, size = '1MiB', kind = 'mem64', resizable = ['1MiB', '8GiB'] }]";
    let dock = dock_with(&function("00.0", 0x030000, bars));
    let card = dock.device();
    let writes = dock.sim.stats().config_writes;
    assert_eq!(card.resize_bar(0, 4 * GIB).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!((card.bars().unwrap()[0].size, dock.sim.stats().config_writes), (2 * GIB, writes));
}

#[test]
fn a_display_controller_is_the_main_function_wherever_it_is() {
    let dock = dock_with(&(function("00.0", 0x040300, "") + &function("00.5", 0x030200, "")));
    assert_eq!(dock.bridge().up().unwrap().main_function().unwrap().address, Address::new(2, 0, 5));
}

#[test]
fn cards_that_cannot_work_say_why() {
    let huge = "bars = [{ index = 2, size = '4GiB', kind = 'mem64' }]";
    let chain = (1..=254).map(|depth| function(&vec!["00.0"; depth].join("/"), 0x060400, ""));
    for (card, kind, reason) in [
        (function("00.0", 0x030000, huge), ErrorKind::OutOfMemory, "BAR 2 of 02:00.0 with 4 GiB"),
        (function("00.0", 0x030000, "retry_ms = 600000"), ErrorKind::Timeout, "02:00.0 is still"),
        (chain.collect(), ErrorKind::OutOfMemory, "bus numbers"),
    ] {
        let error = dock_with(&card).bridge().up().unwrap_err();
        assert!(error.kind() == kind && error.message().contains(reason), "{error}");
    }
}
