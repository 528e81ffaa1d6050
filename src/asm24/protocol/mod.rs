//! What the host can ask of a bridge's firmware, with one implementation for each firmware.

mod batch_runner;
pub(crate) mod extensions;
mod field;
mod interface;
mod journal;
mod lists;
mod relayed;
mod repeat;
pub(crate) mod scsi;
mod select;
mod sram_engine;
mod stock;
mod verdicts;

pub(crate) use batch_runner::{Place, Progress};
pub(crate) use field::{Field, LANDING_TIME, REQUEST_TIMEOUT};
pub(crate) use interface::Protocol;
pub use journal::{Recoveries, Recovery, RecoveryStep};
pub(crate) use relayed::Relayed;
pub(crate) use repeat::{Connection, in_pieces, mark_indeterminate, repeat};
pub(crate) use select::{claim, claim_relayed, claim_storage, firmware_at, observe};
pub(crate) use sram_engine::{Owner, SramEngine, UploadRing};
pub(crate) use verdicts::Shortcut;
