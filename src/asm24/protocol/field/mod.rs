//! The field firmware's vendor requests.

mod clearing;
mod endpoints;
mod engine;
mod firmware;
mod requests;
mod sram;

pub(super) use endpoints::{Leftover, REQUEST_TIMEOUT, VENDOR_IN, VENDOR_OUT};
pub(crate) use firmware::Field;
