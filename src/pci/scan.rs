//! Finding the functions, numbering the buses and sizing the BARs.
//!
//! The scan is depth-first and works from any earlier state. It probes only where a device can be:
//! function 00.0 on the chip's two buses, whose upstream port answers at every device number;
//! device 0 behind a downstream or root port; and all 32 devices elsewhere. Functions 1 to 7 are
//! probed only on a multi-function device. One is absent if its request fails or its IDs are all
//! ones or zeros. A failed request is tried again, so a switch's empty places cost the most.

use super::bus::Config;
use super::layout::{MAX_FUNCTIONS, SLOT_BUS};
use super::registers::{self, HeaderType};
use super::{
    Address, Bar, BarKind, CapabilityId, Forwarding, Function, PortType, ResizableBar, capability,
    power, resizable, secondary_reset,
};
use crate::{Error, ErrorKind, Layer, Result};

const SMALLEST_RESIZABLE: u64 = 1 << 20;

/// Every function in address order. Afterwards the buses are numbered, nothing decodes, and
/// the BAR registers hold no address.
pub(super) fn scan(config: &mut Config) -> Result<Vec<Function>> {
    let mut scan = Scan { config, functions: Vec::new(), last_bus: 0 };
    scan.bus(0, 1)?;
    Ok(scan.functions)
}

struct Scan<'a, 'bus> {
    config: &'a mut Config<'bus>,
    functions: Vec<Function>,
    last_bus: u8,
}

/// A bridge that has no bus numbers yet.
struct Pending {
    position: usize,
    devices_behind: u8,
}

impl Scan<'_, '_> {
    fn bus(&mut self, bus: u8, devices: u8) -> Result<()> {
        let mut bridges = Vec::new();
        for device in 0..devices {
            self.device(bus, device, &mut bridges)?;
        }
        // Numbers left from before could claim the buses that an earlier sibling is about to get.
        for bridge in bridges.iter().skip(1) {
            let at = self.functions[bridge.position].address;
            self.config.write_u32(at, registers::BUS_NUMBERS, bus.into())?;
        }
        bridges.into_iter().try_for_each(|bridge| self.descend(bridge))
    }

    fn device(&mut self, bus: u8, device: u8, bridges: &mut Vec<Pending>) -> Result<()> {
        for number in 0..8 {
            let at = Address::new(bus, device, number);
            let id = match number {
                0 if bus <= SLOT_BUS => Some(self.config.wait_for(at)?),
                _ => self.config.probe(at)?,
            };
            let Some(id) = id else { if number == 0 { break } else { continue } };
            if self.functions.len() == MAX_FUNCTIONS {
                return Err(too_large(format!("{at} is one more than {MAX_FUNCTIONS} functions")));
            }
            let header = self.config.read(at, registers::HEADER)?;
            let (function, port) = inspect(self.config, at, id, header)?;
            let is_chip_port = function.is_chip_port();
            if function.bridge.is_some() {
                let is_narrow = is_chip_port || port.is_some_and(PortType::leads_to_link);
                let devices_behind = if is_narrow { 1 } else { 32 };
                bridges.push(Pending { position: self.functions.len(), devices_behind });
            }
            self.functions.push(function);
            if is_chip_port || number == 0 && header & registers::MULTI_FUNCTION == 0 {
                break;
            }
        }
        Ok(())
    }

    fn descend(&mut self, Pending { position, devices_behind }: Pending) -> Result<()> {
        let at = self.functions[position].address;
        let secondary = self.last_bus.checked_add(1).ok_or_else(|| {
            too_large(format!("all 256 bus numbers are taken, and the bridge {at} needs one"))
        })?;
        self.last_bus = secondary;
        self.config.write(at, registers::BUS_NUMBERS, &[at.bus, secondary, u8::MAX, 0])?;
        self.bus(secondary, devices_behind)?;
        if let Some(bridge) = &mut self.functions[position].bridge {
            (bridge.secondary, bridge.subordinate) = (secondary, self.last_bus);
        }
        self.config.write(at, registers::BUS_NUMBERS, &[at.bus, secondary, self.last_bus, 0])
    }
}

