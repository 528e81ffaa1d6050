//! Enumeration, resizing and resets on a bus whose every reply is the fuzzer's.
//!
//! That bus is private to the library, so its PCI modules are compiled in here.

#![no_main]
#![allow(dead_code, unused_imports, reason = "the library uses the rest of its modules")]

#[path = "../../src/clock/mod.rs"]
mod clock;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/pci/mod.rs"]
mod pci;
#[path = "../../src/text.rs"]
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arbitrary::Unstructured;
use clock::Clock;
use error::{Error, ErrorKind, Layer, Result};
use pci::{Address, ConfigBus, ConfigReply, Layout, Policy};
use usbpci::{TimeSource, remedy};
use usbpci_fuzz::ModelledTime;

const POLICY: Policy = Policy {
    mem32: 0x1000_0000..1 << 32,
    mem64: 0x8_0000_0000..1 << 40,
    grow_bars: true,
    retry_timeout: Duration::from_micros(20),
};

impl clock::TimeSource for ModelledTime {
    fn now(&self) -> Duration {
        TimeSource::now(self)
    }

    fn sleep(&self, duration: Duration) {
        TimeSource::sleep(self, duration);
    }
}

struct Bus<'a> {
    input: Unstructured<'a>,
    /// What each register was last read as or written with, for replies that make sense.
    last: BTreeMap<(Address, u16), u32>,
    clock: Clock,
}

impl ConfigBus for Bus<'_> {
    fn read(&mut self, function: Address, offset: u16) -> Result<ConfigReply> {
        assert!(offset.is_multiple_of(4), "a read at {offset:#x}");
        let last = self.last.entry((function, offset)).or_default();
        *last = match self.input.arbitrary::<u8>().unwrap() {
            0 if offset == 0 && *last == 0 => return Ok(ConfigReply::Absent),
            ..0x40 => *last,
            // A BAR's size and kind.
            bits @ 0x40..0x80 => u32::MAX << (bits & 31) | if bits & 32 == 0 { 0 } else { 0xc },
            small @ 0x80..0xa0 => u32::from(small & 31) << 16,
            0xfe => return Ok(ConfigReply::Retry),
            0xff => return Ok(ConfigReply::Absent),
            _ => self.input.arbitrary().unwrap(),
        };
        Ok(ConfigReply::Done(*last))
    }

    fn write(&mut self, function: Address, offset: u16, data: &[u8]) -> Result<ConfigReply> {
        let last = self.last.entry((function, offset & !3)).or_default();
        let mut bytes = last.to_le_bytes();
        bytes[usize::from(offset & 3)..][..data.len()].copy_from_slice(data);
        *last = u32::from_le_bytes(bytes);
        let is_refused = self.input.peek_bytes(1) == Some(&[0xfd]);
        Ok(if is_refused { ConfigReply::Absent } else { ConfigReply::Done(0) })
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }
}

libfuzzer_sys::fuzz_target!(|replies: &[u8]| {
    let clock = Clock::modelled(Arc::new(ModelledTime::default()));
    let bus = &mut Bus { input: Unstructured::new(replies), last: BTreeMap::new(), clock };
    let Ok(layout) = pci::bring_up(bus, &POLICY) else { return };
    let stored = serde_json::to_string(&layout).unwrap();
    assert_eq!(serde_json::from_str::<Layout>(&stored).unwrap(), layout);
    let _ = pci::confirm(bus, &layout);
    if let Some(function) = layout.main_function() {
        for entry in &function.resizable {
            let size = entry.sizes().next().unwrap();
            let _ = pci::resize_bar(bus, &layout, function.address, entry.index, size, &POLICY);
        }
        let _ = pci::reset_function(bus, &layout, function.address, &POLICY);
    }
    let _ = pci::reset_bus(bus, &layout, &POLICY);
    let _ = pci::restore(bus, &layout, &POLICY);
});
