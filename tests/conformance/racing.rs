//! A card writes at random times, while the host reads and writes at random and takes no care.
//!
//! No read may be stale and no byte may be lost, unless a call fails or the simulator records a
//! violation. Where DMA memory is plain memory, there must be none of those either.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use usbpci::DmaUse::{Bidirectional, Completion, FromCard, Polled, ToCard};
use usbpci::remote::Dialect;
use usbpci::sim::Simulator;
use usbpci::{DmaBuffer, DmaRequest, PciDevice, PciDeviceExt};

use crate::cases;
use crate::dma::{EDU_MEMORY, await_edu_copy, edu_copy, start_edu_copy};
use crate::meddler::Meddler;
use crate::subject::{Case, Fixture, serve};
use crate::support::noise;

pub const EDU_CASES: &[Case] = cases![plain_memory_is_never_stale_or_wiped];

/// Even cells are the card's to write, and odd ones the host's, like the fields of descriptors.
const CELL: usize = 8;
/// Few enough that the two sides meet often, and spread over two slots of a bridge's SRAM.
const PLACES: [usize; 6] = [0, 16, 48, 608, 17_008, 19_984];
const PATTERN_SIZE: usize = 2048;

fn pattern() -> Vec<u8> {
    noise(1, PATTERN_SIZE)
}

trait Card {
    /// Starts to write a cell's worth of the pattern. It lands at some time before `finish` ends.
    fn start(&mut self, address: u64, source: usize, random: &mut fastrand::Rng);

    fn finish(&mut self);

    /// The simulator, which can look at the memory without disturbing it.
    fn dock(&self) -> Option<&Simulator> {
        None
    }
}

#[derive(Debug, Default)]
struct Tally {
    right_reads: u32,
    errors: u32,
    stale_reads: u32,
    wiped_cells: u32,
}

struct Race<'a> {
    device: &'a dyn PciDevice,
    random: fastrand::Rng,
    buffers: [DmaBuffer; 3],
    /// By bus address, what each cell that has been written may hold now.
    cells: BTreeMap<u64, Vec<Vec<u8>>>,
    tally: Tally,
}

impl Race<'_> {
    /// A buffer, and the offset in it of a cell of the card's.
    fn pick(&mut self) -> (usize, usize) {
        let index = self.random.usize(..self.buffers.len());
        let places = PLACES.into_iter().filter(|&place| place < self.buffers[index].len());
        (index, self.random.choice(Vec::from_iter(places)).unwrap())
    }

    fn act_as_host(&mut self) {
        let (index, offset) = self.pick();
        let buffer = &self.buffers[index];
        let address = buffer.bus_address_at(offset).unwrap();
        let outcome = match self.random.u8(..8) {
            0 => buffer.prepare_read(0, buffer.len()),
            // The last buffer is only for the card.
            1 | 2 if index < 2 => {
                let data = noise(self.random.u64(..), CELL);
                let written = buffer.write(offset + CELL, &data).and_then(|()| self.device.flush());
                written.map(|()| drop(self.cells.insert(address + CELL as u64, vec![data])))
            }
            _ => {
                let mut found = [[0; CELL]; 2];
                buffer.read(offset, found.as_flattened_mut()).map(|()| {
                    for (address, found) in (address..).step_by(CELL).zip(found) {
                        let Some(values) = self.cells.get(&address) else { continue };
                        let may_hold = |at| values.iter().any(|value| value[at] == found[at]);
                        match (0..CELL).all(may_hold) {
                            true => self.tally.right_reads += 1,
                            false => self.tally.stale_reads += 1,
                        }
                    }
                })
            }
        };
        self.tally.errors += u32::from(outcome.is_err());
    }

    /// Notes the cells that do not hold what was last written, and goes on from what they do hold.
    fn count_wiped(&mut self, dock: &Simulator) {
        for (&address, values) in &mut self.cells {
            let mut found = vec![0; CELL];
            assert!(dock.card_read(address, &mut found));
            self.tally.wiped_cells += u32::from(!values.contains(&found));
            *values = vec![found];
        }
    }
}

