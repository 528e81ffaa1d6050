//! What the checks work with: the bridge, the card, and what the user allows.

use std::cell::Cell;
use std::fmt;
use std::sync::mpsc::{self, Sender};

use anyhow::{Context, Result, bail};

use super::splitter::{Split, Splitter};
use crate::asm24::{Bank, Bridge, LinkState};
use crate::health::survey::Survey;
use crate::pci::Layout;
use crate::remedy::Setting;
use crate::{PciDevice, Target};

/// Something that a check may do only if it is allowed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// Write to the card's memory, and put back what was there.
    Write,
    /// Reset the card, which loses its state, and take over one that another driver set up.
    Reset,
    /// Read the first blocks of an NVMe drive, which then are in the capture.
    ReadDisk,
}

/// Why a check did not run.
#[derive(Debug)]
pub struct Skipped(String);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

pub fn skip<T>(reason: impl Into<String>) -> Result<T> {
    Err(Skipped(reason.into()).into())
}

pub struct Rig {
    pub bridge: Bridge,
    /// For further connections, which are not captured.
    pub target: Target,
    pub scratch_bar: Option<u8>,
    /// Orders for the transport beneath `bridge`.
    pub splits: Sender<Split>,
    allowed: Vec<Permission>,
    bring_up_failed: Cell<bool>,
    patterns: Cell<u64>,
}

impl Rig {
    pub fn open(
        target: &Target,
        allowed: Vec<Permission>,
        scratch_bar: Option<u8>,
    ) -> crate::Result<Self> {
        let mut target = target.clone();
        target.options.interrupts = true;
        let (splits, orders) = mpsc::channel();
        let transport = Splitter::new(target.transport()?, orders);
        let bridge = Bridge::open(Box::new(transport), target.options.clone())?;
        target.capture = None;
        let (bring_up_failed, patterns) = Default::default();
        Ok(Self { bridge, target, scratch_bar, splits, allowed, bring_up_failed, patterns })
    }

    /// Skips the check unless the user has given `permission` for what it `does`.
    pub fn require(&self, permission: Permission, does: &str) -> Result<()> {
        if self.allowed.contains(&permission) {
            return Ok(());
        }
        let setting = match permission {
            Permission::Write => Setting::AllowWrite,
            Permission::Reset => Setting::AllowReset,
            Permission::ReadDisk => Setting::AllowReadDisk,
        };
        skip(format!("{does}; needs {setting}"))
    }

    /// Skips the check if the link is down.
    pub fn require_link(&self) -> Result<()> {
        match self.bridge.link()?.state {
            LinkState::Up => Ok(()),
            _ => skip("the link is down"),
        }
    }

    /// Skips the check if another driver has left the card running: it may still use the SRAM,
    /// and bringing it up would move its BARs.
    pub fn require_no_other_driver(&self) -> Result<()> {
        let is_foreign = self.bridge.link()?.state == LinkState::Up
            && self.bridge.running_layout()?.is_none()
            && Survey::take(&self.bridge)?.is_running();
        match is_foreign {
            true => self.require(Permission::Reset, "another driver has set the card up"),
            false => Ok(()),
        }
    }

    /// The bus, brought up if need be.
    pub fn layout(&self) -> Result<Layout> {
        if self.bring_up_failed.get() {
            return skip("the card did not come up");
        }
        self.require_link()?;
        self.require_no_other_driver()?;
        Ok(self.bridge.up().inspect_err(|_| self.bring_up_failed.set(true))?)
    }

    /// The function that the target names, or the card's main one.
    pub fn card(&self) -> Result<Box<dyn PciDevice>> {
        self.layout()?;
        Ok(self.bridge.device(self.target.function)?)
    }

    /// Bytes that differ from call to call, so that stale data cannot pass, but not between runs.
    pub fn pattern(&self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(self.patterns.replace(self.patterns.get() + 1)).fill(&mut bytes);
        bytes
    }

    pub fn xdata(&self, address: u16, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.bridge.read_xdata(Bank::Main, address, &mut bytes)?;
        Ok(bytes)
    }

    /// Runs `check` with a fresh pattern in the chip's memory, which it is given.
    pub fn with_xdata_pattern<T>(
        &self,
        address: u16,
        len: usize,
        check: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        self.require_no_other_driver()?;
        let (old, pattern) = (self.xdata(address, len)?, self.pattern(len));
        let write = |bytes| Ok(self.bridge.write_xdata(Bank::Main, address, bytes)?);
        restoring(write(&pattern).and_then(|()| check(&pattern)), || write(&old))
    }
}

/// Runs `restore` whatever the `outcome`, and reports the first failure.
pub fn restoring<T>(outcome: Result<T>, restore: impl FnOnce() -> Result<()>) -> Result<T> {
    match (outcome, restore()) {
        (Err(error), Err(_)) => Err(error.context("the old contents could not be put back")),
        (outcome, restored) => restored.context("putting the old contents back").and(outcome),
    }
}

/// Fails with the place and extent of any difference.
pub fn compare(what: impl fmt::Display, seen: &[u8], expected: &[u8]) -> Result<()> {
    let mut wrong = seen.iter().zip(expected).enumerate().filter(|(_, (a, b))| a != b);
    let Some((offset, (seen, expected))) = wrong.next() else { return Ok(()) };
    let count = 1 + wrong.count();
    bail!(
        "{what}: {count} wrong bytes, first {seen:#04x} for {expected:#04x} at offset {offset:#x}"
    )
}
