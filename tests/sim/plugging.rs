//! Selectors, enumeration, ownership and endpoint 0.

use std::time::Duration;

use usbpci::ErrorKind;
use usbpci::sim::Simulator;
use usbpci::usb::{Fault, Operation, Pipe, Request, Speed};

use crate::host::{Host, control};

#[test]
fn selectors_read_as_people_type_them() {
    let dock = Simulator::new(" RX7900XTX , Speed = HIGH,seed=0x10, ").unwrap();
    let info = dock.connect().info().clone();
    assert_eq!((info.location.as_str(), info.speed), ("sim:rx7900xtx", Speed::High));
}

#[test]
fn bad_selectors_list_the_choices() {
    for (spec, advice) in [
        ("empty,speed=fast", "super+, super, high"),
        ("empty,sped=high", "fw, speed"),
        ("empty,speed", "fw, speed"),
        ("empty,fw=feild", "field, stock, rom"),
        ("empty,errors=2", "from 0 to 1"),
        ("empty,seed=x", "not a number"),
        ("empty,seed=1,SEED=2", "twice"),
        ("rx79", "rx7900xtx"),
    ] {
        let error = Simulator::new(spec).unwrap_err().to_string();
        assert!(error.contains(advice), "{spec}: {error}");
    }
}

#[test]
fn each_firmware_enumerates_as_itself() {
    for speed in ["high", "super", "super+"] {
        for (keys, ids, product, class, has_uas) in [
            ("fw=field", (0x3801, 0x0001), "custom ed4e39b7-CLEAN", 0xFF, false),
            ("build=april", (0xADD1, 0x0001), "custom v0.1", 0xFF, false),
            ("fw=rom", (0x174C, 0x2463), "AS2462", 0x08, false),
        ] {
            let usb = Simulator::new(&format!("empty,speed={speed},{keys}")).unwrap().connect();
            let info = usb.info();
            assert_eq!(((info.vendor_id, info.product_id), info.product.as_str()), (ids, product));
            assert_eq!((info.interface_class, info.has_uas), (class, Some(has_uas)));
        }
    }
    assert_eq!(Host::new("empty,fw=stock").usb.info().has_uas, Some(true));
}

#[test]
fn the_configuration_has_its_documented_length() {
    for (speed, length) in [("high", 0x2E), ("super", 0x79)] {
        let mut host = Host::new(&format!("empty,speed={speed}"));
        let bytes = host.transfer(control(0x80, 6, 0x0200, 0, 255), &[]).unwrap();
        assert_eq!(bytes[..9], [9, 2, length, 0, 1, 1, 0, 0xC0, 0]);
        assert_eq!(bytes.len(), usize::from(length));
    }
}

#[test]
fn one_connection_owns_the_interface_but_any_may_use_endpoint_0() {
    let owner = Host::new("pm174x");
    let mut other = Host { usb: owner.dock.connect(), dock: owner.dock.clone(), gap: owner.gap };
    assert_eq!(other.usb.perform(Operation::Claim).unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(other.byte(0xB450), 0x78);
    assert_eq!(other.bulk_out(&[0; 4]), Err(Fault::Io));
    drop(owner);
    other.usb.perform(Operation::Claim).unwrap();
}

#[test]
fn a_kernel_driver_must_be_detached() {
    let mut usb = Simulator::new("empty,fw=stock,driver=bound").unwrap().connect();
    assert_eq!(usb.perform(Operation::Claim).unwrap_err().kind(), ErrorKind::Busy);
    usb.perform(Operation::DetachAndClaim).unwrap();
    usb.perform(Operation::Reset).unwrap();
}

#[test]
fn unplugging_ends_transfers_and_only_a_power_cycle_clears_memory() {
    let mut host = Host::new("pm174x");
    host.write(0x1234, 0x5A);
    let attachment = host.dock.attachment();
    host.submit(Request::BulkIn { length: 512 }, &[]);
    host.dock.unplug();
    assert_eq!(host.reap(Pipe::BulkIn), Err(Fault::Disconnected));
    assert_eq!(host.dock.attachment(), None);
    host.dock.replug();
    assert!(host.dock.attachment() > attachment);
    assert_eq!(host.bulk_in(512), Err(Fault::Disconnected));

    let mut host = Host::on(host.dock.clone());
    assert_eq!(host.byte(0x1234), 0x5A);
    host.dock.power_cycle();
    let mut host = Host::on(host.dock.clone());
    assert_eq!(host.byte(0xB450), 0x78);
    assert_ne!(host.byte(0x1234), 0x5A);
    assert_ne!(host.read(0x1000, 16), [0; 16], "RAM starts with noise");
    host.broke(&[]);
}

#[test]
fn a_cpu_restart_drops_the_connection_and_keeps_ram() {
    for speed in ["high", "super"] {
        let mut host = Host::new(&format!("pm174x,speed={speed},warm-usb=fine"));
        host.write(0x1234, 0x5A);
        assert_eq!(host.transfer(control(0x40, 0xE5, 0xCC31, 1, 0), &[]), Err(Fault::Disconnected));
        assert_eq!(Host::on(host.dock.clone()).byte(0x1234), 0x5A);
    }
}

#[test]
fn a_blocking_transfer_takes_100_us_and_queued_ones_overlap() {
    let mut host = Host::new("empty");
    assert_eq!(host.time(|host| host.write(0, 1)), Duration::from_micros(100));
    let before = host.dock.stats();
    let queued = host.time(|host| {
        (0..10).for_each(|n| host.submit(control(0x40, 0xE5, n, n, 0), &[]));
        (0..10).for_each(|_| assert!(host.reap(Pipe::Control).is_ok()));
    });
    assert!(queued < Duration::from_micros(150), "{queued:?}");
    assert_eq!(host.dock.stats().transfers - before.transfers, 10);
    assert_eq!(host.read(0, 10), [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
    host.broke(&[]);
}

#[test]
fn a_read_past_the_limit_times_out() {
    for (speed, limit) in [("high", 64), ("super", 512)] {
        let mut host = Host::new(&format!("empty,speed={speed}"));
        assert_eq!(host.read(0, limit).len(), usize::from(limit));
        host.broke(&[]);
        assert_eq!(host.transfer(control(0xC0, 0xE4, 0, 0, limit + 1), &[]), Err(Fault::Cancelled));
        assert_eq!(host.read(0xB410, 4), [0x1B, 0x21, 0x24, 0x64]);
        host.broke(&["xdata-read-too-long"]);
    }
}

#[test]
fn unknown_requests_never_stall() {
    for (speed, with_data) in [("high", Err(Fault::Cancelled)), ("super", Ok(vec![7]))] {
        let mut host = Host::new(&format!("empty,speed={speed}"));
        assert_eq!(host.transfer(control(0x80, 0x08, 0, 0, 1), &[]), Err(Fault::Cancelled));
        host.broke(&[]);
        host.command(0x77, 0, 0);
        assert_eq!(host.transfer(control(0x40, 0x77, 0, 0, 1), &[7]), with_data);
        host.broke(&["unknown-request"]);
    }
}

#[test]
fn the_serial_string_overwrites_staged_data() {
    let mut host = Host::new("empty");
    host.write(0x9094, 0x10);
    host.bulk_out(&[0xEE; 64]).unwrap();
    assert_eq!(host.read(0x7000, 64), [0xEE; 64]);
    host.transfer(control(0x80, 6, 0x0303, 0x0409, 255), &[]).unwrap();
    assert_eq!(hex::encode(host.read(0x7000, 4)), host.usb.info().serial);
    host.broke(&[]);
}
