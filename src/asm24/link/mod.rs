//! The slot, its link, and single accesses to the three address spaces. Nothing here keeps state.

pub(super) mod config;
pub(super) mod dma_windows;
pub(super) mod memory;
mod state;
pub(super) mod xdata;

pub(crate) use state::dead_supply_advice;
pub use state::{Link, LinkState};
pub(super) use state::{SETTLE_TIME, is_running, probe, require_up, switch_slot, telemetry, wait};
