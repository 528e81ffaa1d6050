//! How often a bridge's cable fails it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::finding::{Finding, TRY_ANOTHER_CABLE};
use crate::asm24::{Bridge, RecoveryStep};

/// The USB errors and the recoveries of a bridge.
///
/// ```
/// let bridge = usbpci::Target::new("sim:rx7900xtx,errors=1%")?.bridge()?;
/// bridge.up()?;
/// let counts = usbpci::health::ErrorCounts::of(&bridge);
/// assert!(counts.error_rate > 0.0 && counts.warning().is_some());
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ErrorCounts {
    /// The USB transfers.
    pub transfers: u64,
    /// Those that failed.
    pub usb_errors: u64,
    /// Their share, from 0 to 1.
    pub error_rate: f64,
    /// The faults that the driver got over.
    pub recoveries: u64,
    /// The recoveries by the name of the step that worked.
    pub steps: BTreeMap<String, u64>,
}

impl ErrorCounts {
    /// The counts since `bridge` was opened. This causes no USB traffic.
    pub fn of(bridge: &Bridge) -> Self {
        let (counters, steps) = (bridge.counters(), bridge.recoveries().by_step);
        let steps = steps.into_iter().map(|(step, count)| (step.to_string(), count));
        Self::new(counters.transfers, counters.errors, steps.collect())
    }

    /// What has been added to `earlier` counts of the same bridge.
    #[must_use]
    pub fn since(mut self, earlier: &Self) -> Self {
        self.steps.retain(|step, count| {
            *count = count.saturating_sub(earlier.steps.get(step).copied().unwrap_or(0));
            *count > 0
        });
        let transfers = self.transfers.saturating_sub(earlier.transfers);
        Self::new(transfers, self.usb_errors.saturating_sub(earlier.usb_errors), self.steps)
    }

    /// A warning with the remedy if any transfer has failed, which none does on a sound cable.
    pub fn warning(&self) -> Option<Finding> {
        let Self { transfers, usb_errors, .. } = self;
        let left_by_others = [RecoveryStep::Woken, RecoveryStep::DmaWindowsRestored];
        let unrelated = left_by_others.iter().filter_map(|step| self.steps.get(&step.to_string()));
        let recoveries = self.recoveries.saturating_sub(unrelated.sum());
        let percent = 100.0 * self.error_rate;
        // Two significant digits, however rare the errors are.
        let decimals = (1.0 - percent.log10().floor()).clamp(0.0, 9.0) as usize;
        let summary = format!(
            "{usb_errors} of {transfers} USB transfers failed ({percent:.decimals$}%), \
             with {recoveries} recoveries"
        );
        let warning = Finding::warning("cable", "usb-errors", summary).then(TRY_ANOTHER_CABLE);
        (*usb_errors > 0).then_some(warning)
    }

    fn new(transfers: u64, usb_errors: u64, steps: BTreeMap<String, u64>) -> Self {
        let error_rate = usb_errors as f64 / transfers.max(1) as f64;
        Self { transfers, usb_errors, error_rate, recoveries: steps.values().sum(), steps }
    }
}
