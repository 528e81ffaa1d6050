//! `usbpci soak`

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use usbpci::health::{self, ErrorCounts, SoakLength, SoakOptions, SoakReport};

use crate::context::{Context, number, seconds};
use crate::ctrl_c;

/// Run mixed operations for long, check their data, and count errors and recoveries
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci soak --duration 1h                  writes nothing to the card
  usbpci soak --duration 1h --scratch-bar 0 --scratch-offset 64MiB
  usbpci -d sim:rx7900xtx,errors=0.001 soak --operations 100000

Ctrl-C ends the run and prints the counts. The exit status is 1 if any data was wrong.")]
pub struct Args {
    /// How many operations to run [default: 10000]
    #[arg(long, value_name = "N", value_parser = number::<u64>, conflicts_with = "duration")]
    operations: Option<u64>,
    /// How long to run, such as 30s, 10m or 2h
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    duration: Option<Duration>,
    /// A BAR of plain memory, 16 KiB of which may be overwritten
    #[arg(long, value_name = "INDEX", value_parser = number::<u8>)]
    scratch_bar: Option<u8>,
    /// Where in that BAR [default: 0]
    #[arg(long, value_name = "OFFSET", value_parser = number::<u64>, requires = "scratch_bar")]
    scratch_offset: Option<u64>,
    /// Chooses the operations and their data
    #[arg(long, value_name = "N", default_value = "0", value_parser = number::<u64>)]
    seed: u64,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let mut options = SoakOptions::default();
    let length =
        args.duration.map(SoakLength::Time).or(args.operations.map(SoakLength::Operations));
    options.length = length.unwrap_or(options.length);
    options.scratch = args.scratch_bar.map(|bar| (bar, args.scratch_offset.unwrap_or(0)));
    options.seed = args.seed;

    let bridge = context.bridge()?;
    ctrl_c::catch()?;
    let report = health::soak(context.target()?, &bridge, &options, |_| ctrl_c::control_flow())?;
    let mut json = json!(report);
    json["warning"] = json!(report.errors.warning());
    context.print(&json, describe(&report))?;
    report.failure.map_or(Ok(()), Err)?;
    let (corruptions, repeats) = (report.corruptions, report.repeated_side_effects.unwrap_or(0));
    ensure!(
        corruptions + repeats == 0,
        "{corruptions} corruptions and {repeats} repeated side effects; \
         run `usbpci selftest`, and check that the scratch BAR is plain memory"
    );
    Ok(())
}

fn describe(report: &SoakReport) -> String {
    let SoakReport { operations, failed_operations, corruptions, errors, .. } = report;
    let ErrorCounts { usb_errors, transfers, .. } = errors;
    let label = if report.modelled { " (modelled)" } else { "" };
    let mut lines = vec![
        format!("Operations   {operations}, of which {failed_operations} reported a failure"),
        format!("Time         {:.1} s{label}", report.seconds),
        format!(
            "USB errors   {usb_errors} in {transfers} transfers, {:.0} an hour{label}",
            report.errors_per_hour
        ),
        format!("Recoveries   {}", errors.recoveries),
    ];
    lines.extend(errors.steps.iter().map(|(step, count)| format!("  {count} {step}")));
    lines.push(format!("Corruptions  {corruptions}"));
    lines.extend(report.repeated_side_effects.map(|n| format!("Repeated side effects  {n}")));
    lines.extend(errors.warning().map(|warning| format!("\n{warning}")));
    lines.join("\n")
}
