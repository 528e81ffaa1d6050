//! The handles that programs hold: the bridge, its functions, their BARs and DMA buffers.

mod as_is;
mod batch;
mod bridge;
mod dma_buffer;
mod function;
mod interrupts;
mod messages;
mod monitor;
mod reserved_vector;
mod session;
mod sram_queue;

pub use bridge::Bridge;
pub use monitor::Monitor;
