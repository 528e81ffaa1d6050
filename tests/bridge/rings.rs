//! Rings that a card fills and empties while the host is in the middle of its calls.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use usbpci::device::{DmaMemory, InterruptKind, Segment};
use usbpci::dma::Outbox;
use usbpci::sim::Simulator;
use usbpci::{DmaBuffer, DmaRequest, DmaUse, ErrorKind, PciDeviceExt, Result};

use crate::meddler::Meddler;
use crate::support::{Dock, noise};

const ENTRIES: u64 = 16;
/// The incoming ring spans two slots of the SRAM.
const RECORD: u64 = 1500;
const INDEX: usize = 4088;

fn record(number: u64) -> Vec<u8> {
    noise(number, fastrand::Rng::with_seed(number).usize(1..=RECORD as usize))
}

fn word(dock: &Simulator, address: u64) -> u64 {
    let mut bytes = [0; 8];
    assert!(dock.card_read(address, &mut bytes));
    u64::from_le_bytes(bytes)
}

/// A card with a ring each way, and a polled descriptor whose second word it counts up.
struct Card {
    random: fastrand::Rng,
    inbox: u64,
    tables: u64,
    shared: u64,
    written: u64,
    /// How many of those the host has dealt with.
    freed: u64,
    taken: u64,
}

impl Card {
    fn act(&mut self, dock: &Simulator) {
        if self.random.u8(..3) == 0 && self.written < self.freed + ENTRIES {
            dock.card_write(
                self.inbox + 8 + self.written % ENTRIES * RECORD,
                &record(self.written),
            );
            self.written += 1;
            dock.card_write(self.inbox, &self.written.to_le_bytes());
            dock.card_write(self.shared + 8, &self.written.to_le_bytes());
            assert!(dock.card_interrupt(0));
        }
        while self.taken < word(dock, self.tables + INDEX as u64) && self.random.bool() {
            let expected = record(self.taken);
            let mut found = vec![0; expected.len()];
            dock.card_read(word(dock, self.tables + self.taken % ENTRIES * 8), &mut found);
            assert!(found == expected, "outgoing record {}", self.taken);
            self.taken += 1;
        }
    }
}

fn race_by_the_safe_way(keys: &str, seed: u64) {
    let meddler = Meddler::new(&format!("pm174x,{keys},seed={seed}"));
    let (device, mut random) = (meddler.device(), fastrand::Rng::with_seed(seed));
    let alloc = |len, usage| device.alloc_dma(DmaRequest::new(len, usage)).unwrap();
    let inbox = alloc(8 + (ENTRIES * RECORD) as usize, DmaUse::FromCard);
    let (shared, other) = (alloc(16, DmaUse::Polled), alloc(16, DmaUse::FromCard));
    let mut outbox = Outbox::new(&*device, 20_000, 4096).unwrap();
    let interrupts = device.interrupts(InterruptKind::MsiX, 1).unwrap();
    interrupts.reserve(0).unwrap();
    let card = Arc::new(Mutex::new(Card {
        random: random.fork(),
        inbox: inbox.bus_address(),
        tables: outbox.tables_address(),
        shared: shared.bus_address(),
        written: 0,
        freed: 0,
        taken: 0,
    }));
    let actor = card.clone();
    meddler.before_each_transfer(move |dock| actor.lock().unwrap().act(dock));

    let card = || card.lock().unwrap();
    let (mut received, mut sent, mut grants, mut count) = (0, 0, Vec::new(), [0; 8]);
    for _ in 0..300 {
        let (written, taken) = {
            let card = card();
            (card.written, card.taken)
        };
        match random.u8(..10) {
            0..4 => {
                let arrived = interrupts.fetch(0, &inbox, Duration::ZERO).unwrap();
                let mut index = u64::to_le_bytes(received);
                arrived.iter().for_each(|arrived| arrived.read(0, &mut index).unwrap());
                assert!(u64::from_le_bytes(index) >= written, "an interrupt or its data is lost");
                while received < u64::from_le_bytes(index) {
                    let expected = record(received);
                    let (offset, mut found) = (8 + received % ENTRIES * RECORD, expected.clone());
                    arrived.as_ref().unwrap().read(offset as usize, &mut found).unwrap();
                    assert!(found == expected, "incoming record {received}");
                    received += 1;
                }
                card().freed = received;
            }
            4..7 => {
                let still_held = (sent - taken) as usize;
                grants.drain(..grants.len() - still_held).for_each(|grant| outbox.release(grant));
                for _ in 0..random.u64(0..=taken + ENTRIES - sent) {
                    let Some((address, grant)) = outbox.push(&record(sent)).unwrap() else { break };
                    outbox.set((sent % ENTRIES * 8) as usize, &address.to_le_bytes()).unwrap();
                    grants.push(grant);
                    sent += 1;
                }
                outbox.publish(&[(INDEX, &sent.to_le_bytes())]).unwrap();
            }
            7 | 8 => {
                shared.write(0, &sent.to_le_bytes()).unwrap();
                device.wait_for_change(&shared, 8, &mut count, Duration::ZERO).unwrap();
                assert!((written..=card().written).contains(&u64::from_le_bytes(count)));
            }
            _ if random.bool() => other.prepare_read(0, 16).unwrap(),
            _ => other.cancel_read(),
        }
    }
    meddler.before_each_transfer(|_| {});
    assert!(received > 300 && card().taken > 300, "{received} came and {sent} went");
    assert_eq!(meddler.dock.violations(), []);
}

