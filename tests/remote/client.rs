//! Our client against our server: what travels, and when.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use usbpci::device::{Batch, Space};
use usbpci::remote::Dialect::{Addresses, Handles};
use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind, PciDevice};

use crate::memory_card::{Event, SCRATCH};
use crate::rig::*;

const BAR: Space = Space::Bar(SCRATCH);

/// Relays one connection to `rig`, passing the client's requests through `forward`.
fn relay(rig: &Rig, forward: impl FnOnce(&TcpStream, &TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let selector = format!("tcp:{}", listener.local_addr().unwrap());
    let server = rig.raw().socket;
    thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        client.set_nodelay(true).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &server, &mut &client));
            forward(&client, &server);
            let _ = std::io::copy(&mut &client, &mut &server);
            server.shutdown(Shutdown::Write).unwrap();
        });
    });
    selector
}

#[test]
fn combined_writes_merge_and_wait_but_an_uncached_write_leaves_at_once() {
    let rig = Rig::new(Handles);
    let device = rig.client();
    let combining = device.map_bar(SCRATCH, Caching::WriteCombining).unwrap();
    let uncached = device.map_bar(SCRATCH, Caching::Uncached).unwrap();
    (0..100).for_each(|index| combining.write_u32(4 * index, 1).unwrap());
    rig.raw().assert_usable();
    assert_eq!(rig.take_events(), []);

    uncached.write_u32(400, 1).unwrap();
    uncached.write_u32(404, 1).unwrap();
    let write = |offset, len| Event::Write { bar: SCRATCH, offset, len };
    rig.await_event(write(404, 4));
    assert_eq!(rig.take_events(), [write(0, 400), write(400, 4), write(404, 4)]);

    combining.write_u8(1, 1).unwrap();
    drop(combining);
    rig.await_event(write(1, 1));
}

#[test]
fn a_batch_is_sent_whole_before_any_reply() {
    const STEPS: usize = 1000;
    let rig = Rig::new(Handles);
    let selector = relay(&rig, |mut client, mut server| {
        let mut header = [0; 33];
        while header[0] != MMIO_READ {
            client.read_exact(&mut header).unwrap();
            let rest = match header[0] {
                PROBE => 8,
                MMIO_READ => 33 * (STEPS - 1) + 4 * STEPS / 2,
                _ => 0,
            };
            let mut bytes = vec![0; rest];
            client.read_exact(&mut bytes).unwrap();
            server.write_all(&[&header, &bytes[..]].concat()).unwrap();
        }
    });
    let mut batch = Batch::new();
    let step = |value| {
        let before = batch.read(BAR, 0, 4);
        batch.write_u32(BAR, 0, value + 1);
        before
    };
    let reads: Vec<_> = (0..STEPS as u32 / 2).map(step).collect();
    connect(&selector).unwrap().run(&mut batch).unwrap();
    assert!(reads.iter().map(|&read| batch.u32(read).unwrap()).eq(0..STEPS as u32 / 2));
}

#[test]
fn a_batch_that_fills_both_directions_finishes() {
    let rig = Rig::new(Handles);
    let mut data = vec![0; 12 << 20];
    fastrand::Rng::with_seed(1).fill(&mut data[..1 << 20]);
    let mut batch = Batch::new();
    let step = |offset| {
        batch.write(BAR, offset, &data);
        batch.read(BAR, offset, data.len())
    };
    let reads = [1, 2, 3].map(step);
    rig.client().run(&mut batch).unwrap();
    assert!(reads.iter().all(|&read| batch.bytes(read).unwrap() == data));
}

#[test]
fn the_index_picks_the_device() {
    let rig = Rig::new(Addresses);
    let second = connect(&rig.server.selector(1)).unwrap();
    second.write_config(0x3c, &[1]).unwrap();
    assert_eq!(rig.take_events(), []);
    assert_eq!(second.identity().location, rig.server.selector(1));
    assert_eq!(second.identity().address.to_string(), "03:00.0");

    let error = connect(&rig.server.selector(2)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_mentions(error, &["no device 2", "0 (03:00.0), 1 (03:00.0)"]);
}

#[test]
fn our_server_tells_its_dialect() {
    let rig = Rig::new(Addresses);
    let bare = format!("tcp:{}", socket_address(&rig.server.selector(0)));
    assert_eq!(connect(&bare).unwrap().bars().unwrap().len(), 3);
    let error = connect(&format!("{bare},dialect=handles")).unwrap_err();
    assert_mentions(error, &["use dialect=addresses"]);
}

#[test]
fn both_dialects_work_with_a_server_that_ignores_the_greeting() {
    for dialect in [Handles, Addresses] {
        let rig = Rig::new(dialect);
        let selector = relay(&rig, |mut client, mut server| {
            client.read_exact(&mut [0; 33]).unwrap();
            server.write_all(&frame(PING, 0, 0, [0; 3])).unwrap();
        });
        let device = connect(&format!("{selector},vendor=1234,dialect={dialect}")).unwrap();
        assert_eq!(device.features(), Default::default());
        let region = device.map_bar(SCRATCH, Caching::WriteCombining).unwrap();
        region.write_u64(3, 0x1122_3344_5566_7788).unwrap();
        assert_eq!(region.read_u16(4).unwrap(), 0x6677);

        let request = DmaRequest::new(10_000, DmaUse::Bidirectional);
        let buffers = [request; 2].map(|request| device.alloc_dma(request).unwrap());
        buffers[0].write(9990, b"first").unwrap();
        buffers[1].write(9995, b"other").unwrap();
        let mut tail = [0; 10];
        buffers[1].read(9990, &mut tail).unwrap();
        assert_eq!(&tail, b"\0\0\0\0\0other");
        let addresses = buffers.each_ref().map(|buffer| buffer.bus_address());
        drop(buffers);
        let frees = rig.take_events().into_iter().filter(|e| matches!(e, Event::Free { .. }));
        assert_eq!(frees.count(), if dialect == Addresses { 2 } else { 0 });

        // What cannot be freed is used again.
        let polled = device.alloc_dma(DmaRequest::new(10_000, DmaUse::Polled)).unwrap();
        assert_eq!(addresses.contains(&polled.bus_address()), dialect == Handles);
        polled.read(9990, &mut tail).unwrap();
        assert_eq!(tail, [0; 10]);
    }
}
