//! The usbpci firmware's command lists.
//!
//! Accesses become operations in numbered lists, one USB packet each, which queue on the bulk OUT
//! endpoint. Only a list that reads is answered, and its reply confirms all lists before it.
//!
//! The lists are *open* while the firmware takes packets on that endpoint for lists. Whatever else
//! needs the bulk endpoints *closes* them first, and is left to the field requests.
//!
//! ```text
//! requests, batch, relayed, uploads, downloads    turn the driver's calls into operations
//! backlog, packing                                pack those into lists, and keep them
//! exchange, resync                                run each list once, whatever USB does
//! pipeline                                        makes the transfers
//! ```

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