#[test]
fn by_the_safe_way_nothing_is_stale_or_lost_or_refused() {
    let docks = ["fw=field", "fw=field,hazards=on,speed=high", "fw=usbpci", "fw=usbpci,hazards=on"];
    for (seed, keys) in (1..).zip(docks) {
        println!("{keys}");
        race_by_the_safe_way(keys, seed);
    }
}

#[test]
fn a_batch_is_one_upload_while_its_offsets_rise() {
    let dock = Dock::new("pm174x,fw=field");
    let device = dock.device();
    let transfers = |usage, offsets: &[usize]| {
        let buffer = device.alloc_dma(DmaRequest::new(100_000, usage)).unwrap();
        let pieces = Vec::from_iter(offsets.iter().map(|&offset| (offset, &b"piece"[..])));
        let transfers = dock.transfers(|| buffer.write_batch(&pieces).unwrap());
        for &offset in offsets {
            let mut found = [0; 5];
            dock.sim.card_read(buffer.bus_address() + offset as u64, &mut found);
            assert_eq!(&found, b"piece");
        }
        let beyond = buffer.write_batch(&[(0, b"first"), (99_999, b"far")]);
        assert_eq!(beyond.unwrap_err().kind(), ErrorKind::InvalidInput);
        transfers
    };
    transfers(DmaUse::ToCard, &[0]);
    assert_eq!(transfers(DmaUse::ToCard, &[10, 20_000, 90_000]), 3);
    assert_eq!(transfers(DmaUse::ToCard, &[20_000, 90_000, 10]), 6);
    // The slots in between may be the card's.
    assert_eq!(transfers(DmaUse::Bidirectional, &[10, 500, 90_000]), 6);
}

/// A counter that goes up by one whenever its lowest byte has been read.
struct Restless(Mutex<u32>);

impl DmaMemory for Restless {
    fn write(&self, _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: usize, data: &mut [u8]) -> Result<()> {
        let mut count = self.0.lock().unwrap();
        let lowest = *count as u8;
        *count += 1;
        data.copy_from_slice(&count.to_le_bytes());
        data[0] = lowest;
        Ok(())
    }
}

#[test]
fn a_wait_never_gives_a_torn_count() {
    let device = Dock::new("pm174x").device();
    let memory = Box::new(Restless(Mutex::new(0xfe)));
    let counter = DmaBuffer::new(vec![Segment { address: 0, len: 4 }], memory);
    let mut value = 0xfe_u32.to_le_bytes();
    let mut wait = || {
        assert!(device.wait_for_change(&counter, 0, &mut value, Duration::from_secs(1)).unwrap());
        u32::from_le_bytes(value)
    };
    // The second read gives 0x1ff.
    assert_eq!([wait(), wait()], [0x100, 0x101]);

    let still = device.alloc_dma(DmaRequest::new(4, DmaUse::Polled)).unwrap();
    assert!(!device.wait_for_change(&still, 0, &mut [0; 4], Duration::from_millis(5)).unwrap());
}
