//! The chip's memory that a card can reach: where buffers lie in it, and moving their bytes.

mod placement;
mod transfer;

pub(super) use placement::Pools;
pub(super) use transfer::{Sram, engine, window_address};
