//! A simulated ASM2464PD dock, stricter than the chip.

mod cpu;
mod fabric;
mod tlp;
mod violations;

pub use violations::Violation;
