//! The field firmware's vendor requests.

mod clearing;
mod endpoints;
mod engine;
mod firmware;
mod requests;
mod sram;

pub(crate) use endpoints::REQUEST_TIMEOUT;
pub(super) use endpoints::{Leftover, VENDOR_IN, VENDOR_OUT};
pub(crate) use firmware::Field;
