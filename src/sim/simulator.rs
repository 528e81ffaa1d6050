//! The public handle on a simulated dock.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::cable::Cable;
use super::chip::{Chip, RegisterWrite};
use super::debug_port::Ftdi;
use super::fabric::{CardAccess, Fabric};
use super::flash::Nor;
use super::mishap::Mishap;
use super::shared::Shared;
use super::spec::{self, Spec};
use super::timing;
use super::violations::{Violation, Violations};
use super::world::World;
use crate::usb::Transport;
use crate::{Clock, Result};

/// What has happened since a [`Simulator`] was created. Enumeration by the simulated operating
/// system and standard operations take time, but are not counted as transfers or waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Control and bulk transfers submitted.
    pub transfers: u64,
    /// Times that a caller blocked on a transfer.
    pub waits: u64,
    /// The modelled time, which includes the dock's boot.
    pub modelled: Duration,
    /// Forbidden or unknown uses of the hardware.
    pub violations: u64,
    /// Configuration writes sent.
    pub config_writes: u64,
    /// TLPs sent, of any kind.
    pub tlps: u64,
    /// Erases and programs of the SPI flash, as `cut=N` counts them.
    pub flash_changes: u64,
    /// Clocks that a firmware image has spent working or waiting for a completion, and not in
    /// other idle loops. A model of a firmware spends none.
    pub cpu_clocks: u64,
    /// Mishaps that have struck, drawn or injected.
    pub mishaps: u64,
    /// Uploads that have lost their first sectors.
    pub lost_starts: u64,
}

/// A simulated dock with a card in its slot. Clones are handles on the same dock.
///
/// ```
/// let dock = usbpci::sim::Simulator::new("rx7900xtx,speed=high")?;
/// assert!(dock.connect().info().product.starts_with("custom"));
/// assert_eq!(dock.violations(), []);
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone)]
pub struct Simulator(Arc<Shared>);

impl Simulator {
    /// Builds and boots the dock that `spec` describes: `CARD[,KEY=VALUE...]`, as it follows
    /// `sim:` in a selector.
    pub fn new(spec: &str) -> Result<Self> {
        let (spec, keys) = Spec::parse(spec)?;
        Self::build(spec, keys)
    }

    /// A second dock with this one's card, links and hazards, the field firmware and `strict=off`.
    pub(crate) fn twin(&self) -> Result<Self> {
        let first = self.0.world().spec.clone();
        let (mut spec, keys) = Spec::parse("twin,strict=off")?;
        let spec::Dock { speed, lanes, generation, .. } = first.dock;
        spec.dock = spec::Dock { speed, lanes, generation, ..spec.dock };
        Self::build(
            Spec { card: first.card, hazards: first.hazards, seed: first.seed, ..spec },
            keys,
        )
    }

    fn build(spec: Spec, mut keys: spec::Keys) -> Result<Self> {
        let violations = Violations::default();
        let fabric = Fabric::new(&spec.card, &mut keys, violations.clone())?;
        spec::refuse_unknown(&keys)?;
        let flash = Nor::new(&spec, violations.clone())?;
        let chip = Chip::new(&spec, fabric, flash, violations);
        let mut world = World::new(spec, chip);
        world.await_device();
        Ok(Self(Arc::new(Shared::new(world))))
    }

    /// Opens the bridge, as a program does. The dock's state outlives the connection.
    ///
    /// A dock that is restarting gets the modelled time that it needs. If it is unplugged or
    /// never enumerates, everything on the connection fails as disconnected.
    pub fn connect(&self) -> Box<dyn Transport> {
        Box::new(Cable::open(self.0.clone()))
    }

    /// `None` while the bridge is off the bus or fails to enumerate, and otherwise a number that
    /// is new each time it has come back.
    pub fn attachment(&self) -> Option<u64> {
        let mut world = self.0.world();
        world.device()?;
        Some(world.chip.usb_session())
    }

    /// The dock's modelled clock. Sleeping on it lets the dock run.
    pub fn clock(&self) -> Clock {
        Clock::modelled(self.0.clone())
    }

    /// Lets the dock run until its clock reads at least `time`, never waiting in real time.
    /// This is how a server keeps the dock in step with the wall clock.
    pub fn advance_to(&self, time: Duration) {
        let mut world = self.0.world();
        let step = time.saturating_sub(Duration::from_nanos(world.now));
        let deadline = world.now + timing::nanos(step);
        world.chip.run_fabric();
        world.sleep_until(deadline);
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        let world = self.0.world();
        Stats {
            transfers: world.os.transfers,
            waits: world.os.waits,
            modelled: Duration::from_nanos(world.now),
            violations: world.chip.violations.count(),
            config_writes: world.chip.fabric.config_writes(),
            tlps: world.chip.tlps_sent,
            flash_changes: world.chip.flash.changes,
            cpu_clocks: world.chip.probe.clocks,
            mishaps: world.mishaps.count,
            lost_starts: world.chip.lost_starts,
        }
    }

