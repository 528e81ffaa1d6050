//! Finding the functions by reads alone, with the bus numbers that the bridges have now.

use std::time::Duration;

use super::bus::Config;
use super::layout::MAX_FUNCTIONS;
use super::program::if_answering;
use super::registers::{self, HeaderType, SECONDARY_BUS_RESET};
use super::walk::{SLOT_DEPTH, Visitor, walk};
use super::{Address, CapabilityId, ConfigBus, PortType, find_capability};
use crate::Result;

/// A function that a request can reach.
#[derive(Clone)]
pub(crate) struct Reachable {
    pub address: Address,
    pub id: u32,
    pub class: u32,
    pub is_bridge: bool,
    /// The bridge above it.
    pub parent: Option<Address>,
}

/// In address order. It sends no request that the bridges would not route.
pub(crate) fn reachable(bus: &mut dyn ConfigBus, link_is_up: bool) -> Result<Vec<Reachable>> {
    // A function that asks for a retry is left out, not waited for.
    let config = Config::new(bus, Duration::ZERO);
    let mut search = Search { config, link_is_up, found: Vec::new() };
    walk(&mut search)?;
    search.found.sort_by_key(|function| function.address);
    Ok(search.found)
}

struct Search<'a> {
    config: Config<'a>,
    link_is_up: bool,
    found: Vec<Reachable>,
}

impl Visitor for Search<'_> {
    fn visit(&mut self, address: Address, parent: Option<Address>) -> Result<Option<u32>> {
        let id = if_answering(self.config.probe(address))?.flatten();
        let Some(id) = id.filter(|_| self.found.len() < MAX_FUNCTIONS) else { return Ok(None) };
        let header = self.config.read(address, registers::HEADER)?;
        let class = self.config.read(address, registers::CLASS_AND_REVISION)? >> 8;
        let is_bridge = HeaderType::of(header) == HeaderType::Bridge;
        self.found.push(Reachable { address, id, class, is_bridge, parent });
        Ok(Some(header))
    }

    fn read(&mut self, address: Address, offset: u16) -> Result<u32> {
        self.config.read(address, offset)
    }

    fn devices_behind(&mut self, bridge: Address, depth: usize) -> Result<Option<u8>> {
        if depth == SLOT_DEPTH && !self.link_is_up
            || self.config.read_u16(bridge, registers::BRIDGE_CONTROL)? & SECONDARY_BUS_RESET != 0
        {
            return Ok(None);
        }
        let is_narrow = depth <= SLOT_DEPTH || {
            let express = find_capability(self.config.reader(bridge), CapabilityId::EXPRESS)?;
            express.as_ref().and_then(PortType::of).is_some_and(PortType::leads_to_link)
        };
        Ok(Some(if is_narrow { 1 } else { 32 }))
    }
}
