//! The wire protocol.

use std::time::Duration;

use usbpci::usb::{Fault, Operation, Pipe, Request};

use crate::host::{BAR, Host, control, f0_payload, pattern};
use crate::raw::*;

/// Inside the bridges' windows, but beyond the BAR.
const UNCLAIMED: u64 = BAR + 0xf_0000;

#[test]
fn every_operation_runs_in_order() {
    for speed in ["speed=high", "speed=super"] {
        let mut host = Host::with_lists(speed);
        let reply = host.ask(
            0,
            0,
            &[
                tlp_op(2, 0x40, 4, BAR + 0xf8, &[7]),
                write(BAR + 0xfc, &[1, 2]),
                read(BAR + 0xf8, 4),
                tlp_op(4, 0x45, 1, 0x0200_003c, &[0x55]),
                tlp_op(3, 0x05, 1, 0x0200_003c, &[]),
                poll(BAR + 0x100, 2, 5),
                vec![7, 0, 0x01, 0xf0, 3, 0, 0, 0, 0xa, 0xb, 0xc, 0],
                vec![9, 0xa, 0x01, 0xf0, 1, 0, 0, 0],
                vec![6, 0, 0x00, 0xf0, 4, 0, 0, 0],
                vec![0; 4],
                write(BAR + 0xf8, &[0xbad]),
            ],
        );
        assert_eq!(reply[..4], [b'R', 0, 0, 0]);
        let mut results = dwords(&reply[8..]);
        results[4] &= 0xff;
        assert_eq!(results, [7, 1, 2, 7, 0x55, 2, 0x0c0b_0a00]);
        assert_eq!(host.read(0x1000, reply.len() as u16), reply, "the copy of the reply");
        assert_eq!(dwords(&host.ask(0, 1, &[read(BAR + 0xf8, 1)])[8..]), [7]);
        host.broke(&[]);
    }
}

#[test]
fn copies_of_replies_can_keep_out_of_the_staging_area() {
    let mut host = Host::with_lists("");
    let ram = |host: &mut Host, range: std::ops::Range<u16>| {
        Vec::from_iter(range.step_by(512).flat_map(|address| host.read(address, 512)))
    };
    let staged = ram(&mut host, 0x1000..0x6000);
    let places = [0x0000, 0x0400, 0x0800, 0x0c00, 0x8400, 0x8800, 0x8c00];
    let replies =
        Vec::from_iter((0..7).map(|n| {
            host.ask(SPARE_STAGING, n, &[write(BAR + 1012, &[n.into()]), read(BAR, 254)])
        }));
    for (place, reply) in places.into_iter().zip(replies) {
        assert_eq!(ram(&mut host, place..place + 1024), reply);
    }
    assert!(ram(&mut host, 0x1000..0x6000) == staged);
    host.broke(&[]);
}

#[test]
fn a_watch_ends_at_a_change_or_after_its_time_and_never_fails() {
    let mut host = Host::with_lists("");
    let watch = |value, milliseconds| tlp_op(10, 0x00, 1, BAR, &[0xff, value, milliseconds]);
    host.ask(0, 0, &[write(BAR, &[0x105])]);
    for (sequence, value, milliseconds, microseconds) in
        [(1, 4, 0, 0..300), (2, 5, 0, 500..2000), (3, 5, 10, 10_000..13_000)]
    {
        let taken = host.time(|host| {
            let reply = host.ask(0, sequence, &[watch(value, milliseconds), read(BAR, 1)]);
            assert_eq!((reply[1], dwords(&reply[8..])), (0, vec![0x105; 2]));
        });
        assert!(microseconds.contains(&taken.as_micros()), "{taken:?}");
    }
}

#[test]
fn a_poll_notices_a_change_within_50_us_for_its_first_30_ms() {
    let mut host = Host::with_lists("");
    for (sequence, microseconds) in (0..).zip([500, 5_010, 5_020, 5_030, 5_040, 29_300]) {
        let value = u32::from(sequence) + 100;
        host.bulk_out(&list(REPLY, sequence, &[poll(BAR, value, 100)])).unwrap();
        host.submit(Request::BulkIn { length: 1024 }, &[]);
        host.sleep(Duration::from_micros(microseconds));
        host.dock.poke(BAR, &value.to_le_bytes()).unwrap();
        let taken = host.time(|host| assert_eq!(host.reap(Pipe::BulkIn).unwrap()[1], 0));
        // The host hears of a transfer's end 55 µs later.
        assert!(taken < Duration::from_micros(55 + 50 + 10), "{taken:?}");
    }
}

