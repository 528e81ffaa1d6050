//! Tests of the fabric through bare TLPs, with no driver or chip model involved.

mod cards;
mod config;
mod dma;
#[cfg(unix)]
mod peer;
#[cfg(unix)]
mod qemu;
mod routing;

use std::collections::BTreeMap;

use super::Fabric;
use crate::Result;
use crate::sim::tlp::{Answer, Nanos, Tlp, Upstream};
use crate::sim::violations::Violations;

const MS: Nanos = 1_000_000;
const UNSUPPORTED: Answer = Answer::Completion { status: 1, byte_count: 4, data: None };
const RETRY: Answer = Answer::Completion { status: 2, byte_count: 4, data: None };
const LOW: u64 = 0x1000_0000;
const HIGH: u64 = 0x8_0000_0000;
const SRAM: u64 = 0x20_0000;

/// The configuration address of a function.
const fn at(bus: u64, device: u64, function: u64) -> u64 {
    bus << 24 | device << 19 | function << 16
}

const SLOT: u64 = at(2, 0, 0);
const AMD_GPU: u64 = at(4, 0, 0);

struct Chip {
    memory: Vec<u8>,
    /// The time and address of each write by the card.
    writes: Vec<(Nanos, u64)>,
}

impl Upstream for Chip {
    fn read(&mut self, _: Nanos, address: u64, data: &mut [u8]) {
        data.copy_from_slice(&self.memory[address as usize..][..data.len()]);
    }

    fn write(&mut self, at: Nanos, address: u64, data: &[u8]) {
        self.memory[address as usize..][..data.len()].copy_from_slice(data);
        self.writes.push((at, address));
    }
}

struct Host {
    fabric: Fabric,
    chip: Chip,
    violations: Violations,
    violations_seen: usize,
    now: Nanos,
}

impl Host {
    fn open(card: &str, keys: &[(&str, &str)]) -> Result<Self> {
        let mut keys: BTreeMap<_, _> =
            keys.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        let violations = Violations::default();
        let mut fabric = Fabric::new(card, &mut keys, violations.clone())?;
        assert!(keys.is_empty(), "{keys:?}");
        fabric.set_link(true);
        let chip = Chip { memory: vec![0; 0x83_0000], writes: Vec::new() };
        Ok(Self { fabric, chip, violations, violations_seen: 0, now: 0 })
    }

    fn new(card: &str) -> Self {
        Self::open(card, &[]).unwrap()
    }

    fn from_text(text: &str) -> Result<Self> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("my card.TOML");
        std::fs::write(&path, text).unwrap();
        Self::open(path.to_str().unwrap(), &[])
    }

    /// An RX 7900 XTX with BAR 0 at `HIGH`, BAR 2 after it and BAR 5 at `LOW`.
    fn with_gpu() -> Self {
        let mut host = Self::new("rx7900xtx");
        host.open_bridges(4);
        host.set(SLOT + 4, 0);
        host.set(SLOT + 0x10, 0x0f00_0000);
        host.set(SLOT + 4, 6);
        host.place(AMD_GPU + 0x10, HIGH);
        host.place(AMD_GPU + 0x18, HIGH + (1 << 28));
        host.set(AMD_GPU + 0x24, LOW as u32);
        host.set(AMD_GPU + 4, 6);
        host
    }

    /// Sets up a chain of bridges as tinygrad does: primary bus 0 and every window wide open.
    fn open_bridges(&mut self, count: u32) {
        for bus in 0..count {
            self.open_bridge(at(bus.into(), 0, 0), bus + 1, count);
        }
    }

    fn open_bridge(&mut self, bridge: u64, secondary: u32, subordinate: u32) {
        self.set(bridge + 0x18, subordinate << 16 | secondary << 8);
        self.set(bridge + 0x20, 0xffff_1000);
        self.set(bridge + 0x24, 0xffff_0000);
        self.set(bridge + 0x28, 8);
        self.set(bridge + 0x2c, !0);
        self.set(bridge + 4, 7);
    }

    fn place(&mut self, bar: u64, address: u64) {
        self.set(bar, address as u32);
        self.set(bar + 4, (address >> 32) as u32);
    }

    fn send(&mut self, format_type: u8, byte_enables: u8, address: u64, data: u32) -> Answer {
        let tlp = Tlp { format_type, byte_enables, address, data };
        self.fabric.send(self.now, tlp, &mut self.chip)
    }

    fn probe(&mut self, register: u64) -> Answer {
        self.send(0x04 | u8::from(register >> 24 != 0), 0xf, register, 0)
    }

    #[track_caller]
    fn get(&mut self, register: u64) -> u32 {
        data(self.probe(register))
    }

    #[track_caller]
    fn set(&mut self, register: u64, value: u32) {
        let answer = self.send(0x44 | u8::from(register >> 24 != 0), 0xf, register, value);
        assert_eq!(answer, Answer::Completion { status: 0, byte_count: 4, data: None });
    }

    fn try_read(&mut self, address: u64) -> Answer {
        self.send(if address >> 32 == 0 { 0x00 } else { 0x20 }, 0xf, address, 0)
    }

    #[track_caller]
    fn read(&mut self, address: u64) -> u32 {
        data(self.try_read(address))
    }

    fn write(&mut self, address: u64, value: u32) {
        let format_type = if address >> 32 == 0 { 0x40 } else { 0x60 };
        assert_eq!(self.send(format_type, 0xf, address, value), Answer::Posted);
    }

    fn reset_bus(&mut self, bridge: u64) {
        self.set(bridge + 0x3c, 1 << 22);
        self.now += 2 * MS;
        self.set(bridge + 0x3c, 0);
        self.now += 120 * MS;
    }

    /// The offset of a capability in the standard list.
    fn capability(&mut self, function: u64, id: u32) -> u64 {
        let mut offset = u64::from(self.get(function + 0x34));
        while self.get(function + offset) & 0xff != id {
            offset = u64::from(self.get(function + offset) >> 8 & 0xff);
            assert_ne!(offset, 0);
        }
        offset
    }

    /// Checks the rules broken since the last call.
    #[track_caller]
    fn broke(&mut self, rules: &[&str]) {
        let new = self.violations.first().split_off(self.violations_seen);
        self.violations_seen += new.len();
        assert_eq!(
            new.iter().map(|violation| violation.rule).collect::<Vec<_>>(),
            rules,
            "{new:?}"
        );
    }
}

#[track_caller]
fn data(answer: Answer) -> u32 {
    match answer {
        Answer::Completion { status: 0, data: Some(data), .. } => data,
        other => panic!("no data: {other:?}"),
    }
}
