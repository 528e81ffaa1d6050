//! Carrying another program's field requests to the bridge, at less cost and with recovery.

mod accesses;
mod bars;
mod flights;
mod front;
mod repair;
mod translator;

pub(crate) use bars::Bars;
pub use front::{Relay, Tally};
