//! The simulator at the level of USB transfers, with every request encoded by hand.
#![cfg(feature = "sim")]

mod host;
mod plugging;
mod power;
mod sram;
mod tlps;