fn race(device: &dyn PciDevice, card: &mut dyn Card, seed: u64, rounds: u32) -> Tally {
    let alloc = |len, usage| device.alloc_dma(DmaRequest::new(len, usage).scattered()).unwrap();
    let buffers = [alloc(20_000, Bidirectional), alloc(64, Polled), alloc(20_000, FromCard)];
    let (done, random) = (alloc(16, Completion), fastrand::Rng::with_seed(seed));
    let mut race =
        Race { device, random, buffers, cells: BTreeMap::new(), tally: Tally::default() };
    let (pattern, violations) =
        (pattern(), |card: &dyn Card| card.dock().map(|it| it.stats().violations));
    for round in 0..rounds {
        let before = (race.tally.stale_reads + race.tally.wiped_cells, violations(card));
        let (index, offset) = race.pick();
        let address = race.buffers[index].bus_address_at(offset).unwrap();
        let source = race.random.usize(..=PATTERN_SIZE - CELL);
        let new = pattern[source..][..CELL].to_vec();
        race.cells.entry(address).and_modify(|values| values.push(new.clone()));
        card.start(address, source, &mut race.random);
        (0..race.random.u8(1..4)).for_each(|_| race.act_as_host());
        card.finish();
        race.cells.insert(address, vec![new]);
        if let Some(dock) = card.dock().filter(|_| race.random.bool()) {
            dock.card_write(done.bus_address() + 12, &[0; 4]);
        }
        let looks = if card.dock().is_some() { race.random.u8(1..4) } else { 60 };
        (0..looks).for_each(|_| race.act_as_host());
        card.dock().into_iter().for_each(|dock| race.count_wiped(dock));
        let went_wrong = race.tally.stale_reads + race.tally.wiped_cells > before.0;
        assert!(!went_wrong || violations(card) > before.1, "round {round}: {:?}", race.tally);
    }
    assert!(race.tally.right_reads >= rounds / 2, "{:?}", race.tally);
    race.tally
}

struct Edu<'a>(&'a dyn PciDevice);

impl Card for Edu<'_> {
    fn start(&mut self, address: u64, source: usize, _: &mut fastrand::Rng) {
        start_edu_copy(self.0, EDU_MEMORY + source as u64, address, CELL);
    }

    fn finish(&mut self) {
        await_edu_copy(self.0);
    }
}

fn plain_memory_is_never_stale_or_wiped(Fixture { device, .. }: Fixture) {
    device.set_bus_master(true).unwrap();
    let source = device.alloc_dma(DmaRequest::new(PATTERN_SIZE, ToCard)).unwrap();
    source.write(0, &pattern()).unwrap();
    edu_copy(&*device, source.bus_address(), EDU_MEMORY, PATTERN_SIZE);
    // QEMU's edu takes 100 ms for each write.
    let tally = race(&*device, &mut Edu(&*device), 1, 12);
    assert_eq!((tally.errors, tally.stale_reads), (0, 0));
}

/// A bus address and the bytes for it.
type PlannedWrite = Mutex<Option<(u64, Vec<u8>)>>;

/// A simulated card, whose write lands before a random one of the next transfers.
struct Simulated {
    meddler: Meddler,
    write: Arc<PlannedWrite>,
    pattern: Vec<u8>,
}

fn land(write: &PlannedWrite, dock: &Simulator) {
    if let Some((address, data)) = write.lock().unwrap().take() {
        assert!(dock.card_write(address, &data));
    }
}

impl Card for Simulated {
    fn start(&mut self, address: u64, source: usize, random: &mut fastrand::Rng) {
        *self.write.lock().unwrap() = Some((address, self.pattern[source..][..CELL].to_vec()));
        let (write, mut random) = (self.write.clone(), random.fork());
        self.meddler.before_each_transfer(move |dock| {
            if random.u8(..3) == 0 {
                land(&write, dock);
            }
        });
    }

    fn finish(&mut self) {
        land(&self.write, &self.meddler.dock);
    }

    fn dock(&self) -> Option<&Simulator> {
        Some(&self.meddler.dock)
    }
}

fn race_behind_a_bridge(keys: &str, seed: u64, dialect: Option<Dialect>) -> Tally {
    let meddler = Meddler::new(&format!("pm174x,{keys},seed={seed}"));
    let (device, _server) = match dialect.map(|dialect| serve(meddler.device(), dialect)) {
        Some((client, server)) => (client, Some(server)),
        None => (meddler.device(), None),
    };
    let mut card = Simulated { meddler, write: Arc::default(), pattern: pattern() };
    let tally = race(&*device, &mut card, seed, 400);
    let mut rules = card.meddler.dock.violations().into_iter().map(|violation| violation.rule);
    assert_eq!(rules.find(|rule| !["stale-read", "wiped-write"].contains(rule)), None);
    tally
}

#[test]
fn behind_a_bridge_nothing_is_stale_or_wiped_in_silence() {
    let docks = ["fw=field", "fw=field,hazards=on,speed=high", "fw=usbpci"];
    for (seed, keys) in (1..).zip(docks) {
        let tally = race_behind_a_bridge(keys, seed, None);
        assert!(tally.stale_reads > 0 && tally.wiped_cells > 0, "{keys}: {tally:?}");
    }
}

#[test]
fn behind_a_served_bridge_nothing_is_stale_or_wiped_in_silence() {
    for (seed, dialect) in (4..).zip([Dialect::Handles, Dialect::Addresses]) {
        let tally = race_behind_a_bridge("fw=field", seed, Some(dialect));
        assert!(tally.errors > 0 && tally.wiped_cells > 0, "{dialect}: {tally:?}");
    }
}
