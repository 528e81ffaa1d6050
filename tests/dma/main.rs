//! Bulk DMA: streams, queues, the ring, the channel and `usbpci bench`.

mod bench;
mod cable;
mod channel;
mod failures;
mod overlap;
mod plain_memory;
mod qemu;
mod queues;
mod rig;
mod ring;
mod speed;
mod streams;
#[path = "../support/mod.rs"]
mod support;
