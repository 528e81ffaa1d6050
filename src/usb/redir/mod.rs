//! usbredir, QEMU's protocol for a USB device at the far end of a socket.
//!
//! Transfers use the standard packets. usbredir knows one host per device and has no strings,
//! so between two usbpci programs a private packet carries the rest: see [`Note`].

mod client;
mod link;
mod note;
mod packet;

pub use client::{connect_redir, set_redir_plugged};
#[cfg(feature = "sim")]
pub(crate) use {
    link::{Link, wait},
    note::Note,
    packet::{Endpoint, Packet},
};
