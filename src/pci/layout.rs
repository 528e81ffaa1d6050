//! Where every function, bus and BAR behind the bridge is.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::registers::{self, HeaderType, WINDOW_GRANULE};
use super::{Address, Bar, BarKind, ResizableBar};
use crate::remedy::Remedy;
use crate::{Error, ErrorKind, Layer, Result};

/// The chip's two ports are on buses 0 and 1.
pub(super) const SLOT_BUS: u8 = 2;
pub(super) const MAX_FUNCTIONS: usize = 1024;
const DISPLAY_CLASS: u32 = 0x03;

/// What a bridge passes on to the bus behind it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Forwarding {
    /// The bus that the bridge is on.
    pub primary: u8,
    /// The bus directly behind it.
    pub secondary: u8,
    /// The highest bus behind it.
    pub subordinate: u8,
    /// Its memory window below 4 GiB, unless that is closed.
    pub memory: Option<Range<u64>>,
    /// Its prefetchable window, unless that is closed.
    pub prefetchable: Option<Range<u64>>,
    /// Whether the prefetchable window takes 64-bit addresses.
    pub prefetchable_is_64_bit: bool,
}

impl Forwarding {
    pub(super) fn read(
        mut read: impl FnMut(u16) -> Result<u32>,
        known_64_bit: bool,
    ) -> Result<Self> {
        let window = |register: u32, base_high: u32, limit_high: u32| {
            let base = u64::from(base_high) << 32 | u64::from(register & 0xfff0) << 16;
            let last = u64::from(limit_high) << 32 | u64::from(register & 0xfff0_0000);
            (base <= last).then(|| base..last.saturating_add(WINDOW_GRANULE))
        };
        let [primary, secondary, subordinate, _] = read(registers::BUS_NUMBERS)?.to_le_bytes();
        let memory = window(read(registers::MEMORY_WINDOW)?, 0, 0);
        let low = read(registers::PREFETCH_WINDOW)?;
        let prefetchable_is_64_bit = known_64_bit || low & 0xf == 1;
        let prefetchable = if prefetchable_is_64_bit {
            window(low, read(registers::PREFETCH_BASE_HIGH)?, read(registers::PREFETCH_LIMIT_HIGH)?)
        } else {
            // A bridge without this window reads zero.
            window(low, 0, 0).filter(|_| low != 0)
        };
        Ok(Self { primary, secondary, subordinate, memory, prefetchable, prefetchable_is_64_bit })
    }

    pub(crate) fn leads_to(&self, bus: u8) -> bool {
        (self.secondary..=self.subordinate).contains(&bus)
    }

    fn windows(&self) -> impl Iterator<Item = Range<u64>> {
        self.memory.iter().chain(&self.prefetchable).cloned()
    }
}

/// One function and the resources that it was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Function {
    /// Where it is.
    pub address: Address,
    /// The vendor ID.
    pub vendor: u16,
    /// The device ID.
    pub device: u16,
    /// Base class, subclass and programming interface.
    pub class: u32,
    /// Its BARs, in order. Those for I/O ports have no address.
    pub bars: Vec<Bar>,
    /// Those of its BARs that can be resized.
    pub resizable: Vec<ResizableBar>,
    /// Its bus numbers and windows, if it is a bridge.
    pub bridge: Option<Forwarding>,
    /// The offset of its power management control register, if it has one.
    pub(crate) power_control: Option<u16>,
}

impl Function {
    pub(super) fn id(&self) -> u32 {
        u32::from(self.device) << 16 | u32::from(self.vendor)
    }

    pub(super) fn is_display(&self) -> bool {
        self.bridge.is_none() && self.class >> 16 == DISPLAY_CLASS
    }

    pub(super) fn is_chip_port(&self) -> bool {
        self.bridge.is_some() && self.address.bus < SLOT_BUS
    }

    pub(super) fn set_bar_size(&mut self, index: u8, size: u64) {
        self.bars.iter_mut().filter(|bar| bar.index == index).for_each(|bar| bar.size = size);
        self.resizable.iter_mut().filter(|bar| bar.index == index).for_each(|bar| bar.size = size);
    }

    /// The addresses that it takes on its own bus.
    pub(super) fn claims(&self) -> impl Iterator<Item = Range<u64>> {
        let range = |bar: &Bar| bar.address.map(|start| start..start.saturating_add(bar.size));
        self.bars.iter().filter_map(range).chain(self.bridge.iter().flat_map(Forwarding::windows))
    }

