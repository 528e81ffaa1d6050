//! A driver's accesses, in program order: combining, checking, flushing, and the card's resets.

mod lifecycle;
mod mapping;
mod rom;
mod steps;
mod traffic;

pub(super) use mapping::{Mapping, mapping_of};
pub(super) use traffic::{ReadEffects, Traffic};
