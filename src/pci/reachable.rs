//! Finding the functions by reads alone, with the bus numbers that the bridges have now.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::bus::Config;
use super::layout::MAX_FUNCTIONS;
use super::program::if_answering;
use super::registers::{self, HeaderType, SECONDARY_BUS_RESET};
use super::{Address, CapabilityId, ConfigBus, PortType, find_capability};
use crate::Result;

/// The chip's two ports lie above the slot.
const SLOT_DEPTH: usize = 2;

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
    let mut walk = Walk { config, link_is_up, found: Vec::new(), visited: [false; 256] };
    walk.bus(None, 0..=u8::MAX, 0, 1)?;
    walk.found.sort_by_key(|function| function.address);
    Ok(walk.found)
}

struct Walk<'a> {
    config: Config<'a>,
    link_is_up: bool,
    found: Vec<Reachable>,
    visited: [bool; 256],
}

impl Walk<'_> {
    /// Visits the first of `buses`, which are those that `parent` passes on.
    fn bus(
        &mut self,
        parent: Option<Address>,
        buses: RangeInclusive<u8>,
        depth: usize,
        devices: u8,
    ) -> Result<()> {
        let bus = *buses.start();
        if std::mem::replace(&mut self.visited[usize::from(bus)], true) {
            return Ok(());
        }
        for device in 0..devices {
            for number in 0..8 {
                let address = Address::new(bus, device, number);
                let id = if_answering(self.config.probe(address))?.flatten();
                let Some(id) = id.filter(|_| self.found.len() < MAX_FUNCTIONS) else {
                    if number == 0 { break } else { continue }
                };
                let header = self.config.read(address, registers::HEADER)?;
                let class = self.config.read(address, registers::CLASS_AND_REVISION)? >> 8;
                let is_bridge = HeaderType::of(header) == HeaderType::Bridge;
                self.found.push(Reachable { address, id, class, is_bridge, parent });
                if is_bridge {
                    self.descend(address, *buses.end(), depth + 1)?;
                }
                if depth < SLOT_DEPTH || number == 0 && header & registers::MULTI_FUNCTION == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    fn descend(&mut self, bridge: Address, last_routed: u8, depth: usize) -> Result<()> {
        let [_, first, last, _] = self.config.read(bridge, registers::BUS_NUMBERS)?.to_le_bytes();
        let buses = first..=last.min(last_routed);
        if first <= bridge.bus
            || buses.is_empty()
            || depth == SLOT_DEPTH && !self.link_is_up
            || self.config.read_u16(bridge, registers::BRIDGE_CONTROL)? & SECONDARY_BUS_RESET != 0
        {
            return Ok(());
        }
        let is_narrow = depth <= SLOT_DEPTH || {
            let express = find_capability(self.config.reader(bridge), CapabilityId::EXPRESS)?;
            express.as_ref().and_then(PortType::of).is_some_and(PortType::leads_to_link)
        };
        self.bus(Some(bridge), buses, depth, if is_narrow { 1 } else { 32 })
    }
}
