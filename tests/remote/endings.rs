//! Long transfers whose client or server goes, and docks that come back.

use std::net::Shutdown;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use usbpci::remote::{Listener, ServedCard, Server};
use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind, PciDevice, PciDeviceExt, Target};

use crate::memory_card::{Event, SCRATCH};
use crate::rig::*;
use crate::support::noise;

const BAR: u32 = SCRATCH as u32;
/// The server moves this in 64 pieces.
const LONG: u64 = 16 << 20;

/// A card that takes 20 ms for each piece, and reports it.
fn slow_card() -> (Rig, mpsc::Receiver<Event>) {
    let (sender, events) = mpsc::channel();
    let sender = Mutex::new(sender);
    let observer = move |event| {
        sender.lock().unwrap().send(event).unwrap();
        std::thread::sleep(Duration::from_millis(20));
        Ok(())
    };
    (Rig::with(|_| {}, observer), events)
}

#[test]
fn a_long_read_stops_when_its_client_leaves() {
    let (rig, events) = slow_card();
    let mut raw = rig.raw();
    raw.allocate(4096, 0).unwrap();
    raw.call(MAP_BAR, BAR, [0; 3]).unwrap();
    raw.send(MMIO_READ, BAR, [0, LONG, 0], &[]);
    events.recv().unwrap();
    drop(raw);
    let later = events.iter().take_while(|event| !matches!(event, Event::Free { .. })).count();
    assert!(later < 32, "{later} more pieces were read");
}

#[test]
fn long_transfers_stop_with_the_server() {
    for (command, payload) in [(MMIO_READ, vec![]), (MMIO_WRITE, vec![1; LONG as usize])] {
        let (rig, events) = slow_card();
        let mut raw = rig.raw();
        raw.call(MAP_BAR, BAR, [0; 3]).unwrap();
        raw.send(command, BAR, [0, LONG, 0], &payload);
        events.recv().unwrap();
        drop(rig);
        let later = events.try_iter().count();
        assert!(later < 32, "{later} more pieces were moved");
    }
}

#[test]
fn a_client_that_only_stops_sending_gets_all_its_replies() {
    let (rig, _events) = slow_card();
    let (mut raw, data) = (rig.raw(), noise(1, (1 << 20) + 3));
    let len = data.len() as u64;
    raw.call(MAP_BAR, BAR, [0; 3]).unwrap();
    raw.send(MMIO_WRITE, BAR, [5, len, 0], &data);
    raw.send(MMIO_READ, BAR, [5, len, 0], &[]);
    raw.send(CFG_READ, 0, [0, 2, 0], &[]);
    raw.socket.shutdown(Shutdown::Write).unwrap();
    assert_eq!(raw.reply(), Ok([len, 0]));
    assert!(raw.bytes(data.len()) == data);
    assert_eq!(raw.reply(), Ok([0x1234, 0]));
    raw.assert_closed();
}

#[test]
fn a_dock_is_opened_again_after_a_replug() {
    let target = Target::new("sim:rx7900xtx").unwrap();
    let dock = target.simulator().unwrap().clone();
    let cards = vec![ServedCard::replugged(target.device().unwrap(), move || target.device())];
    let listener = Listener::loopback("127.0.0.1:0").unwrap();
    let server = Server::start_with(cards, listener, Default::default()).unwrap();
    let client = || connect(&server.selector(0));

    let stayer = client().unwrap();
    let old = stayer.map_bar(0, Caching::Uncached).unwrap();
    let _buffer = stayer.alloc_dma(DmaRequest::new(500 << 10, DmaUse::ToCard)).unwrap();
    old.write_u32(0, 0x1234).and_then(|()| old.flush()).unwrap();

    dock.unplug();
    for error in [old.read_u32(0).unwrap_err(), client().unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Disconnected);
        assert_mentions(error, &["unplugged", "opens it by itself"]);
    }
    dock.replug();
    assert_eq!(old.read_u32(0).unwrap_err().kind(), ErrorKind::Stale);
    assert_eq!(stayer.map_bar(0, Caching::Uncached).unwrap().read_u32(0).unwrap(), 0x1234);

    // Nobody notices this absence, and the next client does not either.
    dock.unplug();
    dock.replug();
    let newcomer = client().unwrap();
    assert_eq!(newcomer.read_config_u16(0).unwrap(), 0x1002);
    newcomer.alloc_dma(DmaRequest::new(500 << 10, DmaUse::ToCard)).unwrap();
}
