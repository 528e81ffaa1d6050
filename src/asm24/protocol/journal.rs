//! The steps by which the driver gets over faults, and its record of them.

use std::collections::BTreeMap;
use std::fmt;

use super::verdicts::Verdicts;
use crate::Error;

/// A way in which the driver gets over a fault. It tries the mildest that may work first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum RecoveryStep {
    /// Something that is safe to repeat was sent again.
    Repeated,
    /// The bulk endpoints were cleared and emptied of a broken stream.
    EndpointsCleared,
    /// The USB configuration was set again, which also stops the SRAM engine.
    Reconfigured,
    /// The SRAM engine was reset through its registers, which old firmware does not do itself.
    SramEngineReset,
    /// A card that had been reset got its bus numbers and BARs back.
    LayoutRestored,
    /// The card's bus was reset. This and the next two steps need
    /// [`Options::may_reset`](crate::asm24::Options::may_reset).
    BusReset,
    /// The slot was switched off and on.
    SlotCycled,
    /// The bridge's CPU was restarted, so the bridge must be opened again.
    BridgeRestarted,
    /// A function that had been left in D3hot or another sleep state was woken.
    Woken,
    /// The bridge's DMA windows, which another program had moved, were put back.
    DmaWindowsRestored,
}

impl RecoveryStep {
    pub(crate) fn resets_card(self) -> bool {
        matches!(self, Self::BusReset | Self::SlotCycled | Self::BridgeRestarted)
    }
}

impl fmt::Display for RecoveryStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Repeated => "repeated",
            Self::EndpointsCleared => "endpoints-cleared",
            Self::Reconfigured => "reconfigured",
            Self::SramEngineReset => "sram-engine-reset",
            Self::LayoutRestored => "layout-restored",
            Self::BusReset => "bus-reset",
            Self::SlotCycled => "slot-cycled",
            Self::BridgeRestarted => "bridge-restarted",
            Self::Woken => "woken",
            Self::DmaWindowsRestored => "dma-windows-restored",
        })
    }
}

/// One fault that the driver has got over.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recovery {
    /// The step that worked.
    pub step: RecoveryStep,
    /// What had gone wrong.
    pub cause: Error,
}

/// The recoveries since a bridge was opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Recoveries {
    /// How often each step has worked. Steps that never did are left out.
    pub by_step: BTreeMap<RecoveryStep, u64>,
    /// The latest one.
    pub last: Option<Recovery>,
    causes: BTreeMap<RecoveryStep, Error>,
}

impl Recoveries {
    /// What had gone wrong when `step` last worked, if it ever did.
    pub fn cause_of(&self, step: RecoveryStep) -> Option<&Error> {
        self.causes.get(&step)
    }

    /// How many there were.
    pub fn total(&self) -> u64 {
        self.by_step.values().sum()
    }
}

/// What all layers of one bridge's driver note about recovery.
#[derive(Default)]
pub(crate) struct Journal {
    pub recoveries: Recoveries,
    pub verdicts: Verdicts,
    /// Whether the current code runs inside `repeat`. An inner `repeat` then leaves retries to the
    /// outer one, and an access is known to do no harm if it happens twice.
    pub(super) is_repeating: bool,
}

impl Journal {
    pub fn record(&mut self, step: RecoveryStep, cause: &Error) {
        tracing::info!("recovered ({step}) from: {}", cause.message());
        *self.recoveries.by_step.entry(step).or_default() += 1;
        self.recoveries.causes.insert(step, cause.clone());
        self.recoveries.last = Some(Recovery { step, cause: cause.clone() });
    }
}
