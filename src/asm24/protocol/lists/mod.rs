//! The usbpci firmware's command lists.
//!
//! Accesses become operations in numbered lists, which queue on the bulk OUT endpoint. Only a list
//! that reads is answered, and its reply speaks for all lists before it. Whatever else needs the
//! bulk endpoints closes the lists first, and is left to the field requests.

mod backlog;
mod batch;
mod downloads;
mod exchange;
mod packing;
mod pipeline;
mod relayed;
mod requests;
mod resync;
mod uploads;

pub(super) use pipeline::Lists;
