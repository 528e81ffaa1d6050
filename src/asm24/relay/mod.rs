//! Carrying another program's field requests to the bridge, at less cost and with recovery.
//!
//! The program believes that it talks to the field firmware. The relay decodes each request, and
//! has the driver do the same thing to the card in its own way, on whichever firmware runs.
//!
//! ```text
//! request -> standing -> state -> translator -> accesses, uploads, downloads -> driver
//!            may it      what     carries                                         |
//!            go on?      is it?   it out                                          v
//! result  <-------------------------------- flights <--------------------------- USB
//! ```
//!
//! `standing` and `state` are state machines that do no I/O.

mod accesses;
mod bars;
mod downloads;
mod fences;
mod flights;
mod front;
mod markers;
mod recent;
mod resend;
mod standing;
mod state;
mod translator;
mod uploads;

pub(crate) use bars::Bars;
pub use front::{Relay, Tally};
