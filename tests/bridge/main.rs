//! The bridge driver, on the simulator.

mod bring_up;
mod combining;
mod dma;
mod interrupts;
#[path = "../support/meddler.rs"]
mod meddler;
#[cfg(unix)]
mod net;
mod nvme;
mod opening;
mod qemu;
mod regions;
mod rings;
#[path = "../support/mod.rs"]
mod support;
mod unlike_a_slot;
