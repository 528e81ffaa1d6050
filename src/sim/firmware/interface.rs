//! What the event loop asks of a firmware, whether it is a model or a real image.

use crate::sim::chip::Chip;
use crate::sim::tlp::Nanos;

/// A program that drives the [`Chip`].
pub(crate) trait Firmware: Send {
    /// Runs from `chip.now()`, letting time pass with [`Chip::advance_to`] or [`Chip::spend`],
    /// until it is idle, it has asked for a restart, or `until` has come. Overshooting `until`
    /// is allowed, but a transfer that the host submits meanwhile is then seen late.
    fn run(&mut self, chip: &mut Chip, until: Nanos) -> Wake;

    /// Starts again from the code RAM as it is, or says `false` if it has to be booted anew.
    fn restart(&mut self) -> bool {
        false
    }
}

/// When a firmware next needs to run. The time between costs nothing to simulate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    At(Nanos),
    /// Once the USB interrupt line is high.
    Interrupt,
    /// After the next thing that the chip does by itself; for a loop that polls registers.
    Event,
}
