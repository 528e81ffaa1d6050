//! The record of forbidden and unknown uses of the hardware.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// Later violations are only counted, so that a broken driver cannot exhaust memory.
const KEPT: usize = 100;

/// One use of the bridge or card that is forbidden, or whose effect on hardware is unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// A stable name for the rule that was broken, such as `early-rearm`.
    pub rule: &'static str,
    /// What was done, and at which address.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule, self.detail)
    }
}

/// The log that all parts of one simulator share.
#[derive(Clone, Debug, Default)]
pub(crate) struct Violations(Arc<Mutex<(u64, Vec<Violation>)>>);

impl Violations {
    pub fn record(&self, rule: &'static str, detail: impl fmt::Display) {
        let (count, kept) = &mut *lock(&self.0);
        *count += 1;
        if kept.len() < KEPT {
            let violation = Violation { rule, detail: detail.to_string() };
            tracing::debug!("violation: {violation}");
            kept.push(violation);
        }
    }

    pub fn count(&self) -> u64 {
        lock(&self.0).0
    }

    /// The first violations, oldest first.
    pub fn first(&self) -> Vec<Violation> {
        lock(&self.0).1.clone()
    }
}
