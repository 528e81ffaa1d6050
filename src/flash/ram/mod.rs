//! Running firmware from RAM, on a dock whose own image carries the hook.

pub(super) mod hook;
mod load;
pub(super) mod mailbox;
mod payload;
pub(super) mod rehearsal;
pub(super) mod restart;
mod simulation;
mod state;

pub use load::{load, unload};
pub use payload::Payload;
pub use restart::Connect;
pub use state::FirmwareState;
