//! What runs on the chip's CPU: a model of some firmware, or a real image.

mod descriptors;
mod field;
mod storage;
mod whole;

use self::storage::{Role, Storage};
use super::chip::Chip;
use super::cpu;
use super::flash::contents::Program;
use super::spec::Spec;
use super::tlp::Nanos;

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

/// Runs what the ROM has put in code RAM.
pub(crate) fn start(program: &Program, spec: &Spec, chip: &Chip) -> Box<dyn Firmware> {
    match program {
        Program::Rom => whole::run(Storage::new(Role::Rom, chip)),
        Program::Stock => whole::run(Storage::new(Role::Stock, chip)),
        Program::Field => Box::new(field::Field::new(spec.build)),
        Program::Code(body) => {
            let build = spec.build;
            cpu::start(body, chip.readings(), Box::new(move || Box::new(field::Field::new(build))))
        }
    }
}
