//! The field firmware's requests, and what ours does better.

use std::time::Duration;

use usbpci::asm24::Monitor;
use usbpci::sim::Mishap;
use usbpci::usb::{Fault, Operation};

use crate::host::{BAR, Host, control, pattern};

fn get(host: &mut Host, kind: u8, request: u8, value: u16, index: u16) -> Result<Vec<u8>, Fault> {
    host.transfer(control(kind, request, value, index, 255), &[])
}

#[test]
fn it_answers_as_the_field_firmware_does() {
    for keys in ["speed=high", "speed=super,hazards=on", "monitor=off"] {
        let [field, ours] = ["field", "usbpci"].map(|firmware| {
            let mut host = Host::with_drive(&format!("fw={firmware},{keys}"));
            let mut seen = vec![host.usb.info().serial.clone().into_bytes()];
            host.write_stream(BAR + 0xf0, &pattern(5000, 1));
            seen.push(host.read_stream(BAR + 0xe0, 5040));
            for (format_type, address) in [(0x00, BAR + 0xf4), (0x05, 0x0200_0000), (0x04, 0)] {
                host.f0(format_type, 0, address, 0);
                seen.extend([host.completion(), host.completion()]);
            }
            host.f0(0x00, 0, BAR + 0xf_0000, 0);
            seen.push(host.completion()[4..].to_vec());
            host.command(0xf2, 2, 0x0100);
            host.bulk_out(&pattern(1024, 2)).unwrap();
            host.sleep(Duration::from_millis(1));
            host.write(0xf001, 0x5a);
            seen.push(host.read(0xf000, 64));
            seen.push(host.transfer(control(0xc0, 0xe4, 0x4092, 0x100, 1), &[]).unwrap());
            for on in [0, 1] {
                host.command(0xf3, on, 0);
                seen.extend([host.read(0xb450, 1), get(&mut host, 0xc0, 0xc0, 0, 0).unwrap()]);
            }
            host.broke(&["unclaimed-address"]);
            seen
        });
        assert_eq!(ours, field, "{keys}");
    }
}

#[test]
fn a_failed_read_ends_its_stream_with_the_reason() {
    let mut host = Host::with_drive("fw=usbpci");
    assert_eq!(host.read_stream(BAR + 0xf_0000, 4096), [1]);
    host.dock.inject(Mishap::WedgedTlpEngine);
    assert_eq!(host.read_stream(BAR, 4096), [5]);
    let counters = Monitor::open(host.dock.connect()).unwrap().firmware_counters().unwrap();
    assert_eq!(counters.unwrap().failed_requests, 2);
}

#[test]
fn an_empty_packet_is_harmless() {
    let mut host = Host::with_drive("fw=usbpci");
    let (tlps, data) = (host.dock.stats().tlps, pattern(8, 1));
    host.f0(0x40, 1, BAR, 2);
    for packet in [&[][..], &[1, 2, 3], &data] {
        host.bulk_out(packet).unwrap();
    }
    host.sleep(host.gap);
    assert_eq!((host.dock.stats().tlps - tlps, host.read_stream(BAR, 8)), (2, data));
    host.command(0xd1, 0, 0);
    host.bulk_out(&[]).unwrap();
    assert_eq!(host.ask(0, 0, &[])[1], 0);
}

#[test]
fn unknown_requests_stall() {
    for speed in ["high", "super"] {
        let mut host = Host::new(&format!("empty,fw=usbpci,speed={speed}"));
        for (request, data) in [
            (control(0xc0, 0xf4, 0, 0, 16), &[][..]),
            (control(0x40, 0xf5, 0, 0, 0), &[]),
            (control(0x40, 0x99, 0, 0, 4), &[0; 4]),
            (control(0x40, 0xf0, 0, 3, 12), &[0; 12]),
            (control(0xc0, 0xe4, 0, 0x200, 1), &[]),
            (control(0xc0, 0xe4, 0, 0, 513), &[]),
            (control(0xa1, 0xfe, 0, 0, 1), &[]),
            (control(0x80, 0x06, 0x0600, 0, 10), &[]),
        ] {
            assert_eq!(host.transfer(request, data), Err(Fault::Stall), "{request:x?}");
            host.sleep(host.gap);
        }
        assert_eq!(get(&mut host, 0x80, 0x08, 0, 0), Ok(vec![1]));
        assert_eq!(host.transfer(control(0x00, 0x30, 0, 0, 6), &[0; 6]).map(drop), Ok(()));
        assert_eq!(get(&mut host, 0xc0, 0xd2, 0, 0).unwrap()[..2], [8, 0]);
        host.broke(&[]);
    }
}

#[test]
fn endpoint_0_stays_alive_while_the_link_trains_and_during_a_stream() {
    let mut host = Host::with_drive("fw=usbpci");
    host.f0(0x00, 2, BAR, 1024);
    assert!(host.time(|host| drop(host.read(0xb450, 1))) < Duration::from_millis(1));
    assert_eq!(host.bulk_in(4096).unwrap().len(), 4096);

    let taken = host.time(|host| {
        host.command(0xf3, 0, 0);
        host.command(0xf3, 1, 1);
        assert_ne!(host.byte(0xb450), 0x78);
    });
    assert!(taken < Duration::from_millis(1), "{taken:?}");
    host.sleep(Duration::from_millis(200));
    assert_eq!(host.byte(0xb450), 0x78);
    host.broke(&[]);
}

#[test]
fn a_bus_reset_cleans_up() {
    let mut host = Host::with_drive("fw=usbpci");
    host.write_stream(BAR, &pattern(4096, 1));
    host.f0(0x00, 2, BAR + 1024, 512);
    host.command(0xf2, 0x8001, 0x0100);
    host.usb.perform(Operation::Reset).unwrap();
    assert_eq!((host.byte(0xc450), host.read_stream(BAR, 4096)), (0, pattern(4096, 1)));
    host.broke(&[]);
}

#[test]
fn windows_is_told_to_bind_winusb() {
    let text = |bytes: &[u8]| String::from_iter(bytes.iter().step_by(2).map(|&b| char::from(b)));
    let mut host = Host::new("empty,fw=usbpci");
    let signature = get(&mut host, 0x80, 0x06, 0x03ee, 0).unwrap();
    assert_eq!((signature.len(), &*text(&signature[2..16])), (18, "MSFT100"));
    let id = get(&mut host, 0xc0, signature[16], 0, 4).unwrap();
    assert_eq!((id.len(), id[0], &id[18..26]), (40, 40, &b"WINUSB\0\0"[..]));
    let property = get(&mut host, 0xc1, signature[16], 0, 5).unwrap();
    assert_eq!((property.len(), property[0], property[60]), (142, 142, 78));
    assert_eq!(text(&property[20..60]), "DeviceInterfaceGUID\0");
}