    fn is_well_formed(&self) -> bool {
        let header = if self.bridge.is_some() { HeaderType::Bridge } else { HeaderType::Endpoint };
        let bar_is_sound = |bar: &Bar| {
            let top = if bar.kind.is_64_bit() { u64::MAX } else { 1 << 32 };
            let fits = |start: u64| {
                start.is_multiple_of(bar.size)
                    && start.checked_add(bar.size).is_some_and(|end| end <= top)
            };
            bar.index <= header.bar_count() - bar.kind.registers()
                && bar.size.is_power_of_two()
                && bar.address.is_none() == (bar.kind == BarKind::Io)
                && bar.address.is_none_or(fits)
        };
        let entry_is_sound = |entry: &ResizableBar| {
            (0x100..0x1000).contains(&entry.control)
                && entry.control.is_multiple_of(4)
                && entry.supports(entry.size)
                && self.bars.iter().any(|bar| (bar.index, bar.size) == (entry.index, entry.size))
        };
        let bridge_is_sound = |bridge: &Forwarding| {
            bridge.primary == self.address.bus
                && bridge.primary < bridge.secondary
                && bridge.secondary <= bridge.subordinate
                && bridge.memory.as_ref().is_none_or(|window| window.end <= 1 << 32)
                && bridge.windows().all(|window| {
                    !window.is_empty() && (window.start | window.end).is_multiple_of(WINDOW_GRANULE)
                })
        };
        self.address.domain.is_none()
            && self.power_control.is_none_or(|offset| offset <= 0x100 && offset.is_multiple_of(4))
            && self.bars.iter().all(bar_is_sound)
            && self.bars.is_sorted_by(|a, b| a.index + a.kind.registers() <= b.index)
            && self.resizable.len() <= self.bars.len()
            && self.resizable.iter().all(entry_is_sound)
            && self.bridge.as_ref().is_none_or(bridge_is_sound)
    }
}

/// The functions behind a bridge, with their bus numbers, windows and BARs.
///
/// Every layout is consistent: deserialising one that is not fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Layout {
    /// In address order, which puts every bridge before what lies behind it.
    functions: Vec<Function>,
}

#[derive(Deserialize)]
struct Unchecked {
    functions: Vec<Function>,
}

impl TryFrom<Unchecked> for Layout {
    type Error = Error;

    fn try_from(layout: Unchecked) -> Result<Self> {
        Self::new(layout.functions)
    }
}

impl Layout {
    pub(super) fn new(functions: Vec<Function>) -> Result<Self> {
        let layout = Self { functions };
        if layout.is_consistent() {
            return Ok(layout);
        }
        Err(Error::invalid(Layer::Pcie, "the layout of the bus contradicts itself")
            .advise(Remedy::BringUpAfresh))
    }

    /// Every function in address order, bridges included.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The function at `address`.
    pub fn function(&self, address: Address) -> Option<&Function> {
        self.functions.iter().find(|function| function.address == address)
    }

    /// The card's main function: its first display controller, or else its first endpoint.
    pub fn main_function(&self) -> Option<&Function> {
        let endpoints = self.functions.iter().filter(|function| function.bridge.is_none());
        endpoints.min_by_key(|function| !function.is_display())
    }

    /// The function at `address`, or an error that lists the ones there are.
    pub(crate) fn require(&self, address: Address) -> Result<&Function> {
        self.function(address).ok_or_else(|| {
            let known: Vec<_> = self.functions.iter().map(|f| f.address.to_string()).collect();
            Error::new(Layer::Pcie, ErrorKind::NotFound, format!("there is no function {address}"))
                .advise(format!("choose one of {}", known.join(", ")))
        })
    }

    fn is_consistent(&self) -> bool {
        let functions = &self.functions;
        functions.len() <= MAX_FUNCTIONS
            && functions.first().is_some_and(|first| first.address == Address::default())
            && functions.is_sorted_by(|a, b| a.address < b.address)
            && functions.iter().all(Function::is_well_formed)
            && functions.chunk_by(|a, b| a.address.bus == b.address.bus).all(|bus| self.nests(bus))
    }

    /// Whether the functions of one bus keep clear of each other, within the bridge above them.
    fn nests(&self, on_bus: &[Function]) -> bool {
        let mut claims: Vec<_> = on_bus.iter().flat_map(Function::claims).collect();
        claims.sort_by_key(|claim| claim.start);
        let bridges = || on_bus.iter().filter_map(|function| function.bridge.as_ref());
        let contains_all = |parent: &Forwarding| {
            let covers = |claim: &Range<u64>| {
                parent
                    .windows()
                    .any(|window| window.start <= claim.start && claim.end <= window.end)
            };
            claims.iter().all(covers) && bridges().all(|bridge| parent.leads_to(bridge.subordinate))
        };
        let bus = on_bus[0].address.bus;
        let mut all_bridges = self.functions.iter().filter_map(|function| function.bridge.as_ref());
        claims.is_sorted_by(|a, b| a.end <= b.start)
            && bridges().is_sorted_by(|a, b| a.subordinate < b.secondary)
            && (bus == 0 || all_bridges.find(|b| b.secondary == bus).is_some_and(contains_all))
    }
}