#[test]
fn a_failure_names_its_operation_and_stops_all_until_it_is_forgotten() {
    let mut host = Host::with_lists("");
    host.ask(0, 0, &[write(BAR, &[1])]);
    let reply = host.ask(0, 1, &[read(BAR, 1), read(UNCLAIMED, 2), write(BAR, &[2])]);
    assert_eq!(reply, [b'R', 1, 1, 0, 1, 0, 1, 0, 1, 0, 0, 0]);
    assert_eq!(host.ask(0, 2, &[write(BAR, &[3])]), [b'R', 1, 2, 0, 1, 0, 1, 0]);
    assert_eq!(host.status(), [1, 1, 0, 1, b'R', 1, 3, 0, 1, 0, 1, 0]);
    assert_eq!(dwords(&host.ask(FORGET, 3, &[read(BAR, 1)])[8..]), [1]);
}

#[test]
fn a_malformed_operation_does_nothing() {
    let mut host = Host::with_lists("");
    let cases = [
        vec![0x7f, 0, 0, 0],
        write(BAR, &[1, 2])[..16].to_vec(),
        tlp_op(1, 0x00, 1, BAR, &[1]),
        tlp_op(3, 0x40, 1, BAR, &[]),
        read(BAR, 0),
        read(BAR, 255),
        vec![6, 2, 0, 0, 1, 0, 0, 0],
        vec![6, 0, 0, 0, 0xff, 0xff, 0, 0],
        vec![8, 31, 33, 0],
    ];
    let tlps = host.dock.stats().tlps;
    for (op, sequence) in cases.into_iter().zip(0..) {
        assert_eq!(host.ask(FORGET, sequence, &[op])[1], 9, "case {sequence}");
    }
    assert_eq!(host.dock.stats().tlps, tlps);
    host.broke(&[]);
}

#[test]
fn a_list_out_of_sequence_never_runs() {
    let mut host = Host::with_lists("");
    host.ask(0, 0, &[write(BAR, &[1])]);
    for sequence in [0, 2] {
        host.bulk_out(&list(0, sequence, &[write(BAR, &[2])])).unwrap();
        assert_eq!(host.status()[3], 0, "the lists are closed");
        host.command(0xd1, 0, 0);
    }
    assert_eq!(dwords(&host.ask(0, 1, &[read(BAR, 1)])[8..]), [1]);
}

#[test]
fn endpoint_0_answers_during_a_poll_and_a_reset_ends_it() {
    let mut host = Host::with_lists("");
    host.bulk_out(&list(REPLY, 0, &[write(BAR, &[1]), poll(BAR, 2, 30_000)])).unwrap();
    host.sleep(Duration::from_millis(20));
    let taken = host.time(|host| {
        assert_eq!(host.byte(0xb450), 0x78);
        host.usb.perform(Operation::SelectSetting).unwrap();
    });
    assert!(taken < Duration::from_millis(2), "{taken:?}");
    assert_eq!(host.status()[3..], [0, b'R', 10, 1, 0, 0, 0, 1, 1]);
    host.broke(&[]);
}

#[test]
fn field_requests_work_after_a_host_has_died_in_mid_list() {
    let reads = |sequence| list(REPLY, sequence, &[read(BAR, 100)]);
    let deaths = [
        vec![],
        vec![reads(0), reads(1), reads(2)],
        vec![list(REPLY, 0, &[poll(BAR, 2, 30_000)]), reads(1)],
        vec![list(0x10, 0, &[vec![8, 0, 64, 0]]), pattern(1024, 1)],
    ];
    for transfers in deaths {
        let mut dying = Host::with_lists("early-data=held");
        let refused = dying.transfer(control(0x40, 0xf0, 0x0f00, 0, 12), &f0_payload(BAR, 0));
        assert_eq!(refused, Err(Fault::Stall));
        transfers.iter().for_each(|transfer| dying.submit(Request::BulkOut, transfer));
        dying.sleep(Duration::from_millis(1));
        let dock = dying.dock.clone();
        drop(dying);

        let mut host = Host::on(dock);
        host.usb.perform(Operation::Configure).unwrap();
        host.usb.perform(Operation::SelectSetting).unwrap();
        let data = pattern(4096, 2);
        host.write_stream(BAR, &data);
        assert_eq!(host.read_stream(BAR, data.len()), data);
        host.command(0xf2, 8, 0x0100);
        host.submit(Request::BulkOut, &data);
        host.reap(Pipe::BulkOut).unwrap();
        assert_eq!(host.dock.sram()[..4096], data);
        host.broke(&[]);
    }
}
