//! The field firmware's vendor requests.

mod clearing;
mod endpoints;
mod engine;
mod exactly_once;
mod firmware;
mod footprint;
mod pairing;
mod reads;
mod requests;
mod sending;
mod sram;
mod trials;

pub(crate) use clearing::LANDING_TIME;
pub(super) use endpoints::Leftover;
pub(crate) use endpoints::REQUEST_TIMEOUT;
pub(crate) use firmware::Field;
