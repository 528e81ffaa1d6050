//! The simulator's mishaps, seen through a bare transport.

use std::time::Duration;

use usbpci::sim::Mishap;
use usbpci::usb::{Buffer, Fault, Operation, Pipe, Request, Setup, Transport};

use crate::support::Dock;

const TIMEOUT: Duration = Duration::from_secs(1);
const RAM: u16 = 0x5000;

fn control(host: &mut dyn Transport, setup: Setup) -> Result<Vec<u8>, Fault> {
    host.submit(Request::Control { setup, timeout: TIMEOUT }, Buffer::default());
    let done = host.reap(Pipe::Control, 2 * TIMEOUT).unwrap();
    done.status.map(|()| done.buffer.to_vec())
}

fn poke(host: &mut dyn Transport, byte: u8) -> Result<Vec<u8>, Fault> {
    let index = byte.into();
    control(host, Setup { request_type: 0x40, request: 0xe5, value: RAM, index, length: 0 })
}

fn peek(host: &mut dyn Transport) -> Result<Vec<u8>, Fault> {
    control(host, Setup { request_type: 0xc0, request: 0xe4, value: RAM, index: 0, length: 4 })
}

#[test]
fn a_failed_write_may_or_may_not_have_happened() {
    let dock = Dock::new("empty,fw=field");
    let host = &mut *dock.sim.connect();
    poke(host, 1).unwrap();
    for (mishap, fault, left) in [
        (Mishap::Failed, Fault::Io, 1),
        (Mishap::Stalled, Fault::Stall, 1),
        (Mishap::Unanswered, Fault::Cancelled, 1),
        (Mishap::Unacknowledged, Fault::Io, 2),
    ] {
        dock.sim.inject(mishap);
        assert_eq!(poke(host, 2), Err(fault));
        assert_eq!(peek(host).unwrap()[0], left);
    }
    let mut happened = [0; 2];
    for byte in 3..100 {
        dock.sim.inject(Mishap::Cut);
        assert_eq!(poke(host, byte), Err(Fault::Io));
        happened[usize::from(peek(host).unwrap()[0] == byte)] += 1;
    }
    assert!(happened.iter().all(|&count| count > 0), "{happened:?}");
}

#[test]
fn a_short_read_claims_success() {
    let dock = Dock::new("empty,fw=field");
    dock.sim.inject_after(1, Mishap::Short);
    let host = &mut *dock.sim.connect();
    assert_eq!(peek(host).unwrap().len(), 4);
    assert!(peek(host).unwrap().len() < 4);
}

#[test]
fn a_stalled_endpoint_stays_halted_until_it_is_cleared() {
    let dock = Dock::new("empty,fw=field");
    let host = &mut *dock.sim.connect();
    host.perform(Operation::Claim).unwrap();
    let read = |host: &mut dyn Transport| {
        host.submit(Request::BulkIn { length: 4 }, Buffer::default());
        host.reap(Pipe::BulkIn, TIMEOUT).map(|done| done.status)
    };
    dock.sim.inject(Mishap::Stalled);
    assert_eq!([read(host), read(host)], [Some(Err(Fault::Stall)); 2]);
    host.perform(Operation::ClearHalt(Pipe::BulkIn)).unwrap();
    assert_eq!(read(host), None);
}

#[test]
fn the_seed_decides_which_transfers_fail() {
    let failures = |seed| {
        let dock = Dock::new(&format!("empty,fw=field,errors=5%,seed={seed}"));
        let host = &mut *dock.sim.connect();
        let failed: Vec<_> = (0..2000).filter(|_| poke(host, 0).is_err()).collect();
        assert_eq!(failed.len() as u64, dock.sim.stats().mishaps);
        failed
    };
    let first = failures(1);
    assert!((60..140).contains(&first.len()), "{}", first.len());
    assert_eq!(first, failures(1));
    assert_ne!(first, failures(2));
}

#[test]
fn an_error_starts_a_burst_of_so_many_errors_or_so_much_time() {
    // The sizes of the groups of errors that lie within 20 transfers of each other.
    let bursts = |burst| {
        let dock = Dock::new(&format!("empty,fw=field,errors=0.002,burst={burst}"));
        let host = &mut *dock.sim.connect();
        let failed: Vec<_> = (0..20_000).filter(|_| poke(host, 0).is_err()).collect();
        assert_eq!(failed.len() as u64, dock.sim.stats().mishaps);
        failed.len() as f64 / failed.chunk_by(|a, b| b - a <= 20).count() as f64
    };
    for (burst, sizes) in [("0", 1.0..1.2), ("4", 3.5..7.0), ("1ms", 4.0..7.0)] {
        let size = bursts(burst);
        assert!(sizes.contains(&size), "burst={burst} gives {size} errors each");
    }
    for bad in ["0.5", "-1", "soon"] {
        let error = usbpci::sim::Simulator::new(&format!("empty,burst={bad}")).unwrap_err();
        assert!(error.to_string().contains("like 20ms"), "{error}");
    }
}
