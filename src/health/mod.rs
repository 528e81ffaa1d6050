//! Whether a dock works, and what to do if not.
//!
//! [`doctor`] follows the chain from this machine to the card, [`selftest`] checks the driver's
//! assumptions about the chip, and [`soak`] looks for rare faults. Each returns what it found,
//! which serializes to the JSON that the tool prints. A [`Reading`] can be taken beside the
//! dock's owner, and [`ErrorCounts`] shows the owner how its cable is doing.
//!
//! ```
//! let target = usbpci::Target::new("sim:rx7900xtx,supply=off")?;
//! let diagnosis = usbpci::health::doctor(&target, |_| {});
//! let broken = diagnosis.broken().unwrap();
//! assert_eq!((broken.step, broken.code), ("power", "no-supply"));
//! # Ok::<(), usbpci::Error>(())
//! ```

mod counts;
mod doctor;
mod finding;
mod json;
mod linux;
mod reading;
mod selftest;
mod soak;
mod survey;
#[doc(hidden)]
pub mod udev;
mod vitals;
mod watcher;

pub use counts::ErrorCounts;
pub use doctor::{Diagnosis, doctor};
pub use finding::{Finding, Status};
#[doc(hidden)]
pub use json::describe;
pub use reading::Reading;
pub use selftest::{Check, Outcome, Permission, SelftestOptions, SelftestReport, selftest};
pub use soak::{SoakLength, SoakOptions, SoakReport, soak};
#[doc(hidden)]
pub use watcher::{Change, Watcher};
