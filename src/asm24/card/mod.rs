//! The handles that programs hold: the bridge, its functions, their BARs and DMA buffers.

mod as_is;
mod batch;
mod bridge;
mod dma_buffer;
mod function;
mod interrupts;
mod lane;
mod messages;
mod session;

pub use bridge::{Bridge, Monitor};
