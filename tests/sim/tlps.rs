//! Request F0: single TLPs, streams, and their quirks and races.

use std::time::Duration;

use usbpci::usb::{Fault, Operation, Pipe, Request};

use crate::host::{BAR, Host, control, f0_payload, pattern};

#[test]
fn single_tlps_and_streams_round_trip() {
    for keys in ["speed=high", "speed=super", "hazards=on", "speed=high,hazards=on", "build=april"]
    {
        let mut host = Host::with_drive(keys);
        host.f0(0x40, 0, BAR, 0x4433_2211);
        host.f0(0x00, 0, BAR, 0);
        assert_eq!(host.completion(), [0x11, 0x22, 0x33, 0x44, 0, 4, 1, 0]);
        for len in [4, 512, 1024, 1028, 5000] {
            let data = pattern(len, len as u64);
            host.write_stream(BAR + 0xFC, &data);
            assert_eq!(host.read_stream(BAR + 0xFC, len), data, "{keys}");
        }
        host.broke(&[]);
    }
}

#[test]
fn streams_run_at_their_published_rates() {
    let mut host = Host::with_drive("");
    let write = host.time(|host| host.write_stream(BAR, &[0; 32 << 10]));
    host.sleep(Duration::from_millis(1));
    let read = host.time(|host| drop(host.read_stream(BAR, 32 << 10)));
    for (time, per_dword) in [(write, 1.11e-6), (read, 2.22e-6)] {
        assert!((time.as_secs_f64() / 8192.0 / per_dword - 1.0).abs() < 0.03, "{time:?}");
    }
}

#[test]
fn a_failed_read_is_reported_singly_but_not_in_a_stream() {
    let mut host = Host::with_drive("");
    host.f0(0x40, 0, BAR, 0x0707_0707);
    host.f0(0x00, 0, 0x2000_0000, 0);
    assert_eq!(host.completion()[4] >> 5, 1);
    assert_eq!(host.read_stream(0x2000_0000, 8), [7; 8]);
}

#[test]
fn without_the_route_bit_the_engine_flags_an_error_once() {
    let mut host = Host::with_drive("");
    host.command(0xE5, 0x6025, 0x100);
    host.f0(0x00, 0, BAR, 0);
    assert_eq!(host.completion(), [0, 0, 0, 0, 0, 0, 0, 0x01]);
    assert_eq!(host.completion(), [0, 0, 0, 0, 0, 0, 0, 0xFF]);
}

#[test]
fn a_request_queued_behind_f0_replaces_its_parameters() {
    let mut host = Host::with_drive("strict=off,hazards=on");
    host.submit(control(0x40, 0xF0, 0x0F40, 0, 12), &f0_payload(BAR, 0xFF));
    host.submit(control(0x40, 0xE5, 0, 0, 0), &[]);
    assert!(host.reap(Pipe::Control).is_ok() && host.reap(Pipe::Control).is_ok());
    assert_eq!(host.dock.violations()[0].rule, "queued-behind-f0");
    assert_eq!(host.read_stream(BAR, 4), [0; 4]);
}

#[test]
fn a_second_process_may_read_at_any_moment() {
    let mut host = Host::with_drive("");
    let mut other = Host { usb: host.dock.connect(), dock: host.dock.clone(), gap: host.gap };
    host.dock.poke(BAR, &[9; 2048]).unwrap();
    host.submit(control(0x40, 0xF0, 0x0F00, 2, 12), &f0_payload(BAR, 512));
    assert_eq!(other.byte(0xB450), 0x78);
    host.reap(Pipe::Control).unwrap();
    assert_eq!(host.bulk_in(2048).unwrap(), [9; 2048]);
    host.broke(&[]);
}

