//! The chip's two ports and the card below them, routing only as they were programmed.

use std::ops::RangeInclusive;

use super::config_space::{BUS_MASTER, MEMORY_ENABLE};
use super::function::Function;
use super::rules::Rules;
use super::spec::{FunctionSpec, Position, Role};

pub(super) const CHIP_UPSTREAM: usize = 0;
pub(super) const CHIP_DOWNSTREAM: usize = 1;
pub(super) const FIRST_ON_CARD: usize = 2;

/// Functions in depth-first order, which refer to each other by index.
pub(super) struct Tree {
    pub functions: Vec<Function>,
    pub link_up: bool,
}

/// Why a configuration request reached no function.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    /// A function could be there, but is not.
    Function,
    /// A device could be on the bus below this bridge, but is not.
    Device(usize),
    /// The link is down or held in reset.
    Link,
    /// No device can be there.
    Impossible,
}

/// Who decodes a memory address.
#[derive(Clone)]
pub(super) struct Decode {
    /// The addresses around it that decode in the same way.
    pub span: RangeInclusive<u64>,
    pub target: Option<Target>,
    /// Two functions on one bus that both take the address.
    pub overlap: Option<(usize, usize)>,
    /// The last bridge that passed the request on.
    pub reached: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub function: usize,
    pub bar: u8,
    pub start: u64,
}

impl Decode {
    /// Whether `range` holds `address`. Narrows the span to where the answer is the same.
    fn test(&mut self, range: &RangeInclusive<u64>, address: u64) -> bool {
        let (start, end) = match (*range.start(), *range.end()) {
            (start, _) if address < start => (0, start - 1),
            (_, end) if address > end => (end + 1, u64::MAX),
            inside => inside,
        };
        self.span = start.max(*self.span.start())..=end.min(*self.span.end());
        range.contains(&address)
    }
}

impl Tree {
    /// `card` lists each function after the bridge above it.
    pub fn new(card: Vec<FunctionSpec>) -> Self {
        let port = |role| FunctionSpec {
            id: (0x1b21, 0x2464),
            class: 0x06_0400,
            role,
            // The chip's images of its ports have the link capabilities at 0x8c.
            express: Some(0x80),
            prefetchable_bits: 64,
            ..FunctionSpec::default()
        };
        let mut functions = vec![Function::new(port(Role::UpstreamPort), None)];
        let mut above = vec![CHIP_UPSTREAM];
        for spec in std::iter::once(port(Role::DownstreamPort)).chain(card) {
            let index = functions.len();
            above.truncate(spec.path.len() + 1);
            let parent = above[above.len() - 1];
            functions[parent].children.push(index);
            functions.push(Function::new(spec, Some(parent)));
            above.push(index);
        }
        Self { functions, link_up: false }
    }

    /// Every function below `bridge`.
    pub fn below(&self, bridge: usize) -> RangeInclusive<usize> {
        let mut last = bridge;
        while let Some(&child) = self.functions[last].children.last() {
            last = child;
        }
        bridge + 1..=last
    }

    /// Whether requests can cross from `bridge` to the bus below it.
    pub fn is_open(&self, bridge: usize) -> bool {
        (self.link_up || bridge != CHIP_DOWNSTREAM) && !self.functions[bridge].is_resetting_bus()
    }

    /// Finds the target of a configuration request, recording requests that make no sense.
    pub fn route_config(
        &self,
        type_1: bool,
        bus: u8,
        position: Position,
        rules: &Rules,
    ) -> Result<usize, Miss> {
        let name = format_args!("{bus:02x}:{position}");
        if type_1 == (bus == 0) {
            let detail = format_args!("type {} request for {name}", u8::from(type_1));
            rules.forbidden("request-type", detail);
            if type_1 {
                return Err(Miss::Impossible);
            }
        }
        if !type_1 {
            if position.device != 0 {
                let detail = format_args!("{name} is an alias of the chip's upstream port");
                rules.tolerated("impossible-probe", detail);
            }
            return self.pick(&[CHIP_UPSTREAM], bus, position, rules);
        }

        let bridge = self.bridge_to(bus, position, rules)?;
        let bridge_function = &self.functions[bridge];
        if bridge_function.spec.role == Role::DownstreamPort && position.device != 0 {
            let detail = format_args!("{name} is on a link, where only device 0 can be");
            rules.tolerated("impossible-probe", detail);
            return Err(Miss::Impossible);
        }
        let mut device = bridge_function.children.clone();
        device.retain(|&child| self.functions[child].position().device == position.device);
        if device.is_empty() {
            if position.function != 0 {
                let detail = format_args!("{name} belongs to a device with no function 0");
                rules.tolerated("impossible-probe", detail);
            }
            return Err(Miss::Device(bridge));
        }
        self.pick(&device, bus, position, rules)
    }

