//! The handles that programs hold: the bridge, its functions, their BARs and DMA buffers.

mod batch;
mod bridge;
mod dma_buffer;
mod function;
mod lane;
mod session;

pub use bridge::{Bridge, Monitor};
