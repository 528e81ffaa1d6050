//! Walking the bus tree by reads alone, with the bus numbers that the bridges have now.
//!
//! The walk is depth-first. It enters no bus twice, so it ends whatever the bridges claim.

use std::ops::RangeInclusive;

use super::Address;
use super::registers::{self, HeaderType};
use crate::Result;

/// How many bridges lie above the slot: the chip's two ports.
pub(crate) const SLOT_DEPTH: usize = 2;

/// Makes the requests of a [`walk`], and keeps what it wants to know.
pub(crate) trait Visitor {
    /// Looks for a function at `address`, below the bridge `parent`. Returns its header dword.
    fn visit(&mut self, address: Address, parent: Option<Address>) -> Result<Option<u32>>;

    fn read(&mut self, address: Address, offset: u16) -> Result<u32>;

    /// How many device numbers to try on the bus behind `bridge`, or `None` to leave it out.
    /// `depth` counts the bridges above that bus.
    fn devices_behind(&mut self, bridge: Address, depth: usize) -> Result<Option<u8>>;

    /// A bridge has no usable bus numbers, which hides what is behind it.
    fn found_unnumbered_bridge(&mut self) {}

    /// Nothing has answered on `bus`.
    fn found_empty_bus(&mut self, _bus: u8, _parent: Option<Address>) {}
}

/// Visits each bridge before what lies behind it.
pub(crate) fn walk(visitor: &mut dyn Visitor) -> Result<()> {
    Walk { visitor, entered: [false; 256] }.bus(None, 0..=u8::MAX, 0, 1)
}

struct Walk<'a> {
    visitor: &'a mut dyn Visitor,
    entered: [bool; 256],
}

impl Walk<'_> {
    /// Walks the first of `buses`, which are those that `parent` passes on.
    fn bus(
        &mut self,
        parent: Option<Address>,
        buses: RangeInclusive<u8>,
        depth: usize,
        devices: u8,
    ) -> Result<()> {
        let (bus, mut is_empty) = (*buses.start(), true);
        self.entered[usize::from(bus)] = true;
        for device in 0..devices {
            for number in 0..8 {
                let address = Address::new(bus, device, number);
                let Some(header) = self.visitor.visit(address, parent)? else {
                    if number == 0 { break } else { continue }
                };
                is_empty = false;
                if HeaderType::of(header) == HeaderType::Bridge {
                    self.descend(address, *buses.end(), depth + 1)?;
                }
                if depth < SLOT_DEPTH || number == 0 && header & registers::MULTI_FUNCTION == 0 {
                    break;
                }
            }
        }
        if is_empty {
            self.visitor.found_empty_bus(bus, parent);
        }
        Ok(())
    }

    fn descend(&mut self, bridge: Address, last_routed: u8, depth: usize) -> Result<()> {
        let [_, first, last, _] = self.visitor.read(bridge, registers::BUS_NUMBERS)?.to_le_bytes();
        let buses = first..=last.min(last_routed);
        if first <= bridge.bus || buses.is_empty() || self.entered[usize::from(first)] {
            self.visitor.found_unnumbered_bridge();
        } else if let Some(devices) = self.visitor.devices_behind(bridge, depth)? {
            self.bus(Some(bridge), buses, depth, devices)?;
        }
        Ok(())
    }
}
