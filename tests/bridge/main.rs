//! The bridge driver, on the simulator.

mod bring_up;
mod combining;
mod dma;
mod interrupts;
mod nvme;
mod opening;
mod qemu;
mod regions;
#[path = "../support/mod.rs"]
mod support;
