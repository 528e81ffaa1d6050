//! Slot power, link training and telemetry.

use std::time::Duration;

use usbpci::usb::Fault;

use crate::host::{Host, control};

const LTSSM: u16 = 0xB450;

/// Millivolts, milliamps and the fault flag.
fn telemetry(host: &mut Host) -> Result<(u16, i16, u8), Fault> {
    let b = host.transfer(control(0xC0, 0xC0, 0, 0, 5), &[])?;
    Ok((u16::from_le_bytes([b[0], b[1]]), i16::from_le_bytes([b[2], b[3]]), b[4]))
}

#[test]
fn the_link_after_boot_shows_what_is_wrong() {
    for (spec, state) in [
        ("pm174x", 0x78),
        ("pm174x,build=april", 0x78),
        ("empty", 0x01),
        ("pm174x,supply=off", 0x01),
        ("pm174x,link=stuck", 0x4C),
        ("pm174x,link=slow", 0x10),
        ("pm174x,build=april,silicon=late", 0x10),
    ] {
        assert_eq!(Host::new(spec).byte(LTSSM), state, "{spec}");
    }
}

#[test]
fn power_on_blocks_until_the_link_is_stable_or_given_up() {
    for (card, milliseconds, state) in [("pm174x", 500, 0x78), ("empty", 2100, 0x01)] {
        let mut host = Host::new(card);
        host.command(0xF3, 0, 0);
        assert_eq!(host.byte(LTSSM), 0x00);
        assert_eq!(host.time(|host| host.command(0xF3, 1, 0)).as_millis(), milliseconds);
        assert_eq!(host.byte(LTSSM), state);
        host.broke(&[]);
    }
}

#[test]
fn a_slow_link_trains_while_the_host_sleeps() {
    let mut host = Host::new("pm174x,link=slow");
    host.sleep(Duration::from_secs(5));
    assert_eq!(host.byte(LTSSM), 0x78);
}

#[test]
fn the_wrong_order_sticks_in_configuration() {
    let (train, enable) = ((0xE764, 0x1C), (0xC659, 0x01));
    for (order, state) in [([train, enable], 0x78), ([enable, train], 0x4C)] {
        let mut host = Host::new("pm174x");
        host.command(0xF3, 0, 0);
        for (address, value) in [(0xC656, 0x20), order[0], order[1], (0xB480, 0)] {
            host.write(address, value);
        }
        host.sleep(Duration::from_millis(200));
        assert_eq!(host.byte(LTSSM), state);
    }
}

#[test]
fn bank_1_and_the_downstream_port_show_the_width_and_generation() {
    for (keys, link) in [("", 0x23), ("lanes=1,gen=2", 0x12)] {
        let mut host = Host::with_drive(keys);
        let mut read_port = |register: u8| {
            host.f0(0x05, 0, 1 << 24 | u64::from(register), 0);
            host.completion()
        };
        let mut express = read_port(0x34)[0];
        while read_port(express)[0] != 0x10 {
            express = read_port(express)[1];
        }
        assert_eq!(read_port(express + 0x10)[2], link);
        let image = host.transfer(control(0xC0, 0xE4, 0x408C, 0x100, 7), &[]).unwrap();
        assert_eq!((&image[..4], image[6]), (&[0x43, 0x6C, 0x7B, 0x00][..], link));
    }
}

#[test]
fn telemetry_follows_the_supply() {
    assert_eq!(telemetry(&mut Host::new("rx9070")), Ok((13_700, 6_349, 0)));
    assert_eq!(telemetry(&mut Host::new("rx9070,supply=fault")), Ok((50, 0, 1)));
    assert_eq!(telemetry(&mut Host::new("rx9070,monitor=off")), Ok((0, 0, 0)));
    assert_eq!(telemetry(&mut Host::new("rx9070,build=april")), Err(Fault::Cancelled));

    let mut host = Host::new("rx9070,supply=atx");
    assert_eq!(telemetry(&mut host), Ok((50, 0, 0)));
    host.write(0xC62F, 0x03);
    host.command(0xF3, 1, 0);
    assert_eq!(host.byte(LTSSM), 0x78);
}