fn too_large(message: String) -> Error {
    Error::new(Layer::Pcie, ErrorKind::OutOfMemory, message)
        .advise("remove a switch, or run `usbpci reset bus` if there are nothing like so many")
}

/// Stops a function and learns what it needs.
fn inspect(
    config: &mut Config,
    at: Address,
    id: u32,
    header: u32,
) -> Result<(Function, Option<PortType>)> {
    let header_type = HeaderType::of(header);
    let is_bridge = header_type == HeaderType::Bridge;
    let is_chip_port = is_bridge && at.bus < SLOT_BUS;
    let class = config.read(at, registers::CLASS_AND_REVISION)? >> 8;
    config.write_u16(at, registers::COMMAND, 0)?;

    let capabilities = if is_chip_port {
        Vec::new()
    } else {
        let mut read = config.reader(at);
        capability::standard(|o| if o == registers::HEADER { Ok(header) } else { read(o) })?
    };
    let find = |id| capabilities.iter().find(|capability| capability.id == id);
    let power_control = find(CapabilityId::POWER).map(|found| found.offset + power::CONTROL);
    power::wake(config, at, power_control)?;
    let express = find(CapabilityId::EXPRESS);

    let bars = size_bars(config, at, header_type.bar_count())?;
    let may_resize = express.is_some() && bars.iter().any(|bar| bar.size >= SMALLEST_RESIZABLE);
    let resizable = if may_resize { find_resizable(config, at, &bars)? } else { Vec::new() };
    let bridge = if is_bridge {
        secondary_reset::release_bus(config, at)?;
        // The chip's 64-bit windows are known to work; what their type bits read is not known.
        let is_wide = is_chip_port || config.read(at, registers::PREFETCH_WINDOW)? & 0xf == 1;
        Some(Forwarding {
            primary: at.bus,
            secondary: 0,
            subordinate: 0,
            memory: None,
            prefetchable: None,
            prefetchable_is_64_bit: is_wide,
        })
    } else {
        None
    };
    let (vendor, device) = (id as u16, (id >> 16) as u16);
    let function =
        Function { address: at, vendor, device, class, bars, resizable, bridge, power_control };
    Ok((function, express.and_then(PortType::of)))
}

fn size_bars(config: &mut Config, at: Address, count: u8) -> Result<Vec<Bar>> {
    let mut writable_bits = |index| {
        config.write_u32(at, registers::bar(index), u32::MAX)?;
        config.read(at, registers::bar(index))
    };
    let mut bars = Vec::new();
    let mut index = 0;
    while index < count {
        let low = Some(writable_bits(index)?).filter(|&low| low != u32::MAX).unwrap_or(0);
        let kind = BarKind::of(low, index + 1 == count);
        let mask = match low & kind.address_mask() {
            // Only a BAR of 4 GiB or more has its size in the upper half.
            0 if kind.is_64_bit() => u64::from(writable_bits(index + 1)?) << 32,
            mask if kind == BarKind::Io || mask.leading_ones() == mask.count_ones() => mask.into(),
            _ => {
                tracing::warn!("{at}: BAR {index} sizes as {low:#010x}, so it is not a BAR");
                0
            }
        };
        if mask != 0 {
            bars.push(Bar::new(index, kind, None, 1 << mask.trailing_zeros()));
        }
        index += kind.registers();
    }
    Ok(bars)
}

/// The entries that agree with the BARs as they were sized, one for each BAR at most.
fn find_resizable(config: &mut Config, at: Address, bars: &[Bar]) -> Result<Vec<ResizableBar>> {
    let mut read = config.reader(at);
    let Some(found) = capability::find_extended(&mut read, CapabilityId::RESIZABLE_BAR)? else {
        return Ok(Vec::new());
    };
    let entries = resizable::read_entries(read, found.offset)?;
    let entry_for = |bar: &Bar| {
        let entry = *entries.iter().find(|entry| entry.index == bar.index)?;
        (entry.size == bar.size && entry.supports(bar.size)).then_some(entry)
    };
    Ok(bars.iter().filter(|bar| bar.kind != BarKind::Io).filter_map(entry_for).collect())
}
