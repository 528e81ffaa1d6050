//! What the driver believes about the card, and making that true again when it is not.

mod checks;
mod healing;
mod slot;

pub(super) use slot::{POLICY, Slot, not_up};
