//! The dock's SPI flash: the NOR chip, what it holds when new, and the file that keeps it.

pub(super) mod contents;
mod file;
mod nor;

pub(super) use nor::{BLOCK, Nor, PAGE, SECTOR};
