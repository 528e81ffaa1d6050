//! Mixed operations for long, with their data checked.

mod ledger;
mod workload;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use serde::Serialize;

use self::ledger::{Findings, Watch};
use self::workload::{Plan, Workload};
use super::counts::ErrorCounts;
use crate::asm24::Bridge;
use crate::{Error, ErrorKind, Result, Target};

/// A dock that fails this often in a row is not coming back.
const MOST_FAILURES_IN_A_ROW: u32 = 20;
const LINK_PAUSE: Duration = Duration::from_millis(500);

/// When a soak ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SoakLength {
    /// After this many operations.
    Operations(u64),
    /// After this much real time.
    Time(Duration),
}

/// Settings for [`soak`]. Start from `SoakOptions::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SoakOptions {
    /// 10,000 operations by default.
    pub length: SoakLength,
    /// A BAR of plain memory and an offset in it, from which 16 KiB may be overwritten.
    /// Without it, nothing is written to a real card.
    pub scratch: Option<(u8, u64)>,
    /// Chooses the operations and their data.
    pub seed: u64,
}

impl Default for SoakOptions {
    fn default() -> Self {
        Self { length: SoakLength::Operations(10_000), scratch: None, seed: 0 }
    }
}

/// What [`soak`] counted.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SoakReport {
    /// The operations that ran.
    pub operations: u64,
    /// Those that reported a failure.
    pub failed_operations: u64,
    /// Wrong data, or lost accesses, that no error had announced.
    pub corruptions: u64,
    /// Register accesses that reached the card twice. Only a simulator in this process shows them.
    pub repeated_side_effects: Option<u64>,
    /// Writes that were lost after they had returned, and that a later call reported.
    pub reported_losses: u64,
    /// The time of the slowest operation.
    pub longest_ms: u64,
    /// How long the run took, with bringing the card up.
    pub seconds: f64,
    /// The USB errors, scaled to an hour of such work.
    pub errors_per_hour: f64,
    /// Whether these times come from the simulator's model.
    pub modelled: bool,
    /// The errors and recoveries on the way.
    #[serde(flatten)]
    pub errors: ErrorCounts,
    /// The error that ended the run early.
    #[serde(skip)]
    pub failure: Option<Error>,
}

#[derive(Default)]
struct Tally {
    operations: u64,
    failed: u64,
    longest: Duration,
    findings: Findings,
}

/// Runs mixed operations on `bridge`, which was opened from `target`, and checks their data.
///
/// `before_each` gets the number of operations so far, and may end the run. An error means that
/// no operation ran; a later one is in the report.
pub fn soak(
    target: &Target,
    bridge: &Bridge,
    options: &SoakOptions,
    mut before_each: impl FnMut(u64) -> ControlFlow<()>,
) -> Result<SoakReport> {
    let (earlier, clock) = (ErrorCounts::of(bridge), bridge.clock());
    let start = clock.now();
    bridge.up()?;
    let started = Instant::now();
    let goes_on = |done| match options.length {
        _ if before_each(done).is_break() => false,
        SoakLength::Operations(count) => done < count,
        SoakLength::Time(time) => started.elapsed() < time,
    };
    let plan = Plan { target, bridge, scratch: options.scratch };
    let mut tally = Tally::default();
    let failure = match run(&plan, options.seed, goes_on, &mut tally) {
        Err(error) if tally.operations == 0 => return Err(error),
        outcome => outcome.err(),
    };
    let Findings { corruptions, repeats, reported_losses } = tally.findings;
    let errors = ErrorCounts::of(bridge).since(&earlier);
    let seconds = (clock.now() - start).as_secs_f64();
    Ok(SoakReport {
        operations: tally.operations,
        failed_operations: tally.failed,
        corruptions,
        repeated_side_effects: Watch::is_possible(target).then_some(repeats),
        reported_losses,
        longest_ms: tally.longest.as_millis() as u64,
        seconds,
        errors_per_hour: errors.usb_errors as f64 * 3600.0 / seconds.max(f64::EPSILON),
        modelled: clock.is_modelled(),
        errors,
        failure,
    })
}

fn run(
    plan: &Plan,
    seed: u64,
    mut goes_on: impl FnMut(u64) -> bool,
    tally: &mut Tally,
) -> Result<()> {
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
