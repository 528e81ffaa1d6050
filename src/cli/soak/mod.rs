//! `usbpci soak`

mod ledger;
mod workload;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Map, json};
use usbpci::asm24::Bridge;
use usbpci::{Error, ErrorKind};

use self::ledger::Findings;
use self::workload::{Plan, Workload};
use crate::context::{Context, number, seconds};

const DEFAULT_OPERATIONS: u64 = 10_000;
/// A dock that fails this often in a row is not coming back.
const MOST_FAILURES_IN_A_ROW: u32 = 20;
const LINK_PAUSE: Duration = Duration::from_millis(500);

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

#[derive(Default)]
struct Tally {
    operations: u64,
    failed: u64,
    longest: Duration,
    findings: Findings,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    let bridge = context.bridge()?;
    bridge.up()?;
    let plan = Plan {
        target: context.target()?,
        bridge: &bridge,
        scratch: args.scratch_bar.map(|bar| (bar, args.scratch_offset.unwrap_or(0))),
    };
    ctrlc::set_handler(|| INTERRUPTED.store(true, Relaxed))?;
    let started = Instant::now();
    let goes_on = |done: u64| match args.duration {
        _ if INTERRUPTED.load(Relaxed) => false,
        Some(duration) => started.elapsed() < duration,
        None => done < args.operations.unwrap_or(DEFAULT_OPERATIONS),
    };
    let mut tally = Tally::default();
    let outcome = soak(&plan, args.seed, goes_on, &mut tally);
    if outcome.is_ok() || tally.operations > 0 {
        report(context, &bridge, &tally)?;
    }
    outcome?;
    let Findings { corruptions, repeats, .. } = tally.findings;
    ensure!(
        corruptions + repeats == 0,
        "{corruptions} corruptions and {repeats} repeated side effects; \
         run `usbpci selftest`, and check that the scratch BAR is plain memory"
    );
    Ok(())
}

fn soak(
    plan: &Plan,
    seed: u64,
    goes_on: impl Fn(u64) -> bool,
    tally: &mut Tally,
) -> Result<(), Error> {
    let clock = plan.bridge.clock();
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut workload, mut failures_in_a_row) = (None::<Workload>, 0);
    while goes_on(tally.operations) {
        let outcome = match &mut workload {
            None => Workload::new(plan, random.fork()).map(|new| workload = Some(new)),
            Some(workload) => {
                let start = clock.now();
                let outcome = workload.step(&mut tally.findings);
                tally.operations += 1;
                tally.failed += u64::from(outcome.is_err());
                tally.longest = tally.longest.max(clock.now() - start);
                outcome.inspect(|()| failures_in_a_row = 0)
            }
        };
        let Err(error) = outcome else { continue };
        tracing::info!("operation {}: {error}", tally.operations);
        failures_in_a_row += 1;
        match error.kind() {
            _ if failures_in_a_row == MOST_FAILURES_IN_A_ROW => return Err(error),
            ErrorKind::Disconnected | ErrorKind::InvalidInput | ErrorKind::NotFound => {
                return Err(error);
            }
            ErrorKind::Stale => workload = None,
            ErrorKind::LinkDown => {
                workload = None;
                clock.sleep(LINK_PAUSE);
            }
            _ => {}
        }
    }
    workload.map_or(Ok(()), |workload| workload.finish(&mut tally.findings))
}

fn report(context: &Context, bridge: &Bridge, tally: &Tally) -> Result<()> {
    let Tally { operations, failed, longest, findings } = tally;
    let Findings { corruptions, repeats, reported_losses } = findings;
    let (counters, recoveries) = (bridge.counters(), bridge.recoveries());
    let steps = recoveries.by_step.iter();
    let is_watched = ledger::Watch::is_possible(context.target()?);
    let json = json!({
        "operations": operations,
        "usb_errors": counters.errors,
        "recoveries": recoveries.total(),
        "corruptions": corruptions,
        "transfers": counters.transfers,
        "steps": Map::from_iter(steps.clone().map(|(step, n)| (step.to_string(), json!(n)))),
        "failed_operations": failed,
        "reported_losses": reported_losses,
        "repeated_side_effects": is_watched.then_some(repeats),
        "longest_ms": longest.as_millis() as u64,
        "modelled": bridge.clock().is_modelled(),
    });
    let mut lines = vec![
        format!("Operations   {operations}, of which {failed} reported a failure"),
        format!("USB errors   {} in {} transfers", counters.errors, counters.transfers),
        format!("Recoveries   {}", recoveries.total()),
    ];
    lines.extend(steps.map(|(step, count)| format!("  {count} {step}")));
    lines.push(format!("Corruptions  {corruptions}"));
    lines.extend(is_watched.then(|| format!("Repeated side effects  {repeats}")));
    context.print(&json, lines.join("\n"))
}
