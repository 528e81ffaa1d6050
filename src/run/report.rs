//! What the library tells the launcher about a run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::route::Route;
use crate::asm24::Tally;

/// How a program's use of the dock has gone, over all its processes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// The requests and their cost.
    #[serde(flatten)]
    pub tally: Tally,
    /// How the program reached the dock, if it did. One process on the adapter counts for all.
    pub route: Option<Route>,
    /// Why a tinygrad that had the adapter at hand did not fit it.
    pub route_reason: Option<String>,
    /// Whether the program loaded the library.
    pub was_loaded: bool,
    /// The vendor and product IDs under which the program was shown a dock, as `3801:0001`.
    pub listed_as: BTreeSet<String>,
    /// Whether the program opened the dock.
    pub was_opened: bool,
    /// The last failure that could not be got over, with its remedy.
    pub failure: Option<String>,
    /// What was wrong with the dock or its link when the program let go of it, with the remedy.
    pub diagnosis: Option<String>,
    /// Whether writes were lost after the program's last call, so that it could not be told.
    pub lost_writes: bool,
    /// Whether the program was ended, because it would have gone on with wrong data.
    pub was_ended: bool,
    /// How many forbidden or unknown uses a `sim:` dock has caught.
    pub violation_count: u64,
    /// The first of them.
    pub violations: Vec<String>,
    /// What else was noticed about the program and this machine, with the remedies.
    pub remarks: Vec<String>,
}

impl Report {
    /// Adds a later process.
    #[cfg(feature = "run")]
    pub(super) fn join(mut self, later: Self) -> Self {
        self.tally += later.tally;
        self.route = self.route.or(later.route);
        self.route_reason = self.route_reason.or(later.route_reason);
        // Any report shows that the library was loaded: tinygrad loads it on the adapter's route
        // too.
        self.was_loaded = true;
        self.listed_as.extend(later.listed_as);
        self.was_opened |= later.was_opened;
        self.failure = later.failure.or(self.failure);
        self.diagnosis = later.diagnosis.or(self.diagnosis);
        self.lost_writes |= later.lost_writes;
        self.was_ended |= later.was_ended;
        self.violation_count += later.violation_count;
        self.violations.extend(later.violations);
        self.remarks.retain(|remark| !later.remarks.contains(remark));
        self.remarks.extend(later.remarks);
        self
    }

    /// What the user should read after the program has ended, well or not.
    #[doc(hidden)]
    pub fn notes(&self, has_succeeded: bool) -> Vec<String> {
        let violations = self.violations.iter().map(|it| format!("violation: {it}"));
        let mut notes = Vec::from_iter(violations.chain(self.failure.clone()));
        let is_news = |found: &&String| {
            let finding = found.split_once(": ").map_or(found.as_str(), |(_layer, rest)| rest);
            let is_told = self.failure.as_ref().is_some_and(|it| it.ends_with(finding));
            !(is_told || has_succeeded && self.was_opened)
        };
        notes.extend(self.diagnosis.as_ref().filter(is_news).cloned());
        let remarks = [
            (self.lost_writes, "the program's last writes were lost, and it does not know"),
            (self.was_ended, "the program was ended, because it ignores such errors"),
        ];
        notes.extend(remarks.into_iter().filter(|remark| remark.0).map(|remark| remark.1.into()));
        notes.extend(self.remarks.iter().cloned());
        notes
    }
}
