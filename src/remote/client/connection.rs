//! An open connection to a server, for one card.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::access;
use super::discover::Peer;
use super::link::Link;
use crate::device::Features;
use crate::pci::Bar;
use crate::remote::Dialect;
use crate::remote::frame::{Command, Request};
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// What a device shares with its regions and buffers.
pub(super) struct Connection {
    pub link: Mutex<Link>,
    pub peer: Peer,
    pub dialect: Dialect,
    pub features: Features,
    /// Known from their first use until they may have moved. Locked before `link`.
    pub bars: Mutex<Option<Vec<Bar>>>,
    /// Counts the times that the regions became void.
    pub generation: AtomicU64,
}

impl Connection {
    /// Plain `handles` has no command for it.
    pub fn can_free(&self) -> bool {
        self.peer == Peer::Usbpci || self.dialect == Dialect::Addresses
    }

    pub fn call(&self, command: Command, bar: u32, args: [u64; 3]) -> Result<()> {
        lock(&self.link).call(Request::new(command, bar, args)).map(drop)
    }

    pub fn transfer(&self, command: Command, bar: u32, offset: u64, data: &mut [u8]) -> Result<()> {
        let outcome = access::transfer(&mut lock(&self.link), command, bar, offset, data);
        outcome.inspect_err(|error| self.forget_stale_bars(error))
    }

    /// A card reset or another client's resize voids the server's mappings. The next use of the
    /// BARs then asks for new ones.
    pub fn forget_stale_bars(&self, error: &Error) {
        if error.kind() == ErrorKind::Stale {
            *lock(&self.bars) = None;
            self.generation.fetch_add(1, Relaxed);
        }
    }

    /// A read cannot overtake a write, in the server or on the bus.
    pub fn flush(&self) -> Result<()> {
        self.transfer(Command::CFG_READ, 0, 0, &mut [0; 4])
    }
}
