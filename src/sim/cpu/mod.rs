//! The chip's 8051, which runs real firmware images on the register model.

mod core;
mod cycles;
mod execute;
mod fault;
pub(super) mod image;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
