//! A program that makes any calls in any order, for the fuzzer and for a seeded test.

use std::time::Duration;

use usbpci::asm24::{Options, Relay};
use usbpci::sim::{Mishap, Simulator};
use usbpci::usb::{Operation, Pipe, Request, Setup, Transport};

const DOCKS: [&str; 4] = [
    "pm174x",
    "pm174x,speed=high,hazards=on",
    "pm174x,early-stream=dropped,early-stream-after=8",
    "pm174x,fw=usbpci",
];
const PIPES: [Pipe; 3] = [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn];
pub const MISHAPS: [Mishap; 6] = [
    Mishap::Failed,
    Mishap::Cut,
    Mishap::Unacknowledged,
    Mishap::Short,
    Mishap::Stalled,
    Mishap::Unanswered,
];
/// Few enough that a transfer often fits what was announced.
const LENGTHS: [usize; 6] = [4, 8, 512, 512, 1024, 2048];
const ADDRESSES: [u64; 6] = [0, 4, 0x1000_0000, 0x1000_0004, 0xffff_fffc, u64::MAX - 3];
const TIMEOUT: Duration = Duration::from_secs(1);

fn control(request_type: u8, request: u8, value: u16, index: u16, length: u16) -> Request {
    let setup = Setup { request_type, request, value, index, length };
    Request::Control { setup, timeout: TIMEOUT }
}

/// Makes one call for every three bytes. Panics unless every transfer comes back in the end, and
/// returns how many have succeeded.
pub fn run(bytes: &[u8]) -> usize {
    let Some((&first, bytes)) = bytes.split_first() else { return 0 };
    let sim = Simulator::new(DOCKS[usize::from(first) % DOCKS.len()]).unwrap();
    let mut options = Options::default();
    (options.layout_cache, options.safe_uploads) = (None, first >= 128);
    let mut relay = Relay::new(sim.connect(), options);
    let (mut in_flight, mut successes) = ([0; 3], 0);
    for &[kind, a, b] in bytes.as_chunks().0 {
        let (len, pipe) = (LENGTHS[usize::from(a) % LENGTHS.len()], PIPES[usize::from(a) % 3]);
        let address = ADDRESSES[usize::from(b) % ADDRESSES.len()];
        let tlp = |format: u16, mode| {
            let payload = [&address.to_le_bytes()[..], &(len as u32 / 4).to_le_bytes()].concat();
            Some((control(0x40, 0xf0, 0x0f00 | format, mode, 12), payload))
        };
        let arm = |direction| {
            Some((control(0x40, 0xf2, direction | (len / 512) as u16, 0x100, 0), vec![]))
        };
        let transfer = match kind % 20 {
            0 => tlp([0x60, 0x20, 0x04, 0x44][usize::from(a) % 4], 0),
            1 => tlp(0x60, 1),
            2 => tlp(0x20, 2),
            3 => arm(0),
            4 => arm(0x8000),
            5 | 6 => Some((Request::BulkOut, [0, 0, 0, 0x51].repeat(len / 4))),
            7 | 8 => Some((Request::BulkIn { length: len }, vec![])),
            9 => Some((control(0xc0, 0xf0, 0, 0, 8), vec![])),
            10 => Some((
                control(
                    0xc0,
                    0xe4,
                    [0xa800, 0xb450, 0xb431][usize::from(b) % 3],
                    0,
                    1 + u16::from(a % 8),
                ),
                vec![],
            )),
            11 => Some((control(0x40, 0xe5, 0xa800, b.into(), 0), vec![])),
            12 => {
                sim.inject_after((b % 4).into(), MISHAPS[usize::from(a) % MISHAPS.len()]);
                None
            }
            13 => {
                sim.card_write(0x82_200c, &[0; 4]);
                None
            }
            14 => {
                let operations =
                    [Operation::Configure, Operation::ClearHalt(PIPES[1 + usize::from(a) % 2])];
                _ = relay.perform(operations[usize::from(b) % 2]);
                None
            }
            15 => {
                [Relay::send, Relay::settle, |relay: &mut Relay| drop(relay.diagnose())]
                    [usize::from(b) % 3](&mut relay);
                None
            }
            16 => {
                relay.cancel(pipe);
                None
            }
            _ => {
                let done = relay.reap(pipe, Duration::from_micros(8 * u64::from(b)));
                in_flight[pipe as usize] -= usize::from(done.is_some());
                successes += usize::from(done.is_some_and(|done| done.status.is_ok()));
                None
            }
        };
        if let Some((request, data)) = transfer {
            relay.submit(request, data.into());
            in_flight[request.pipe() as usize] += 1;
        }
    }
    for pipe in PIPES {
        relay.cancel(pipe);
        for _ in 0..in_flight[pipe as usize] {
            successes +=
                usize::from(relay.reap(pipe, TIMEOUT).expect("a transfer is lost").status.is_ok());
        }
        assert!(relay.reap(pipe, Duration::ZERO).is_none(), "a transfer came back twice");
    }
    successes
}
