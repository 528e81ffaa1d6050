//! What the image does to the chip before a host has asked for anything.

use usbpci::asm24::{Firmware, LinkState, identify};
use usbpci::sim::Simulator;

use crate::support::{Dock, Tool};

/// The stores from power-on to the end of enumeration.
fn boot_log(dock: &Simulator) -> Vec<String> {
    dock.connect();
    dock.log_register_writes(true);
    dock.power_cycle();
    dock.connect();
    dock.take_register_writes().iter().map(ToString::to_string).collect()
}

#[test]
fn it_trains_the_link_and_is_known_by_its_descriptors() {
    for keys in ["speed=high", "speed=super", "silicon=early"] {
        let dock = Dock::new(&format!("pm174x,fw=usbpci,{keys}"));
        let bridge = dock.bridge();
        let info = bridge.info();
        assert_eq!((info.vendor_id, info.product_id, info.device_version), (0xadd1, 1, 0x101));
        assert_eq!(identify(info), Some(Firmware::Usbpci));
        assert_eq!(bridge.link().unwrap().state, LinkState::Up);
    }
    let empty = Dock::new("empty,fw=usbpci");
    assert_eq!(empty.bridge().link().unwrap().state, LinkState::Detect);
}

/// The simulator's PHY registers only hold their values, so no other test would notice.
#[test]
fn the_phy_tables_are_written_whole_and_in_order() {
    let log = boot_log(&Dock::new("pm174x,fw=usbpci").sim);
    let tables = [
        (0, 84, include_str!("../../firmware/tables/usb-phy.csv")),
        (1, 340, include_str!("../../firmware/tables/pcie-phy.csv")),
    ];
    for (bank, steps, table) in tables {
        let rows = table.lines().filter_map(|line| line.strip_prefix("0x"));
        let expected =
            Vec::from_iter(rows.map(|row| format!("{bank}:{} = {}", &row[..4], &row[12..])));
        assert_eq!(expected.len(), steps);
        assert!(log.windows(steps).any(|window| window == expected), "bank {bank}");
    }
}

#[test]
fn pins_are_left_alone_on_a_board_with_no_serial_number() {
    let drives_pins = |log: Vec<String>| {
        log.iter().any(|store| ["0:C62", "0:C63", "0:C87"].iter().any(|r| store.starts_with(r)))
    };
    assert!(drives_pins(boot_log(&Dock::new("pm174x,fw=usbpci").sim)));
    let enclosure = Dock::new("pm174x,fw=usbpci,serial=blank");
    assert!(!drives_pins(boot_log(&enclosure.sim)));
    let bridge = enclosure.bridge();
    assert_eq!(bridge.info().serial, "ffffffff");
    assert_eq!(bridge.telemetry().unwrap().unwrap().millivolts, 0);
}

#[test]
fn the_selftest_passes_and_notices_a_chip_that_cannot_rearm() {
    let (tool, checks) = (Tool::new(), "selftest --only lists,self-rearm");
    let report = tool.json(&format!("-d sim:pm174x,fw=usbpci,speed=high {checks}"));
    assert_eq!((&report["passed"], &report["skipped"]), (&1.into(), &1.into()));
    let on = |chip| format!("-d sim:pm174x,fw=usbpci,early-data={chip} --self-rearm {checks}");
    assert_eq!(tool.json(&on("held"))["passed"], 2);
    assert!(tool.fails(1, &on("lost")).contains("did not hold"));
    assert!(tool.fails(1, &on("unknown")).contains("data-before-arming"));
}
