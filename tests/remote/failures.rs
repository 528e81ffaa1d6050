//! Back ends that fail or stall, and clients that vanish.

use std::io::Write;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use usbpci::device::{Batch, Space};
use usbpci::remote::Dialect::Handles;
use usbpci::{Caching, Error, ErrorKind, Layer, PciDevice, PciDeviceExt, Result};

use crate::memory_card::{Event, SCRATCH};
use crate::rig::*;

const BROKEN: u64 = 0x40;

fn fail_at_broken(event: Event) -> Result<()> {
    match event {
        Event::Read { offset: BROKEN, .. } | Event::Write { offset: BROKEN, .. } => {
            Err(Error::new(Layer::Bridge, ErrorKind::LinkDown, "the link fell").advise("replug"))
        }
        _ => Ok(()),
    }
}

/// A client that has memory and has let the card reach it.
fn start_dma(rig: &Rig) -> Raw {
    let mut raw = rig.raw();
    raw.allocate(4096, 0).unwrap();
    raw.call(CFG_WRITE, 0, [4, 2, 6]).unwrap();
    rig.take_events();
    raw
}

const STOP_THEN_FREE: [Event; 2] =
    [Event::ConfigWrite { offset: 4 }, Event::Free { bus_master: false }];

#[test]
fn dma_stops_before_a_departed_clients_memory_is_freed() {
    let rig = Rig::new(Handles);
    drop(start_dma(&rig));
    rig.await_event(STOP_THEN_FREE[1]);
    assert_eq!(rig.take_events(), STOP_THEN_FREE);
}

#[test]
fn dma_stops_when_the_server_does() {
    let (sender, events) = mpsc::channel();
    let rig = Rig::with(
        |_| {},
        move |event| {
            sender.send(event).unwrap();
            Ok(())
        },
    );
    let mut raw = start_dma(&rig);
    drop(rig);
    raw.assert_closed();
    assert!(Vec::from_iter(events.try_iter()).ends_with(&STOP_THEN_FREE));
}

#[test]
fn memory_is_kept_if_dma_cannot_be_stopped() {
    let writes = Mutex::new(0..);
    let rig = Rig::with(
        |_| {},
        move |_| match writes.lock().unwrap().next() {
            Some(0) => Ok(()),
            _ => Err(Error::new(Layer::Pcie, ErrorKind::Device, "no answer")),
        },
    );
    let mut raw = start_dma(&rig);
    raw.socket.shutdown(std::net::Shutdown::Write).unwrap();
    raw.assert_closed();
    assert_eq!(rig.take_events(), STOP_THEN_FREE[..1]);
}

#[test]
fn an_onlooker_leaves_dma_running() {
    let rig = Rig::new(Handles);
    let _driver = start_dma(&rig);
    assert_eq!(rig.client().read_config_u16(4).unwrap(), 6);
    assert_eq!(rig.take_events(), []);
}

#[test]
fn a_failed_read_keeps_its_kind_and_stops_the_batch() {
    let rig = Rig::with(|_| {}, fail_at_broken);
    let (device, bar) = (rig.client(), Space::Bar(SCRATCH));
    let mut batch = Batch::new();
    batch.write_u32(bar, 0, 1);
    let first = batch.read(bar, 0, 4);
    batch.write_u32(bar, 0, 2);
    batch.read(bar, BROKEN, 4);
    batch.write_u32(bar, 0, 3);
    batch.read(bar, 0, 4);
    batch.write_u32(bar, 0, 4);
    let error = device.run(&mut batch).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LinkDown);
    assert_mentions(error, &["step 3", "MMIO_READ", "BAR 2", "the link fell; replug"]);
    assert_eq!((batch.completed(), batch.u32(first)), (3, Some(1)));
    assert_eq!(device.map_bar(SCRATCH, Caching::Uncached).unwrap().read_u32(0).unwrap(), 2);
}

#[test]
fn a_failed_posted_write_is_reported_by_the_next_call() {
    let rig = Rig::with(|_| {}, fail_at_broken);
    let region = rig.client().map_bar(SCRATCH, Caching::Uncached).unwrap();
    region.write_u32(BROKEN, 1).unwrap();
    for _ in 0..2 {
        assert_mentions(region.flush().unwrap_err(), &["MMIO_WRITE", "BAR 2", "the link fell"]);
    }
}

#[test]
fn a_stalled_back_end_times_out_while_others_are_served() {
    let (resume, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(gate);
    let rig = Rig::with(
        |options| options.timeout = Duration::from_secs(1),
        move |_| {
            gate.lock().unwrap().recv().unwrap_err();
            Ok(())
        },
    );
    let (mut stuck, mut other) = (rig.raw(), rig.raw());
    stuck.call(MAP_BAR, 2, [0; 3]).unwrap();
    stuck.send(MMIO_READ, 2, [0, 4, 0], &[]);
    rig.await_event(Event::Read { bar: 2, offset: 0, len: 4 });
    other.assert_usable();
    other.device = 1;
    assert_eq!(other.call(CFG_READ, 0, [0, 2, 0]), Ok([0x1234, 0]));

    assert_mentions(stuck.reply().unwrap_err(), &["MMIO_READ", "BAR 2", "timed out"]);
    stuck.assert_usable();
    assert_mentions(stuck.read(MMIO_READ, 2, 0, 4).unwrap_err(), &["still stalled"]);
    drop(resume);
    eventually(|| stuck.read(MMIO_READ, 2, 0, 4).is_ok());
}

#[test]
fn a_back_end_that_panics_ends_only_its_own_connection() {
    let rig = Rig::with(|_| {}, |_| panic!("a bug in the back end"));
    let mut raw = rig.raw();
    raw.send(RESET, 0, [0; 3], &[]);
    raw.assert_closed();
    rig.raw().assert_usable();
}

#[test]
fn half_a_frame_times_out_and_writes_nothing() {
    let rig = Rig::with(|options| options.timeout = Duration::from_secs(1), |_| Ok(()));
    let (mut in_header, mut in_payload, mut idle) = (rig.raw(), rig.raw(), rig.raw());
    idle.assert_usable();
    in_header.socket.write_all(&[CFG_READ, 0, 0]).unwrap();
    in_payload.call(MAP_BAR, 2, [0; 3]).unwrap();
    in_payload.send(MMIO_WRITE, 2, [0, 1 << 20, 0], &vec![1; 600 << 10]);
    in_header.assert_closed();
    in_payload.assert_closed();
    idle.assert_usable();
    assert_eq!(rig.take_events(), []);
}

#[test]
fn another_protocol_is_hung_up_on() {
    let rig = Rig::new(Handles);
    let mut raw = rig.raw();
    let text = b"POST / HTTP/1.1\r\nHost: 127.0.0.1\n";
    raw.socket.write_all(&[&text[..], &frame(RESET, 0, 0, [0; 3])].concat()).unwrap();
    assert_mentions(raw.reply().unwrap_err(), &["unknown command"]);
    raw.assert_closed();
    assert_eq!(rig.take_events(), []);
}
