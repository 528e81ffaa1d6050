//! The state of an open bridge, and bringing its card up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Options;
use super::access::Decoding;
use super::combiner::Combiner;
use super::config::Root;
use super::layout_cache::LayoutCache;
use super::link::{self, Link};
use super::protocol::Protocol;
use super::sram::Sram;
use crate::device::Reset;
use crate::pci::{self, Address, Function, Layout, Policy};
use crate::{Error, ErrorKind, Layer, Result};

/// The bases are those known to work with AMD cards, and lie above the chip's DMA addresses.
pub(super) const POLICY: Policy = Policy {
    mem32: 0x1000_0000..1 << 32,
    mem64: 0x8_0000_0000..1 << 40,
    retry_timeout: Duration::from_secs(5),
};

/// One lock orders everything that threads, regions and buffers ask of a bridge.
pub(super) type Shared = Arc<Mutex<Session>>;

pub(super) struct Session {
    pub protocol: Box<dyn Protocol>,
    pub layout: Option<Layout>,
    /// Counts the times that BARs may have moved, which voids their mappings.
    pub generation: u64,
    pub decoding: Decoding,
    pub combiner: Combiner,
    /// The functions with accesses that no read has yet proved.
    pub unflushed: Vec<Address>,
    /// A posted write that failed where nobody could be told.
    pub deferred: Option<Error>,
    pub sram: Sram,
    /// Whether the card was last seen reset, unreachable or dead.
    pub is_ailing: bool,
    pub may_reset: bool,
    pub link_timeout: Duration,
    cache: Option<LayoutCache>,
}

pub(super) fn not_up() -> Error {
    Error::new(Layer::Pcie, ErrorKind::Stale, "the card has not been brought up")
        .advise("call `Bridge::up`")
}

impl Session {
    pub fn new(mut protocol: Box<dyn Protocol>, options: &Options) -> Self {
        let info = protocol.port().info();
        Self {
            cache: options.layout_cache.as_ref().map(|directory| LayoutCache::new(directory, info)),
            protocol,
            layout: None,
            generation: 0,
            decoding: Decoding::default(),
            combiner: Combiner::default(),
            unflushed: Vec::new(),
            deferred: None,
            sram: Sram::default(),
            is_ailing: false,
            may_reset: options.may_reset,
            link_timeout: options.link_timeout,
        }
    }

    /// The function at `address`, or the card's main one.
    pub fn function(&self, address: Option<Address>) -> Result<&Function> {
        let layout = self.layout.as_ref().ok_or_else(not_up)?;
        match address {
            Some(address) => layout.require(Address { domain: None, ..address }),
            None => layout.main_function().ok_or_else(|| {
                Error::new(Layer::Pcie, ErrorKind::NotFound, "the card has no function but bridges")
                    .advise("run `usbpci doctor`")
            }),
        }
    }

    /// Switching on resets the card, so a link that is running is left alone.
    pub fn power_on(&mut self) -> Result<Link> {
        self.drain()?;
        if link::is_running(&mut *self.protocol)? {
            return link::probe(&mut *self.protocol);
        }
        self.before_reset();
        if !self.link_timeout.is_zero() {
            tracing::info!("switching the slot on");
            link::switch_slot(&mut *self.protocol, true)?;
        }
        link::wait(&mut *self.protocol, self.link_timeout)
    }

    pub fn power_off(&mut self) -> Result<()> {
        self.before_reset();
        link::switch_slot(&mut *self.protocol, false)
    }

    pub fn restart(&mut self) -> Result<()> {
        self.before_reset();
        match self.protocol.restart() {
            // A bridge that is restarting is as silent as one that has hung.
            Err(error) if error.kind() == ErrorKind::Timeout => Ok(()),
            outcome => outcome,
        }
    }

    /// Gets ready for the card to lose its configuration.
    fn before_reset(&mut self) {
        self.flush_if_possible();
        self.adopt(None);
    }

    /// Keeps a running card as it is, unless `afresh`.
    pub fn up(&mut self, afresh: bool) -> Result<Layout> {
        self.power_on()?;
        match self.set_up(afresh) {
            Err(error) if self.heal_after(&error)?.is_some() => self.set_up(afresh),
            outcome => outcome,
        }
    }

    fn set_up(&mut self, afresh: bool) -> Result<Layout> {
        if !afresh && let Some(layout) = self.confirmed_layout()? {
            return Ok(layout);
        }
        tracing::info!("numbering the buses and placing the BARs");
        self.adopt(None);
        let layout = pci::bring_up(&mut Root::new(&mut *self.protocol), &POLICY)?;
        self.adopt(Some(layout.clone()));
        Ok(layout)
    }

    pub fn confirmed_layout(&mut self) -> Result<Option<Layout>> {
        let Some(layout) = self.layout.clone().or_else(|| self.cache.as_ref()?.load()) else {
            return Ok(None);
        };
        if !pci::confirm(&mut Root::new(&mut *self.protocol), &layout)? {
            return Ok(None);
        }
        self.decoding = Decoding::default();
        self.is_ailing = false;
        self.layout = Some(layout.clone());
        Ok(Some(layout))
    }

    pub fn reset(&mut self, function: Address, kind: Reset) -> Result<()> {
        self.flush_if_possible();
        let layout = self.layout.clone().ok_or_else(not_up)?;
        let outcome = self.on_link(|protocol| match kind {
            Reset::Function => {
                pci::reset_function(&mut Root::new(protocol), &layout, function, &POLICY)
            }
            Reset::Bus => pci::reset_bus(&mut Root::new(protocol), &layout, &POLICY),
        });
        self.forget_layout_after(&outcome);
        outcome
    }

    pub fn resize_bar(&mut self, function: Address, index: u8, size: u64) -> Result<()> {
        self.flush()?;
        self.require_well()?;
        let old = self.layout.clone().ok_or_else(not_up)?;
        let outcome = self.on_link(|protocol| {
            pci::resize_bar(&mut Root::new(protocol), &old, function, index, size, &POLICY)
        });
        self.forget_layout_after(&outcome);
        let new = outcome?;
        if new != old {
            self.adopt(Some(new));
        }
        Ok(())
    }

    /// A change that failed half-way leaves the BARs unknown; one that was refused leaves them be.
    fn forget_layout_after<T>(&mut self, outcome: &Result<T>) {
        use ErrorKind::{InvalidInput, OutOfMemory, Unsupported};
        if outcome
            .as_ref()
            .is_err_and(|e| !matches!(e.kind(), InvalidInput | OutOfMemory | Unsupported))
        {
            self.adopt(None);
        }
    }

    /// For resets, which must go ahead even when the card takes no more writes.
    fn flush_if_possible(&mut self) {
        if let Err(error) = self.flush() {
            tracing::warn!("writes from before the reset may be lost: {error}");
        }
    }

    pub fn adopt(&mut self, layout: Option<Layout>) {
        if let Some((cache, layout)) = self.cache.as_ref().zip(layout.as_ref()) {
            cache.store(layout);
        }
        self.layout = layout;
        self.is_ailing = false;
        self.void_mappings();
    }

    pub fn void_mappings(&mut self) {
        self.generation += 1;
        self.decoding = Decoding::default();
        self.unflushed.clear();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // The next owner's first request would cancel a stream that the firmware is still writing.
        if let Err(error) = self.flush() {
            tracing::warn!("writes may be lost at close: {error}");
        }
    }
}
