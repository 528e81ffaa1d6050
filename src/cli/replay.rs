//! `usbpci replay`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use usbpci::trace::Trace;

use crate::context::Context;
use crate::output;

/// Run a script or a driver's trace of accesses, and count the USB traffic
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci -d sim:rx9070 replay workloads/kernel-launch.trace

A trace has one step a line. SPACE is bar0 to bar5, config, sram or xdata:
  write SPACE OFFSET LENGTH [VALUE]       zeros without a value; config space keeps its own
  read SPACE OFFSET LENGTH [VALUE[:MASK]] the first line that differs is named
  wait SPACE OFFSET VALUE[:MASK] [TIME]   for a dword, 1s by default
  delay TIME
A VALUE is a number, or hex= and the bytes in order. Bring-up is not counted.")]
pub struct Args {
    trace: PathBuf,
    /// Do not ask before writing to a real card
    #[arg(short, long)]
    yes: bool,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let trace = Trace::load(&args.trace)?;
    if trace.access_count() == 0 {
        output::note(format_args!("warning: {} has no accesses", args.trace.display()));
    }
    let in_file = |error: usbpci::Error| error.context(args.trace.display());
    let target = context.target()?;
    let bridge = target.is_bridge().then(|| context.bridge()).transpose()?;
    let device = match &bridge {
        Some(bridge) => bridge.device(context.args.function)?,
        None => context.device()?,
    };
    let player = trace.prepare(&*device, bridge.as_ref()).map_err(in_file)?;
    let is_harmless = target.is_simulated() || !trace.writes();
    context.confirm("Write to this card's memory and registers?", args.yes || is_harmless)?;

    let (clock, counters) = (device.clock(), || bridge.as_ref().map(|bridge| bridge.counters()));
    let (before, started, old_violations) = (counters(), clock.now(), context.violations());
    player.play().map_err(in_file)?;
    let micros = (clock.now() - started).as_micros() as u64;

    let traffic = counters().zip(before);
    let traffic = traffic.map(|(now, old)| (now.transfers - old.transfers, now.waits - old.waits));
    let violations = context.violations().zip(old_violations).map(|(now, old)| now - old);
    let json = json!({
        "accesses": trace.access_count(),
        "transfers": traffic.map(|traffic| traffic.0),
        "waits": traffic.map(|traffic| traffic.1),
        "modelled_us": clock.is_modelled().then_some(micros),
        "measured_us": (!clock.is_modelled()).then_some(micros),
        "violations": violations,
    });
    let text = format!(
        "{} accesses: {}{:.1} ms {}{}",
        trace.access_count(),
        traffic
            .map(|(all, waits)| format!("{all} USB transfers, {waits} waits, "))
            .unwrap_or_default(),
        micros as f64 / 1e3,
        if clock.is_modelled() { "modelled" } else { "measured" },
        violations.map(|count| format!(", {count} violations")).unwrap_or_default(),
    );
    context.print(&json, text)
}
