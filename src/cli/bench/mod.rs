//! `usbpci bench`

#[cfg(feature = "sim")]
mod baseline;
mod copies;
mod direct;
mod report;
#[cfg(feature = "sim")]
mod twin;

use anyhow::{Result, bail};
use report::Report;
use usbpci::dma::SimulatedEngine;
use usbpci::{Caching, ErrorKind, PciDevice, PciDeviceExt, Region};

use crate::context::{Context, UsageError, number};

const DISPLAY_CLASS: u32 = 0x03;
const SIZES: std::ops::RangeInclusive<usize> = 4 << 10..=1 << 30;

/// Measure register latency, and direct and DMA throughput
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci -d sim:rx7900xtx bench
  usbpci bench --scratch-bar 0 --scratch-offset 16MiB

A real card is written only where --scratch-bar or --scratch-lba say, and only with what was just
read there. DMA needs a copy engine that this tool can drive: a simulated GPU's, or an NVMe drive.")]
pub struct Args {
    /// How much each DMA test moves, from 4KiB to 1GiB
    #[arg(long, default_value = "64MiB", value_parser = number::<usize>)]
    size: usize,
    /// A BAR that is plain memory, of which 256 KiB are read and written
    #[arg(long, value_name = "INDEX", value_parser = number::<u8>)]
    scratch_bar: Option<u8>,
    /// Where they start in that BAR
    #[arg(long, value_name = "OFFSET", requires = "scratch_bar", value_parser = number::<u64>)]
    scratch_offset: Option<u64>,
    /// The block of an NVMe drive from which --size bytes are read and written
    #[arg(long, value_name = "BLOCK", value_parser = number::<u64>)]
    scratch_lba: Option<u64>,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    if !SIZES.contains(&args.size) {
        bail!(UsageError("--size must lie between 4KiB and 1GiB".into()));
    }
    let device = &*context.device()?;
    let is_drive = device.identity().class == usbpci::nvme::CLASS;
    if args.scratch_lba.is_some() && !is_drive {
        bail!(UsageError("--scratch-lba needs an NVMe drive; use --scratch-bar".into()));
    }
    let mut report = Report::new(device.clock());
    let scratch = scratch(context, device, &args)?;
    direct::measure(&mut report, device, scratch.as_ref())?;
    match SimulatedEngine::open(device) {
        Ok(Some(engine)) => {
            let len = copies::with_engine(&mut report, device, engine, args.size)?;
            #[cfg(feature = "sim")]
            if context.target()?.simulator().is_some() {
                twin::measure(&mut report, context, len)?;
            }
            #[cfg(not(feature = "sim"))]
            let _ = len;
        }
        Ok(None) if is_drive => {
            copies::with_drive(&mut report, device, args.size, args.scratch_lba)?
        }
        Ok(None) => report.skip(copies::NAMES, "only this card's own driver can start its DMA"),
        Err(error) if error.kind() == ErrorKind::Unsupported => report.skip(copies::NAMES, error),
        Err(error) => return Err(error.into()),
    }
    report.print(context)
}

/// The BAR that the user names, or else a simulated GPU's video memory, as two mappings:
/// uncached and write-combining.
fn scratch(context: &Context, device: &dyn PciDevice, args: &Args) -> Result<Option<[Region; 2]>> {
    let is_simulated_gpu =
        context.target()?.is_simulated() && device.identity().class >> 16 == DISPLAY_CLASS;
    let bar = match args.scratch_bar {
        Some(index) => device.memory_bar(index)?,
        None => match device.bars()?.into_iter().max_by_key(|bar| bar.size) {
            Some(bar) if is_simulated_gpu && bar.kind.is_prefetchable() => bar,
            _ => return Ok(None),
        },
    };
    let offset = args.scratch_offset.unwrap_or(0);
    let len = bar.size.saturating_sub(offset).clamp(4, direct::MOST);
    let map = |caching| device.map_bar(bar.index, caching)?.slice(offset, len);
    let combining =
        if bar.kind.is_prefetchable() { Caching::WriteCombining } else { Caching::Uncached };
    Ok(Some([map(Caching::Uncached)?, map(combining)?]))
}
