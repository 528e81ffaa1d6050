//! How often a bridge's cable fails it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::asm24::Bridge;

/// The USB errors and the recoveries of a bridge since it was opened.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ErrorCounts {
    /// The USB transfers.
    pub transfers: u64,
    /// Those that failed.
    pub usb_errors: u64,
    /// The faults that the driver got over.
    pub recoveries: u64,
    /// The recoveries by the name of the step that worked.
    pub steps: BTreeMap<String, u64>,
    /// Whether times come from the simulator's model.
    pub modelled: bool,
}

impl ErrorCounts {
    /// The counts so far. This causes no USB traffic.
    pub fn of(bridge: &Bridge) -> Self {
        let (counters, recoveries) = (bridge.counters(), bridge.recoveries());
        Self {
            transfers: counters.transfers,
            usb_errors: counters.errors,
            recoveries: recoveries.total(),
            steps: recoveries.by_step.iter().map(|(step, &n)| (step.to_string(), n)).collect(),
            modelled: bridge.clock().is_modelled(),
        }
    }
}
