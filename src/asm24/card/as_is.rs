//! A function's configuration space as it is: nothing is brought up, checked or repaired.
//!
//! This is for looking at a card that another program has set up, or that fails to come up, without
//! changing what is to be seen.

use std::sync::Arc;

use super::session::Shared;
use crate::asm24::link::config::{self, Root};
use crate::asm24::link::{self, Link};
use crate::device::{Features, Identity, check_config_range};
use crate::pci::{self, Address, Bar, Reachable};
use crate::sync::lock;
use crate::{
    Caching, Clock, DmaBuffer, DmaRequest, Error, ErrorKind, Layer, PciDevice, Region, Result,
};

const DISPLAY_CLASS: u32 = 0x03;

/// The functions that can be reached with the bus numbers that the PCI bridges have now.
pub(super) struct Survey {
    session: Shared,
    location: String,
    clock: Clock,
    link: Link,
    functions: Vec<Reachable>,
}

impl Survey {
    pub fn take(session: &Shared, location: &str, clock: Clock) -> Result<Arc<Self>> {
        let traffic = &mut lock(session).traffic;
        let link = link::probe(traffic.protocol()?)?;
        let is_up = link.require_up().is_ok();
        let functions = pci::reachable(&mut Root::new(traffic.protocol()?), is_up)?;
        Ok(Arc::new(Self {
            session: session.clone(),
            location: location.into(),
            clock,
            link,
            functions,
        }))
    }

    pub fn all(self: &Arc<Self>) -> Vec<Box<dyn PciDevice>> {
        self.functions.iter().map(|function| self.open(function)).collect()
    }

    /// The function at `address`, or the card's main one: its first display function, or else its
    /// first that is no bridge.
    pub fn pick(self: &Arc<Self>, address: Option<Address>) -> Result<Box<dyn PciDevice>> {
        let mut functions = self.functions.iter();
        let found = match address {
            Some(at) => functions.find(|found| found.address == Address { domain: None, ..at }),
            None => {
                functions.filter(|f| !f.is_bridge).min_by_key(|f| f.class >> 16 != DISPLAY_CLASS)
            }
        };
        found.map(|function| self.open(function)).ok_or_else(|| {
            let wanted = address.map_or("the card".into(), |at| at.to_string());
            let known: Vec<_> = self.functions.iter().map(|f| f.address.to_string()).collect();
            let message = format!(
                "{wanted} is out of reach as things are: the link is {}, and the bus numbers lead to [{}]",
                self.link,
                known.join(", ")
            );
            Error::new(Layer::Pcie, ErrorKind::NotFound, message)
                .advise("choose one of those, give the bridges bus numbers, or run `usbpci up`")
        })
    }

    fn open(self: &Arc<Self>, function: &Reachable) -> Box<dyn PciDevice> {
        let Reachable { address, id, class, parent, .. } = *function;
        let identity =
            Identity::new(self.location.clone(), address, id as u16, (id >> 16) as u16, class);
        Box::new(AsIs { survey: self.clone(), identity, parent })
    }
}

struct AsIs {
    survey: Arc<Survey>,
    identity: Identity,
    parent: Option<Address>,
}

impl AsIs {
    fn refuse<T>(&self) -> Result<T> {
        let message = format!("{} is open as it is, for config space alone", self.identity.address);
        Err(Error::unsupported(Layer::Bridge, message).advise("call `Bridge::device`"))
    }
}

impl PciDevice for AsIs {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn features(&self) -> Features {
        Features { dma_capacity: Some(0), ..Features::default() }
    }

    fn clock(&self) -> Clock {
        self.survey.clock.clone()
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        let traffic = &mut lock(&self.survey.session).traffic;
        config::read(traffic.protocol()?, self.identity.address, offset, data)
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        let traffic = &mut lock(&self.survey.session).traffic;
        // This process may also have the card's BARs mapped, and the write could move or disable
        // them. So the next access to a BAR checks that first.
        traffic.slot.decoding.in_doubt = true;
        config::write(traffic.protocol()?, self.identity.address, offset, data)
    }

    fn upstream(&self) -> Result<Option<Box<dyn PciDevice>>> {
        self.parent.map(|parent| self.survey.pick(Some(parent))).transpose()
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        self.refuse()
    }

    fn map_bar(&self, _: u8, _: Caching) -> Result<Region> {
        self.refuse()
    }

    fn alloc_dma(&self, _: DmaRequest) -> Result<DmaBuffer> {
        self.refuse()
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }
}
