//! Running firmware from RAM, on a dock whose own image carries the hook.
//!
//! Flashing firmware that hangs can brick a dock, while firmware in RAM ends with a power cycle.
//! The bridge's CPU runs from *code RAM*, which the boot ROM fills from the flash. No field request
//! can write code RAM, but one can write XDATA, and code on the chip can copy from there. So the
//! dock's image is changed once, to start with a small *stub* of ours that does so: that is the
//! hook. From then on, a load of other firmware, the *payload*, writes no flash:
//!
//! ```text
//!  host   stage the payload in XDATA 1000..5EFF, leave a ticket at 5F00, restart the CPU
//!  stub   find the ticket, check the sums, copy the payload to code RAM, leave a receipt, start it
//!  host   find the dock again on USB, and read the receipt
//! ```
//!
//! Without a ticket the stub starts the code that is there. After a power cycle that is the dock's
//! own firmware.
//!
//! | File | Job |
//! |---|---|
//! | `hook` | Adding the stub to an image, and taking it out |
//! | `rehearsal`, `simulation` | Trying an image on the simulated CPU first |
//! | `payload` | Laying firmware out for the stub |
//! | `load`, `restart` | The host's steps above |
//! | `mailbox`, `state` | The ticket and the receipt, and what they tell about a dock |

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
