//! Random lists and control requests, after which the firmware must still work.

use std::time::Duration;

use fastrand::Rng;
use usbpci::usb::{Operation, Pipe, Request};

use crate::host::{BAR, Host, control, pattern};
use crate::raw::*;

const ROUNDS: usize = 150;
const CPU_FAULTS: [&str; 6] =
    ["illegal-opcode", "wild-jump", "stack-overflow", "unknown-sfr", "cpu-runaway", "unknown-bank"];

/// Writes to the chip's registers are kept out: one of them is a restart.
fn random_op(random: &mut Rng) -> Vec<u8> {
    let (code, dwords) = (random.u8(0..11), random.u8(..) >> random.u8(..8));
    let near = BAR + 4 * random.u64(..0x2000);
    let address = if random.u8(..8) == 0 { random.u64(..) } else { near };
    let usual_type = [0, 0x40, 0x40, 0, 0x45, 0][usize::from(code % 6)];
    let format_type = if random.u8(..8) == 0 { random.u8(..) } else { usual_type };
    let operands = Vec::from_iter((0..dwords).map(|_| random.u32(..) & 0xf0f0_f0f0));
    let length = random.u8(..);
    match code {
        1 => tlp_op(code, format_type, dwords, address, &operands),
        2 | 4 => tlp_op(code, format_type, dwords, near, &[0]),
        3 => tlp_op(code, format_type, dwords, address, &[]),
        5 => poll(address, random.u32(..2), random.u32(..)),
        7 => [&[7, 0, random.u8(..), random.u8(..0x8f), length, 0, 0, 0], &[0; 256][..]].concat(),
        _ => vec![code, random.u8(..3), random.u8(..), random.u8(..), length, 0, 0, 0],
    }
}

fn random_request(random: &mut Rng) -> (Request, Vec<u8>) {
    const KNOWN: [u8; 16] =
        [0, 1, 3, 6, 8, 9, 0x0b, 0x30, 0xc0, 0xd0, 0xd1, 0xd4, 0xe4, 0xe5, 0xf0, 0xf2];
    let kind =
        random.choice([0x40, 0x40, 0xc0, 0xc0, 0, 1, 2, 0x80, random.clone().u8(..)]).unwrap();
    let request = if random.bool() { KNOWN[random.usize(..16)] } else { random.u8(..0xd3) };
    let length = random.choice([0, 0, 6, 12, 12, random.clone().u16(..600)]).unwrap();
    let value = random.u16(..if request == 0xe5 { 0x9000 } else { u16::MAX });
    let index = random.u16(..) >> random.u8(..16);
    let data = if kind & 0x80 == 0 { pattern(length.into(), random.u64(..)) } else { Vec::new() };
    (
        control(kind, request, value, if request == 0xe5 { index & 0xff } else { index }, length),
        data,
    )
}

fn shake(speed: &str, seed: u64) {
    let mut host = Host::with_lists(speed);
    let (mut random, packet) = (Rng::with_seed(seed), host.usb.info().speed.bulk_packet());
    let mut lists_taken = 0;
    for _ in 0..ROUNDS {
        host.command(0xd1, 0, 0);
        let first = host.next_sequence();
        for sequence in (first..).take(random.usize(1..4)) {
            let ops = Vec::from_iter((0..random.usize(..6)).map(|_| random_op(&mut random)));
            let mut bytes = list(FORGET | random.u8(..32) & random.u8(..) | REPLY, sequence, &ops);
            bytes.truncate(if random.u8(..8) == 0 { random.usize(..packet) } else { packet });
            host.submit(Request::BulkOut, &bytes);
            host.submit(Request::BulkIn { length: packet }, &[]);
        }
        host.sleep(Duration::from_micros(random.u64(..1500)));
        for _ in 0..random.usize(..5) {
            let (request, data) = random_request(&mut random);
            let taken = host.time(|host| drop(host.transfer(request, &data)));
            assert!(taken < Duration::from_millis(500), "{request:x?} took {taken:?}");
        }
        for pipe in [Pipe::BulkOut, Pipe::BulkIn] {
            host.usb.cancel(pipe);
            while host.usb.reap(pipe, Duration::from_secs(1)).is_some() {}
        }
        host.usb.perform(Operation::Configure).unwrap();
        lists_taken += usize::from(host.next_sequence() - first);
    }
    assert!(lists_taken > ROUNDS, "only {lists_taken} lists got through");

    host.command(0xd1, 0, 0);
    let sequence = host.next_sequence();
    let reply = host.ask(FORGET, sequence, &[tlp_op(3, 0x04, 1, 0, &[])]);
    assert_eq!((reply[1], &reply[8..10]), (0, &[0x21, 0x1b][..]));
    let violations = host.dock.violations();
    assert!(violations.iter().all(|it| !CPU_FAULTS.contains(&it.rule)), "{violations:#?}");
}

#[test]
fn nothing_hangs_it_at_usb_2() {
    shake("speed=high", 1);
}

#[test]
fn nothing_hangs_it_at_usb_3() {
    shake("speed=super,hazards=on", 2);
}