#[test]
fn blocking_requests_need_no_gap_unless_the_dock_is_made_to() {
    for (keys, gap, arrives) in [
        ("", 0, true),
        ("hazards=on", 0, true),
        ("hazards=gap", 0, false),
        ("hazards=gap", 50, true),
    ] {
        let mut host = Host::with_drive(keys);
        host.gap = Duration::from_micros(gap);
        host.write_stream(BAR, &[5; 8]);
        host.f0(0x00, 0, BAR, 0);
        assert_eq!(host.completion()[0] == 5, arrives, "{keys}");
        host.broke(&[]);
    }
}

#[test]
fn f0_cuts_a_running_stream() {
    let mut host = Host::with_drive("");
    host.f0(0x40, 1, BAR, 1024);
    host.submit(Request::BulkOut, &[1; 4096]);
    host.f0(0x00, 0, BAR, 0);
    assert_eq!(host.reap(Pipe::BulkOut), Err(Fault::Cancelled));
    host.broke(&["stream-cut"]);
}

#[test]
fn an_upload_must_wait_for_its_request() {
    let mut host = Host::with_drive("early-data=held");
    host.submit(control(0x40, 0xF2, 1, 0x100, 0), &[]);
    host.bulk_out(&[1; 512]).unwrap();
    host.broke(&["bulk-before-request"]);
}

#[test]
fn a_stream_may_come_with_its_request_unless_the_chip_mishandles_that() {
    for (key, in_card, in_sram) in [("held", 1, 0), ("dropped", 0, 0), ("misdirected", 0, 1)] {
        let mut host = Host::with_drive(&format!("early-stream={key}"));
        host.submit(control(0x40, 0xF0, 0x0F40, 1, 12), &f0_payload(BAR, 1));
        host.bulk_out(&[1; 4]).unwrap();
        let mut seen = [0; 4];
        host.dock.peek(BAR, &mut seen).unwrap();
        assert_eq!((seen[0], host.dock.sram()[0]), (in_card, in_sram), "{key}");
    }
}

#[test]
fn an_abandoned_read_starts_the_next_unless_the_endpoint_is_cleared() {
    for (clear, first_byte) in [(false, 1), (true, 2)] {
        let mut host = Host::with_drive("");
        host.dock.poke(BAR, &[1, 1, 1, 1, 2, 2, 2, 2]).unwrap();
        host.f0(0x00, 2, BAR, 1);
        if clear {
            host.usb.perform(Operation::ClearHalt(Pipe::BulkIn)).unwrap();
        }
        assert_eq!(host.read_stream(BAR + 4, 4), [first_byte; 4]);
    }
}

#[test]
fn an_empty_packet_fires_65536_writes() {
    let mut host = Host::with_drive("");
    host.f0(0x40, 1, BAR, 1);
    let before = host.dock.stats().tlps;
    host.bulk_out(&[]).unwrap();
    host.sleep(Duration::from_millis(100));
    assert_eq!(host.dock.stats().tlps - before, 65_536);
    assert_eq!(host.dock.violations()[0].rule, "empty-packet");
}

#[test]
fn a_packet_with_too_much_is_dropped_whole() {
    let mut host = Host::with_drive("");
    host.f0(0x40, 1, BAR, 1);
    host.bulk_out(&[3; 8]).unwrap();
    assert_eq!(host.bulk_out(&[3; 4]), Err(Fault::Cancelled));
    assert_eq!(host.read_stream(BAR, 4), [0; 4]);
    host.broke(&["stream-length"]);
}

#[test]
fn a_read_stream_with_no_completion_hangs_endpoint_0_until_a_power_cycle() {
    let mut host = Host::with_drive("");
    host.f0(0x40, 2, BAR, 1);
    assert_eq!(host.transfer(control(0xC0, 0xE4, 0, 0, 1), &[]), Err(Fault::Cancelled));
    assert!(host.usb.perform(Operation::Reset).is_err());
    host.dock.power_cycle();
    assert_eq!(Host::on(host.dock.clone()).byte(0xB450), 0x78);
}
