//! The operations of a soak, each with the check of its data.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::ledger::{Findings, Shadow, Watch};
use crate::asm24::Bridge;
use crate::device::{Batch, Space};
use crate::dma::{Copier, CopyOptions, SimulatedEngine};
use crate::remedy::Setting;
use crate::{Caching, PciDevice, PciDeviceExt, Region, Result, Target};

/// The parts of the scratch area. The first is treated as registers, the second as memory.
const REGISTERS: Range<usize> = 0..4 << 10;
const MEMORY: Range<usize> = 4 << 10..16 << 10;
/// Where copies go in a simulated card's memory. The longest goes round the SRAM twice.
const COPIES: Range<usize> = 1 << 20..2 << 20;
/// All of the SRAM that the host can read back alone.
const SRAM_PAGE: usize = 4 << 10;
const CACHE_LINE_SIZE: u16 = 0x0c;
const POLL_TIMEOUT: Duration = Duration::from_secs(1);

/// What to soak.
pub struct Plan<'a> {
    pub target: &'a Target,
    pub bridge: &'a Bridge,
    /// The BAR and offset that the user has given up.
    pub scratch: Option<(u8, u64)>,
}

pub struct Workload<'a> {
    plan: &'a Plan<'a>,
    device: Box<dyn PciDevice>,
    scratch: Option<Scratch<'a>>,
    copier: Option<Copier<SimulatedEngine>>,
    random: Rng,
}

struct Scratch<'a> {
    bar: u8,
    offset: u64,
    uncached: Region,
    combining: Region,
    shadow: Shadow,
    watch: Watch<'a>,
}

impl<'a> Workload<'a> {
    pub fn new(plan: &'a Plan, mut random: Rng) -> Result<Self> {
        let device = plan.bridge.device(plan.target.function)?;
        let (mut place, mut copier) = (plan.scratch, None);
        // Only a card with the simulator's copy engine is known to have plain memory.
        if place.is_none()
            && plan.target.is_simulated()
            && has_dma(&*device)
            && let Some(engine) = SimulatedEngine::open(&*device)?
        {
            place = Some((engine.bar(), 0));
            copier = Some(Copier::new(&*device, engine, CopyOptions::default())?);
        }
        if place.is_none() {
            tracing::warn!("without {}, the card's BARs are left out", Setting::SoakScratchBar);
        }
        let scratch = place.map(|place| Scratch::new(plan.target, &*device, place, &mut random));
        Ok(Self { plan, scratch: scratch.transpose()?, device, copier, random })
    }

    /// Runs one operation.
    pub fn step(&mut self, findings: &mut Findings) -> Result<()> {
        let random = &mut self.random;
        let outcome = match (random.u8(..100), &mut self.scratch) {
            (0..25, Some(scratch)) => scratch.write(REGISTERS, 4, random),
            (25..45, Some(scratch)) => scratch.read(REGISTERS, 4, random, findings),
            (45..48, Some(scratch)) => scratch.write(REGISTERS, 2048, random),
            (48..50, Some(scratch)) => scratch.read(REGISTERS, 2048, random, findings),
            (50..72, Some(scratch)) => scratch.write(MEMORY, 4096, random),
            (72..84, Some(scratch)) => scratch.read(MEMORY, 4096, random, findings),
            (84..90, Some(scratch)) => scratch.batch(&*self.device, random, findings),
            (90..92, _) => self.flush(false, findings),
            (92..94, _) if self.copier.is_some() => self.write_config(findings),
            (98.., _) if self.copier.is_some() => self.copy(findings),
            (98.., _) | (..30, None) if has_dma(&*self.device) => self.upload(findings),
            _ => self.read_config(findings),
        };
        outcome.inspect_err(|_| self.settle_after_error(findings))
    }

    /// Checks all of the scratch area once more.
    pub fn finish(mut self, findings: &mut Findings) -> Result<()> {
        self.flush(false, findings)?;
        let Some(scratch) = &mut self.scratch else { return Ok(()) };
        let mut all = vec![0; MEMORY.end];
        scratch.combining.read(0, &mut all)?;
        scratch.shadow.check(0, &all, findings);
        Ok(())
    }

    fn flush(&mut self, after_error: bool, findings: &mut Findings) -> Result<()> {
        self.device.flush()?;
        self.scratch.iter_mut().for_each(|scratch| scratch.settle(after_error, findings));
        Ok(())
    }

    fn settle_after_error(&mut self, findings: &mut Findings) {
        // If even this fails, nothing more is on its way.
        if self.flush(true, findings).is_err() {
            self.scratch.iter_mut().for_each(|scratch| scratch.settle(true, findings));
        }
    }

    fn read_config(&mut self, findings: &mut Findings) -> Result<()> {
        let identity = self.device.identity();
        let expected = u32::from(identity.device) << 16 | u32::from(identity.vendor);
        let found = self.device.read_config_u32(0)?;
        findings.compare("the card's IDs", &found.to_le_bytes(), &expected.to_le_bytes());
        Ok(())
    }

