//! Bulk DMA: streams, queues, the ring and the channel.

mod rig;
mod streams;
#[path = "../support/mod.rs"]
mod support;