    /// Follows the bus numbers down to the bridge whose secondary bus is `bus`.
    fn bridge_to(&self, bus: u8, position: Position, rules: &Rules) -> Result<usize, Miss> {
        let name = format_args!("{bus:02x}:{position}");
        let mut candidates = &[CHIP_UPSTREAM][..];
        loop {
            let mut takers = candidates.iter().filter_map(|&index| {
                let buses = self.functions[index].buses().filter(|buses| buses.contains(&bus))?;
                Some((index, *buses.start()))
            });
            let Some((index, secondary)) = takers.next() else {
                rules.tolerated("unrouted-bus", format_args!("no bridge leads to {name}"));
                return Err(Miss::Impossible);
            };
            let bridge = &self.functions[index];
            if let Some((other, _)) = takers.next() {
                let other = &self.functions[other];
                rules.forbidden("overlap", format_args!("{bridge} and {other} both take {name}"));
            }
            if bridge.is_resetting_bus() {
                let detail = format_args!("request for {name} while {bridge} holds it in reset");
                rules.forbidden("too-soon-after-reset", detail);
            }
            if !self.is_open(index) {
                return Err(Miss::Link);
            }
            if secondary == bus {
                return Ok(index);
            }
            candidates = &bridge.children;
        }
    }

    /// Picks one of a device's functions.
    fn pick(
        &self,
        device: &[usize],
        bus: u8,
        position: Position,
        rules: &Rules,
    ) -> Result<usize, Miss> {
        let number = |index: usize| self.functions[index].position().function;
        if let Some(&found) = device.iter().find(|&&index| number(index) == position.function) {
            return Ok(found);
        }
        if device.iter().any(|&index| self.functions[index].spec.multi_function) {
            return Err(Miss::Function);
        }
        let detail = format_args!("{bus:02x}:{position} belongs to a single-function device");
        rules.tolerated("impossible-probe", detail);
        Err(Miss::Impossible)
    }

    /// Finds the BAR that a memory request from the host reaches.
    pub fn route_memory(&self, address: u64) -> Decode {
        let mut decode = Decode { span: 0..=u64::MAX, target: None, overlap: None, reached: None };
        self.offer(&[CHIP_UPSTREAM], address, &mut decode);
        decode
    }

    fn offer(&self, bus: &[usize], address: u64, decode: &mut Decode) {
        let mut first_taker = None;
        let mut take = |index, decode: &mut Decode| match first_taker {
            Some(first) => decode.overlap = Some((first, index)),
            None => first_taker = Some(index),
        };
        for &index in bus {
            let function = &self.functions[index];
            if !function.is_enabled(MEMORY_ENABLE) {
                continue;
            }
            for (bar, range) in function.bars() {
                if decode.test(&range, address) {
                    take(index, decode);
                    let target = Target { function: index, bar, start: *range.start() };
                    decode.target.get_or_insert(target);
                }
            }
            // A bridge's own two windows may overlap, since both lead to the same bus.
            if function.windows().filter(|window| decode.test(window, address)).count() > 0 {
                take(index, decode);
                decode.reached = Some(index);
                if self.is_open(index) {
                    self.offer(&function.children, address, decode);
                }
            }
        }
    }

    /// Why `master` cannot reach `range` in the chip by DMA, if it cannot.
    pub fn dma_obstacle(&self, master: usize, range: &RangeInclusive<u64>) -> Option<String> {
        let meets = |other: RangeInclusive<u64>| {
            other.start() <= range.end() && range.start() <= other.end()
        };
        let mut next = Some(master);
        while let Some(index) = next {
            let function = &self.functions[index];
            if !function.is_enabled(BUS_MASTER) {
                return Some(format!("bus mastering is off in {function}"));
            }
            if index != master && !self.is_open(index) {
                return Some(format!("the link below {function} is down"));
            }
            if function.windows().any(meets) {
                return Some(format!("a window of {function} covers it"));
            }
            // A switch hands the request to any other port that decodes it.
            let switch = function.parent.map(|parent| &self.functions[parent]);
            let switch = switch.filter(|switch| switch.spec.role != Role::DownstreamPort);
            let neighbours = switch.into_iter().flat_map(|switch| {
                switch.children.iter().map(|&child| &self.functions[child]).chain([switch])
            });
            for other in neighbours.filter(|other| other.is_enabled(MEMORY_ENABLE)) {
                if other.windows().chain(other.bars().map(|(_, range)| range)).any(meets) {
                    return Some(format!("{other} decodes it"));
                }
            }
            next = function.parent;
        }
        None
    }
}
