//! The card as the driver last knew it.

use std::time::Duration;

use super::layout_cache::LayoutCache;
use crate::asm24::link::config::Root;
use crate::asm24::options::Options;
use crate::asm24::protocol::Protocol;
use crate::pci::{self, Address, Function, Layout, Policy};
use crate::{Error, ErrorKind, Layer, Result};

/// The bases are those known to work with AMD cards, and lie above the chip's DMA addresses.
pub(crate) const POLICY: Policy = Policy {
    mem32: 0x1000_0000..1 << 32,
    mem64: 0x8_0000_0000..1 << 40,
    retry_timeout: Duration::from_secs(5),
    grow_bars: true,
};

/// What is known about whether the card still decodes its BARs. Streams report no errors,
/// so what a driver may have changed is checked before an access.
#[derive(Default)]
pub(crate) struct Decoding {
    /// Whether a driver's configuration write may have changed the layout.
    pub in_doubt: bool,
    pub switched_off: Vec<Address>,
    /// When a read last showed that the card decodes.
    pub seen_alive: Duration,
}

impl Decoding {
    pub fn is_as_assigned(&self) -> bool {
        !self.in_doubt && self.switched_off.is_empty()
    }
}

pub(crate) struct Slot {
    pub protocol: Box<dyn Protocol>,
    pub layout: Option<Layout>,
    /// Counts the times that BARs may have moved, which voids their mappings.
    pub generation: u64,
    pub decoding: Decoding,
    /// The functions with accesses that no read has yet proved.
    pub unflushed: Vec<Address>,
    /// Whether the card was last seen reset, unreachable or dead.
    pub(super) is_ailing: bool,
    pub(super) may_reset: bool,
    pub link_timeout: Duration,
    pub max_link_speed: Option<pci::LinkSpeed>,
    pub grow_bars: bool,
    cache: Option<LayoutCache>,
}

pub(crate) fn not_up() -> Error {
    Error::new(Layer::Pcie, ErrorKind::Stale, "the card has not been brought up")
        .advise("call `Bridge::up`")
}

impl Slot {
    pub fn new(mut protocol: Box<dyn Protocol>, options: &Options) -> Self {
        let info = protocol.port().info();
        Self {
            cache: options.layout_cache.as_ref().map(|directory| LayoutCache::new(directory, info)),
            protocol,
            layout: None,
            generation: 0,
            decoding: Decoding::default(),
            unflushed: Vec::new(),
            is_ailing: false,
            may_reset: options.may_reset,
            link_timeout: options.link_timeout,
            max_link_speed: options.max_link_speed,
            grow_bars: options.grow_bars,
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

    /// Has the next flush look at `function`.
    pub fn confirm_at_flush(&mut self, function: Address) {
        if !self.unflushed.contains(&function) {
            self.unflushed.push(function);
        }
    }

    pub fn restart(&mut self) -> Result<()> {
        self.adopt(None);
        match self.protocol.restart() {
            // A bridge that is restarting is as silent as one that has hung.
            Err(error) if error.kind() == ErrorKind::Timeout => Ok(()),
            outcome => outcome,
        }
    }
}
