//! `usbpci bench`

use anyhow::{Result, bail};
use serde_json::json;
use usbpci::bench::{self, Report};
use usbpci::text::Size;

use crate::context::{Context, UsageError, number};
use crate::output;

/// Measure register latency, and direct and DMA throughput
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci -d sim:rx7900xtx bench
  usbpci bench --scratch-bar 0 --scratch-offset 16MiB

A real card is written only where --scratch-bar or --scratch-lba say, and only with what was just
read there. DMA needs a copy engine that this tool can drive: a simulated GPU's, or an NVMe drive.")]
pub struct Args {
    /// How much each DMA test moves, from 4KiB to 1TiB; on a drive 1GiB at most
    #[arg(long, default_value = "64MiB", value_parser = number::<u64>)]
    size: u64,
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
    if !bench::SIZES.contains(&args.size) {
        bail!(UsageError("--size must lie between 4KiB and 1TiB".into()));
    }
    let device = &*context.device()?;
    if args.scratch_lba.is_some() && device.identity().class != usbpci::nvme::CLASS {
        bail!(UsageError("--scratch-lba needs an NVMe drive; use --scratch-bar".into()));
    }
    let mut options = bench::Options::default();
    options.size = args.size;
    options.scratch_bar = args.scratch_bar;
    options.scratch_offset = args.scratch_offset.unwrap_or(0);
    options.scratch_lba = args.scratch_lba;
    let report = bench::run(context.target()?, device, &options)?;
    context.print(&json!(report), to_table(&report))?;
    for skipped in report.skipped.iter().filter(|_| !context.args.json) {
        output::note(format_args!("Left out {}: {skipped}", skipped.names.join(", ")));
    }
    if !report.modelled && context.target()?.is_simulated() {
        output::note("This dock is simulated, so these times say nothing of hardware.");
    }
    Ok(())
}

fn to_table(report: &Report) -> String {
    let rows = report.timings.iter().map(|timing| {
        let (rate, size) = (timing.mb_per_s(), Size(timing.bytes).to_string());
        let decimals = [10.0, 1.0, 0.1].into_iter().filter(|&limit| rate < limit).count() + 1;
        [timing.name.clone(), size, format!("{:.1}", timing.micros()), format!("{rate:.decimals$}")]
    });
    let time = if report.modelled { "Modelled µs" } else { "Measured µs" };
    let timings = output::table(["Test", "Size", time, "MB/s"], rows);
    if report.checks.iter().all(|check| check.lost_starts + check.wrong_bytes == 0) {
        return timings;
    }
    let rows = report.checks.iter().map(|check| {
        let [lost, resent, wrong] =
            [check.lost_starts, check.resent, check.wrong_bytes].map(|count| count.to_string());
        [check.name.into(), Size(check.bytes).to_string(), lost, resent, wrong]
    });
    let header = ["Upload", "Size", "Starts lost", "Pieces resent", "Wrong bytes"];
    format!("{timings}\n\n{}", output::table(header, rows))
}
