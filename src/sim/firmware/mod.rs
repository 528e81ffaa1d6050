//! What runs on the chip's CPU: a model of some firmware, or a real image.

mod descriptors;
mod field;
mod interface;
mod machine_code;
mod storage;
mod whole;

pub(super) use self::interface::{Firmware, Wake};
use self::storage::{Role, Storage};
use super::chip::Chip;
use super::flash::contents::Program;
use super::spec::Spec;

/// Runs what the ROM has put in code RAM.
pub(crate) fn start(program: &Program, spec: &Spec, chip: &Chip) -> Box<dyn Firmware> {
    match program {
        Program::Rom => whole::run(Storage::new(Role::Rom, chip)),
        Program::Stock => whole::run(Storage::new(Role::Stock, chip)),
        Program::Field => Box::new(field::Field::new(spec.build)),
        Program::Code(body) => {
            let build = spec.build;
            machine_code::start(
                body,
                chip.readings(),
                Box::new(move || Box::new(field::Field::new(build))),
            )
        }
    }
}
