//! The chip's state, and the methods that need none of its blocks.

use super::blocks::{Attachment, Engine, Leftovers, Link, Monitor, RawEndpoints, Restart, Stage};
use super::events::{Agenda, Event};
use super::memory::Memory;
use super::probe::Probe;
use super::regs::SRAM_WINDOW;
use super::sram_map::SRAM_SIZE;
use crate::sim::fabric::Fabric;
use crate::sim::flash::Nor;
use crate::sim::hazards::Hazards;
use crate::sim::port::Port;
use crate::sim::spec::{Dock, Readings};
use crate::sim::tlp::{Answer, Nanos};
use crate::sim::violations::Violations;

pub(crate) struct Chip {
    pub port: Port,
    pub fabric: Fabric,
    pub flash: Nor,
    pub hazards: Hazards,
    pub violations: Violations,
    pub tlps_sent: u64,
    pub lost_starts: u64,
    pub probe: Probe,
    /// Set by a write to the restart register, and taken by whoever runs the firmware.
    pub restart_requested: bool,
    /// Whether the TLP engine has stopped working.
    pub is_wedged: bool,
    pub(super) strict: bool,
    pub(super) dock: Dock,
    pub(super) now: Nanos,
    pub(super) agenda: Agenda,
    pub(super) events_seen: u64,
    pub(super) memory: Memory,
    pub(super) usb: Attachment,
    /// `Some` from a CPU restart until firmware has started USB warm.
    pub(super) leftovers: Option<Leftovers>,
    pub(super) restart: Option<Restart>,
    /// When firmware last took the slot's power away.
    pub(super) slot_switched_off: Option<Nanos>,
    pub(super) control: Stage,
    pub(super) bulk: RawEndpoints,
    pub(super) answer: Option<Answer>,
    /// Until then another posted write would be faster than any that has been tried.
    pub(super) posting_until: Nanos,
    pub(super) sram: Engine,
    pub(super) link: Link,
    pub(super) monitor: Monitor,
    pub(super) spi_faults: fastrand::Rng,
    /// Until then a store to the SPI buffer races with a read that starts.
    pub(super) buffer_settles: Nanos,
    /// Decides what RAM holds at power-on.
    pub(super) ram_noise: fastrand::Rng,
    pub(super) uart_line: Vec<u8>,
}

impl Chip {
    pub fn readings(&self) -> Readings {
        self.dock.readings
    }

    /// The chip's time. It may be a little ahead of the host's.
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Until then no register changes by itself, unless the host submits a transfer.
    /// `NEVER` if nothing is under way.
    pub fn next_event(&self) -> Nanos {
        self.agenda.next
    }

    /// A count that changes whenever the chip has done something by itself.
    pub fn events_seen(&self) -> u64 {
        self.events_seen
    }

    /// Tells the card, which may be polling, that these bytes of bank 0 or the SRAM have changed.
    pub(super) fn show_card(&mut self, start: usize, len: usize) {
        if let Some(address) = self.memory.pcie_address(start) {
            self.fabric.host_wrote(address, &self.memory.bank0[start..start + len]);
            self.agenda.set(Event::Fabric, self.now);
        }
    }

    /// Records a use that is unproven or disputed, but that other hosts make on real docks.
    pub fn record_tolerated(&self, rule: &'static str, detail: impl std::fmt::Display) {
        if self.strict {
            self.violations.record(rule, detail);
        }
    }

    /// `len` bytes of a buffer, or of registers that only hold a value.
    pub fn bytes(&self, address: u16, len: usize) -> &[u8] {
        self.memory.load(address, len)
    }

    pub fn array<const N: usize>(&self, address: u16) -> [u8; N] {
        self.memory.array(address)
    }

    /// Fills a buffer that no card reaches, or registers that only hold a value, in one copy.
    pub fn store(&mut self, address: u16, bytes: &[u8]) {
        self.memory.store(address, bytes);
    }

    /// All 512 KiB of the SRAM.
    pub fn sram(&self) -> &[u8] {
        self.memory.load(SRAM_WINDOW, SRAM_SIZE)
    }

    /// Fills part of the SRAM.
    pub fn store_sram(&mut self, offset: usize, bytes: &[u8]) {
        self.memory.land(offset, bytes);
        self.show_card(usize::from(SRAM_WINDOW) + offset, bytes.len());
    }
}
