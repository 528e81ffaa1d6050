//! Cards on another machine or in another process, over tinygrad's remote PCI protocol.
//!
//! [`RemoteDevice`] is the client. It talks to a [`Server`], to tinygrad's server, and to the
//! socket of the TinyGPU driver on macOS. The protocol has no authentication, and whoever can
//! program a card's DMA can reach the memory of the machine that it is in.

mod client;
mod dialect;
mod frame;
mod locator;
mod resizable;
mod server;
mod stream;

pub use client::RemoteDevice;
pub use dialect::Dialect;
pub use locator::Locator;
pub use server::{Listener, ServedCard, Server, ServerOptions};