    /// The first hundred violations, oldest first.
    pub fn violations(&self) -> Vec<Violation> {
        let mut world = self.0.world();
        world.chip.fabric.find_stray_dma();
        world.chip.violations.first()
    }

    /// Pulls the USB cable. Open connections fail from now on; the dock keeps its own power.
    pub fn unplug(&self) {
        self.0.world().chip.set_plugged(false);
    }

    /// Puts the USB cable back, and lets the bridge enumerate.
    pub fn replug(&self) {
        let mut world = self.0.world();
        world.mishaps.host_is_dead = false;
        world.chip.set_plugged(true);
        world.await_device();
    }

    /// Removes all power from the dock, applies it again and lets it boot.
    pub fn power_cycle(&self) {
        let mut world = self.0.world();
        world.power_cycle();
        world.await_device();
    }

    /// Causes `mishap` now, or in the next transfer if it is one that strikes a transfer.
    pub fn inject(&self, mishap: Mishap) {
        self.0.world().suffer(mishap);
    }

    /// Causes `mishap` once so many more transfers and standard requests have started, as the
    /// next one starts.
    pub fn inject_after(&self, transfers: u64, mishap: Mishap) {
        self.0.world().mishaps.plan(transfers, mishap);
    }

    /// Changes the share of transfers that fail, which `errors=RATE` sets at first.
    pub fn set_error_rate(&self, rate: f64) {
        self.0.world().mishaps.error_rate = rate;
    }

    /// Starts or stops a log of what a firmware image writes to registers. To log a boot, start
    /// it and then call [`power_cycle`](Self::power_cycle).
    pub fn log_register_writes(&self, on: bool) {
        self.0.world().chip.probe.log = on.then(Vec::new);
    }

    /// Empties that log, which holds the first million writes since it was last emptied.
    pub fn take_register_writes(&self) -> Vec<RegisterWrite> {
        self.0.world().chip.probe.log.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Opens the FT230X on the dock's debug connector, which works whatever the bridge does.
    pub fn debug_port(&self) -> Box<dyn Transport> {
        Box::new(Ftdi::new(self.0.clone()))
    }

    /// A copy of the SPI flash, taken without any traffic.
    pub fn flash(&self) -> Vec<u8> {
        self.0.world().chip.flash.cells().to_vec()
    }

    /// The stored bits of the SPI flash's status register; bits 4:2 are its block protection.
    pub fn flash_status(&self) -> u8 {
        self.0.world().chip.flash.status()
    }

    /// A copy of the bridge's 512 KiB of SRAM, taken without any traffic.
    pub fn sram(&self) -> Vec<u8> {
        let mut world = self.0.world();
        world.chip.run_fabric();
        world.chip.sram().to_vec()
    }

    /// Reads the card's BAR memory by bus address, unseen by the card and without any traffic.
    pub fn peek(&self, address: u64, data: &mut [u8]) -> Result<()> {
        self.0.world().chip.fabric.peek(address, data)
    }

    /// Writes the card's BAR memory by bus address, unseen by the card and without any traffic.
    pub fn poke(&self, address: u64, data: &[u8]) -> Result<()> {
        self.0.world().chip.fabric.poke(address, data)
    }

    /// Starts an empty log of the memory requests that reach the card, or ends it.
    pub fn log_accesses(&self, on: bool) {
        self.0.world().chip.fabric.log_accesses(on);
    }

    /// Empties the log of memory requests and returns it, oldest first.
    pub fn take_accesses(&self) -> Vec<CardAccess> {
        self.0.world().chip.fabric.take_accesses()
    }

    /// Makes the card's first endpoint read by DMA. Returns whether the bridges passed it on.
    pub fn card_read(&self, address: u64, data: &mut [u8]) -> bool {
        self.0.world().chip.as_card(|fabric, now, up| fabric.card_read(now, address, data, up))
    }

    /// Makes the card's first endpoint write by DMA. Returns whether the bridges passed it on.
    pub fn card_write(&self, address: u64, data: &[u8]) -> bool {
        self.0.world().chip.as_card(|fabric, now, up| fabric.card_write(now, address, data, up))
    }

    /// Makes a built-in card's first endpoint raise an MSI or MSI-X vector. Returns whether it
    /// has that vector enabled. A masked vector sends its message once it is unmasked.
    pub fn card_interrupt(&self, vector: u16) -> bool {
        self.0.world().chip.as_card(|fabric, now, up| fabric.card_interrupt(now, vector, up))
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Simulator({})", self.0.world().spec.card)
    }
}
