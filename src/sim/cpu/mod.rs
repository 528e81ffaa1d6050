//! The chip's 8051, which runs real firmware images. It reaches the chip through a `Bus`.

mod core;
mod cycles;
mod execute;
mod fault;
pub(super) mod image;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

pub(super) use self::core::{Bus, Cpu, Effect};
pub(super) use self::cycles::{clock_at, nanos};