    /// PCIe keeps this register writable, and gives it no effect.
    fn write_config(&mut self, findings: &mut Findings) -> Result<()> {
        let (value, mut found) = ([self.random.u8(..)], [0]);
        self.device.write_config(CACHE_LINE_SIZE, &value)?;
        self.device.read_config(CACHE_LINE_SIZE, &mut found)?;
        findings.compare("the cache line size", &found, &value);
        Ok(())
    }

    fn upload(&mut self, findings: &mut Findings) -> Result<()> {
        let (data, mut found) = (noise(SRAM_PAGE, &mut self.random), vec![0; SRAM_PAGE]);
        self.plan.bridge.write_sram(0, &data)?;
        self.plan.bridge.read_sram(0, &mut found)?;
        findings.compare("an upload to the SRAM", &found, &data);
        Ok(())
    }

    fn copy(&mut self, findings: &mut Findings) -> Result<()> {
        let Some(copier) = &mut self.copier else { return Ok(()) };
        let (at, len) = pick(COPIES, COPIES.len(), &mut self.random);
        let (data, mut found) = (noise(len, &mut self.random), vec![0; len]);
        copier.write(at as u64, &data)?;
        copier.read(at as u64, &mut found)?;
        findings.compare(format_args!("a copy of {len} bytes to {at:#x} and back"), &found, &data);
        Ok(())
    }
}

impl<'a> Scratch<'a> {
    fn new(
        target: &'a Target,
        device: &dyn PciDevice,
        (bar, offset): (u8, u64),
        random: &mut Rng,
    ) -> Result<Self> {
        let map = |caching| device.map_bar(bar, caching)?.slice(offset, MEMORY.end as u64);
        let (uncached, combining) = (map(Caching::Uncached)?, map(Caching::WriteCombining)?);
        let bytes = noise(MEMORY.end, random);
        combining.write(0, &bytes)?;
        combining.flush()?;
        let watch = Watch::new(target, bar, offset..offset + REGISTERS.end as u64);
        Ok(Self { bar, offset, uncached, combining, shadow: Shadow::new(bytes), watch })
    }

    /// The mapping through which the bytes at `at` are about to be accessed.
    fn access(&mut self, at: usize, len: usize, is_write: bool) -> &Region {
        if !REGISTERS.contains(&at) {
            return &self.combining;
        }
        self.watch.expect(at, len, is_write);
        &self.uncached
    }

    fn write(&mut self, part: Range<usize>, longest: usize, random: &mut Rng) -> Result<()> {
        let (at, len) = pick(part, longest, random);
        // Zeros are what a failed stream read is most easily taken for.
        let data = if random.u8(..8) == 0 { vec![0; len] } else { noise(len, random) };
        let outcome = if at >= MEMORY.start && random.bool() {
            let mut pieces = data.chunks(8).zip((at as u64..).step_by(8));
            pieces.try_for_each(|(piece, at)| self.combining.write(at, piece))
        } else {
            self.access(at, len, true).write(at as u64, &data)
        };
        self.shadow.wrote(at, &data, outcome.is_ok());
        outcome
    }

    fn read(
        &mut self,
        part: Range<usize>,
        longest: usize,
        random: &mut Rng,
        findings: &mut Findings,
    ) -> Result<()> {
        let (at, len) = pick(part, longest, random);
        let mut data = vec![0; len];
        self.access(at, len, false).read(at as u64, &mut data)?;
        self.shadow.check(at, &data, findings);
        self.settle(false, findings);
        Ok(())
    }

    /// Writes a register, polls it for that value and reads some more.
    fn batch(
        &mut self,
        device: &dyn PciDevice,
        random: &mut Rng,
        findings: &mut Findings,
    ) -> Result<()> {
        let (register, value) = (random.usize(REGISTERS) & !3, random.u32(..));
        let (at, len) = pick(REGISTERS, 64, random);
        let (space, mut batch) = (Space::Bar(self.bar), Batch::new());
        batch.write_u32(space, self.offset + register as u64, value);
        batch.poll(space, self.offset + register as u64, u32::MAX, value, POLL_TIMEOUT);
        let read = batch.read(space, self.offset + at as u64, len);
        for (at, len, is_write) in [(register, 4, true), (register, 4, false), (at, len, false)] {
            self.watch.expect(at, len, is_write);
        }
        let outcome = device.run(&mut batch);
        self.shadow.wrote(register, &value.to_le_bytes(), outcome.is_ok());
        outcome?;
        self.shadow.check(at, batch.bytes(read).unwrap_or_default(), findings);
        self.settle(false, findings);
        Ok(())
    }

    fn settle(&mut self, after_error: bool, findings: &mut Findings) {
        self.shadow.settle(after_error);
        self.watch.settle(after_error, findings);
    }
}

fn has_dma(device: &dyn PciDevice) -> bool {
    device.features().dma_capacity != Some(0)
}

/// An offset and a length within `part`. Every order of magnitude is as likely as the next, and
/// half of all accesses are whole dwords.
fn pick(part: Range<usize>, longest: usize, random: &mut Rng) -> (usize, usize) {
    let magnitude = random.u32(2..=longest.ilog2());
    let len = random.usize(1..=1 << magnitude);
    let (len, mask) = if random.bool() { (len.next_multiple_of(4), !3) } else { (len, !0) };
    (random.usize(part.start..=part.end - len) & mask, len)
}

fn noise(len: usize, random: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}
