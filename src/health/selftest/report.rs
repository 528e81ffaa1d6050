//! What a selftest found.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::Target;
use crate::asm24::Bridge;
use crate::health::json::{describe, system};
use crate::text::printable;

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The assumption held.
    Passed,
    /// It did not, or the check met an error.
    Failed,
    /// The check was not allowed, or does not apply.
    Skipped,
}

/// The result of one check. It prints as a line fit for a terminal.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// A name that scripts can rely on.
    pub name: &'static str,
    /// What the driver assumes.
    pub assumption: &'static str,
    /// How it ended.
    pub result: Outcome,
    /// What it saw, or why it failed or was skipped.
    pub detail: String,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { name, assumption, .. }, detail) = (self, printable(&self.detail));
        match self.result {
            Outcome::Passed => write!(f, "passed   {name:18}  {detail}"),
            Outcome::Skipped => write!(f, "skipped  {name:18}  {detail}"),
            Outcome::Failed => {
                write!(f, "FAILED   {name:18}  assumed that {assumption}, but: {detail}")
            }
        }
    }
}

/// What [`selftest`](super::selftest) found. Its JSON also describes the machine and the dock.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SelftestReport {
    /// In the order in which they ran.
    pub checks: Vec<Check>,
    /// How many passed.
    pub passed: usize,
    /// How many failed.
    pub failed: usize,
    /// How many were skipped.
    pub skipped: usize,
    /// Whether the run reached its end, with no interruption and with the bridge still there.
    #[serde(skip)]
    pub is_complete: bool,
    system: Value,
    bridge: Value,
    simulated: bool,
    gap_us: u64,
    usb_errors: u64,
    capture: Option<String>,
}

impl SelftestReport {
    pub(super) fn new(
        target: &Target,
        bridge: &Bridge,
        checks: Vec<Check>,
        is_complete: bool,
    ) -> Self {
        let count = |outcome| checks.iter().filter(|check| check.result == outcome).count();
        let capture = target.capture.as_ref().and_then(|path| path.file_name());
        Self {
            passed: count(Outcome::Passed),
            failed: count(Outcome::Failed),
            skipped: count(Outcome::Skipped),
            checks,
            is_complete,
            system: system(target),
            bridge: describe(bridge.info()),
            simulated: target.is_simulated(),
            gap_us: target.options.gap.as_micros() as u64,
            usb_errors: bridge.counters().errors,
            capture: capture.map(|name| name.to_string_lossy().into()),
        }
    }
}
