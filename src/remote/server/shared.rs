//! What the server's threads share, and how one is started.

use std::sync::atomic::AtomicBool;
use std::thread::{self, JoinHandle};

use super::budget::Budget;
use super::card::ServedCard;
use super::options::ServerOptions;
use crate::{Error, Layer, Result};

/// The longest read or write.
pub(super) const MAX_TRANSFER: u64 = 256 << 20;

/// What all connections share.
pub(super) struct Shared {
    pub cards: Vec<ServedCard>,
    pub options: ServerOptions,
    pub dma_budget: Budget,
    pub transfer_budget: Budget,
    pub stopping: AtomicBool,
}

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name("usbpci serve".into()).spawn(work);
    thread.map_err(|cause| Error::io(Layer::Remote, "starting a thread", cause))
}
