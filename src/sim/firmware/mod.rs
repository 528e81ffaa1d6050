//! What runs on the chip's CPU: a model of some firmware, or a real image.

mod descriptors;
mod field;
mod storage;
mod whole;

use super::chip::Chip;
use super::cpu;
use super::spec::{FirmwareChoice, Spec};
use super::tlp::Nanos;
use crate::{Error, Layer, Result};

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

/// Why the CPU starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    PowerOn,
    /// The restart register was written. XDATA and the registers are as they were.
    Restart,
}

/// Picks what the chip runs after `start`.
pub(crate) fn boot(spec: &Spec, _chip: &mut Chip, _start: Start) -> Result<Box<dyn Firmware>> {
    let missing = |what| Err(Error::unsupported(Layer::Sim, format!("{what} is not modelled")));
    if spec.flash.is_some() || spec.cut.is_some() {
        return missing("the SPI flash");
    }
    match &spec.firmware {
        FirmwareChoice::Field => Ok(Box::new(field::Field::new(spec.build))),
        FirmwareChoice::Rom => Ok(whole::run(storage::Storage::Rom)),
        FirmwareChoice::Stock => Ok(whole::run(storage::Storage::Stock)),
        FirmwareChoice::Image(path) => Ok(cpu::start(&cpu::image::load(path)?)),
        FirmwareChoice::Usbpci => missing("the built-in image"),
    }
}
