//! The chip's 8051, which runs real firmware images on the register model.

mod core;
mod cycles;
mod execute;
mod fault;
mod firmware;
pub(super) mod image;
mod probe;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

pub(super) use firmware::start;
pub(super) use probe::Probe;
pub use probe::RegisterWrite;
