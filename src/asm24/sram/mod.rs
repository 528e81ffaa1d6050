//! The bridge's memory that a card can reach: where DMA buffers lie in it, and moving their bytes.

mod placement;
mod raw;
mod readback;
mod transfer;

pub(super) use placement::Pools;
pub(super) use transfer::{OtherWriter, Sram, engine, window_address};
