//! `usbpci replay`

mod trace;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use trace::{Access, Space};
use usbpci::asm24::{Bank, Bridge, SRAM_SIZE};
use usbpci::{Caching, PciDevice, PciDeviceExt, Region};

use crate::context::Context;

const FILE_LIMIT: u64 = 256 << 20;

/// Run a trace of a driver's accesses and count the USB traffic
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci -d sim:rx9070 replay workloads/kernel-launch.trace

A trace has one access a line: read|write barN|config|sram|xdata OFFSET LENGTH.
It holds no data, so writes store zeros, except that config space keeps its values.
BAR 0 is mapped write-combining if it is prefetchable. Bring-up is not counted.")]
pub struct Args {
    trace: PathBuf,
    /// Do not ask before writing zeros to a real card
    #[arg(short, long)]
    yes: bool,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let accesses = load(&args.trace)?;
    let place = |access: &Access| format!("{}: line {}", args.trace.display(), access.line);
    let bridge = context.bridge()?;
    let device = bridge.device(context.args.function)?;
    let mut player = Player::new(&bridge, &*device);
    for access in &accesses {
        player.prepare(access).with_context(|| place(access))?;
    }
    let is_harmless =
        context.target()?.is_simulated() || accesses.iter().all(|access| !access.is_write);
    context.confirm("Write zeros to this card's memory and registers?", args.yes || is_harmless)?;

    let clock = bridge.clock();
    let (before, started, old_violations) = (bridge.counters(), clock.now(), context.violations());
    for access in &accesses {
        player.play(access).with_context(|| place(access))?;
    }
    device.flush()?;
    let (after, micros) = (bridge.counters(), (clock.now() - started).as_micros() as u64);

    let (transfers, waits) = (after.transfers - before.transfers, after.waits - before.waits);
    let violations = context.violations().zip(old_violations).map(|(now, old)| now - old);
    let json = json!({
        "accesses": accesses.len(),
        "transfers": transfers,
        "waits": waits,
        "modelled_us": clock.is_modelled().then_some(micros),
        "measured_us": (!clock.is_modelled()).then_some(micros),
        "violations": violations,
    });
    let text = format!(
        "{} accesses: {transfers} USB transfers, {waits} waits, {:.1} ms {}{}",
        accesses.len(),
        micros as f64 / 1e3,
        if clock.is_modelled() { "modelled" } else { "measured" },
        violations.map(|count| format!(", {count} violations")).unwrap_or_default(),
    );
    context.print(&json, text)
}

fn load(path: &Path) -> Result<Vec<Access>> {
    let name = path.display();
    let text = File::open(path)
        .and_then(|file| io::read_to_string(file.take(FILE_LIMIT + 1)))
        .with_context(|| format!("input: reading {name}"))?;
    ensure!(text.len() as u64 <= FILE_LIMIT, "input: {name} has more than 256 MiB; split it");
    Ok(trace::parse(&text).map_err(|error| error.context(name))?)
}

struct Player<'a> {
    bridge: &'a Bridge,
    device: &'a dyn PciDevice,
    regions: [Option<Region>; 6],
    /// What config space held before the trace, wherever the trace writes it.
    config: [u8; 4096],
    data: Vec<u8>,
}

impl<'a> Player<'a> {
    fn new(bridge: &'a Bridge, device: &'a dyn PciDevice) -> Self {
        Self { bridge, device, regions: Default::default(), config: [0; 4096], data: Vec::new() }
    }

    /// Checks `access` before anything is written, and sets up what it needs.
    fn prepare(&mut self, &Access { is_write, space, offset, len, .. }: &Access) -> Result<()> {
        const READABLE_SRAM: u64 = 4 << 10;
        const SLOT: u64 = 16 << 10;
        let size = match space {
            Space::Bar(index) => self.region(index)?.len(),
            Space::Config => self.config.len() as u64,
            Space::Sram if is_write && offset.is_multiple_of(SLOT) => SRAM_SIZE as u64,
            Space::Sram => READABLE_SRAM,
            Space::Xdata => 1 << 16,
        };
        ensure!(
            offset.saturating_add(len as u64) <= size,
            "input: {len} bytes at {offset:#x} are out of reach; keep offset + length within {size:#x}"
        );
        if space == Space::Config && is_write {
            self.device.read_config(offset as u16, &mut self.config[offset as usize..][..len])?;
        }
        Ok(())
    }

    fn region(&mut self, index: u8) -> usbpci::Result<Region> {
        let slot = &mut self.regions[usize::from(index)];
        if let Some(region) = slot {
            return Ok(region.clone());
        }
        let is_video_memory = index == 0 && self.device.memory_bar(0)?.kind.is_prefetchable();
        let caching = if is_video_memory { Caching::WriteCombining } else { Caching::Uncached };
        Ok(slot.insert(self.device.map_bar(index, caching)?).clone())
    }

    fn play(
        &mut self,
        &Access { is_write, space, offset, len, .. }: &Access,
    ) -> usbpci::Result<()> {
        self.data.clear();
        self.data.resize(len, 0);
        match (space, is_write) {
            (Space::Bar(index), true) => self.region(index)?.write(offset, &self.data),
            (Space::Bar(index), false) => self.region(index)?.read(offset, &mut self.data),
            (Space::Config, true) => {
                self.device.write_config(offset as u16, &self.config[offset as usize..][..len])
            }
            (Space::Config, false) => self.device.read_config(offset as u16, &mut self.data),
            (Space::Sram, true) => self.bridge.write_sram(offset as usize, &self.data),
            (Space::Sram, false) => self.bridge.read_sram(offset as usize, &mut self.data),
            (Space::Xdata, true) => self.bridge.write_xdata(Bank::Main, offset as u16, &self.data),
            (Space::Xdata, false) => {
                self.bridge.read_xdata(Bank::Main, offset as u16, &mut self.data)
            }
        }
    }
}
