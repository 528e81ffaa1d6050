//! Writing a layout to the hardware, and checking that it is still there.

use std::ops::Range;
use std::time::Duration;

use super::bus::Config;
use super::registers::{self, COMMAND_BUS_MASTER, COMMAND_MEMORY, SECONDARY_BUS_RESET};
use super::{
    Address, ConfigBus, Forwarding, Function, Layout, Policy, ResizableBar, plan, power, scan,
};
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

pub(super) const ENABLED: u16 = COMMAND_MEMORY | COMMAND_BUS_MASTER;
const HEADER_SIZE: u16 = 0x40;

/// Numbers the buses, places the BARs and enables every function, from any earlier state.
pub(crate) fn bring_up(bus: &mut dyn ConfigBus, policy: &Policy) -> Result<Layout> {
    let config = &mut Config::new(bus, policy.retry_timeout);
    let layout = plan::plan(scan::scan(config)?, policy)?;
    layout.functions().iter().try_for_each(|function| write_addresses(config, function))?;
    enable(config, &layout)?;
    Ok(layout)
}

/// How the hardware compares with a layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Intact,
    /// These functions sleep. The rest is intact, as far as sleeping bridges let it be seen.
    Asleep(Vec<Address>),
    Changed,
}

/// Tells by reads alone whether the hardware is set up as `layout` says.
pub(crate) fn confirm(bus: &mut dyn ConfigBus, layout: &Layout) -> Result<Verdict> {
    // A function that asks for a retry has been reset, so there is nothing to wait for.
    let config = &mut Config::new(bus, Duration::ZERO);
    let mut asleep: Vec<&Function> = Vec::new();
    // In address order, the route to a bus has been checked before the bus is used.
    for function in layout.functions() {
        let mut sleeping_bridges = asleep.iter().filter_map(|other| other.bridge.as_ref());
        if sleeping_bridges.any(|bridge| bridge.leads_to(function.address.bus)) {
            continue;
        }
        match if_answering(sleeps_if_set_up(config, function))?.flatten() {
            Some(sleeps) => asleep.extend(sleeps.then_some(function)),
            None => {
                tracing::debug!("{} is no longer set up as it was", function.address);
                return Ok(Verdict::Changed);
            }
        }
    }
    let asleep = Vec::from_iter(asleep.iter().map(|function| function.address));
    Ok(if asleep.is_empty() { Verdict::Intact } else { Verdict::Asleep(asleep) })
}

fn sleeps_if_set_up(config: &mut Config, function: &Function) -> Result<Option<bool>> {
    let Function { address, power_control, .. } = *function;
    config.bus.read_ahead(address, 0..power_control.map_or(HEADER_SIZE, |offset| offset + 4))?;
    let is_set_up = is_running(config, function)?;
    is_set_up.then(|| power::is_asleep(config, address, power_control)).transpose()
}

/// Programs a known layout again after a link reset. It fails as `Stale` if the card is another.
pub(crate) fn restore(bus: &mut dyn ConfigBus, layout: &Layout, policy: &Policy) -> Result<()> {
    let config = &mut Config::new(bus, policy.retry_timeout);
    layout.functions().iter().try_for_each(|function| reprogram(config, function))?;
    enable(config, layout)
}

/// Gives one BAR a new size and moves what must move. If there is no room, it writes nothing.
pub(crate) fn resize_bar(
    bus: &mut dyn ConfigBus,
    layout: &Layout,
    at: Address,
    index: u8,
    size: u64,
    policy: &Policy,
) -> Result<Layout> {
    check_resizable(layout.require(at)?, index, size)?;
    let mut functions = layout.functions().to_vec();
    functions.iter_mut().filter(|f| f.address == at).for_each(|f| f.set_bar_size(index, size));
    let resized = plan::place(functions, policy)?;

    let config = &mut Config::new(bus, policy.retry_timeout);
    let pairs = resized.functions().iter().zip(layout.functions());
    let moving: Vec<_> = pairs.filter(|(new, old)| new != old).map(|(new, _)| new).collect();
    let mut commands = Vec::new();
    for function in moving.iter().rev() {
        commands.push((function.address, config.read_u16(function.address, registers::COMMAND)?));
        config.write_u16(function.address, registers::COMMAND, 0)?;
    }
    moving.iter().try_for_each(|function| write_addresses(config, function))?;
    for (at, command) in commands.into_iter().rev() {
        config.write_u16(at, registers::COMMAND, command)?;
    }
    Ok(resized)
}

fn check_resizable(function: &Function, index: u8, size: u64) -> Result<()> {
    let at = function.address;
    let is_unchanged = function.bars.iter().any(|bar| (bar.index, bar.size) == (index, size));
    match function.resizable.iter().find(|entry| entry.index == index) {
        _ if is_unchanged => Ok(()),
        Some(entry) if entry.supports(size) => Ok(()),
        Some(entry) => {
            let sizes: Vec<_> = entry.sizes().map(|size| Size(size).to_string()).collect();
            Err(Error::invalid(
                Layer::Pcie,
                format!("BAR {index} of {at} cannot be {}", Size(size)),
            )
            .advise(format!("choose one of {}", sizes.join(", "))))
        }
        None => {
            let indices: Vec<_> = function.resizable.iter().map(|entry| entry.index).collect();
            Err(Error::unsupported(Layer::Pcie, format!("BAR {index} of {at} is not resizable"))
                .advise(format!("its resizable BARs are {indices:?}")))
        }
    }
}

fn enable(config: &mut Config, layout: &Layout) -> Result<()> {
    let mut addresses = layout.functions().iter().map(|function| function.address);
    addresses.try_for_each(|at| config.write_u16(at, registers::COMMAND, ENABLED))
}

/// Waits for a function, checks that it is the same, and gives it its place with decoding off.
pub(super) fn reprogram(config: &mut Config, function: &Function) -> Result<()> {
    let Function { address: at, vendor, device, .. } = *function;
    let id = config.wait_for(at)?;
    if id != function.id() {
        let now = format!("{:04x}:{:04x}", id as u16, id >> 16);
        let message = format!("{at} was {vendor:04x}:{device:04x} and is now {now}");
        return Err(Error::new(Layer::Pcie, ErrorKind::Stale, message).advise("run `usbpci up`"));
    }
    power::wake(config, at, function.power_control)?;
    config.write_u16(at, registers::COMMAND, 0)?;
    if let Some(Forwarding { primary, secondary, subordinate, .. }) = function.bridge {
        config.write(at, registers::BUS_NUMBERS, &[primary, secondary, subordinate, 0])?;
    }
    write_addresses(config, function)
}

/// Sizes, BARs and windows. Decoding must be off.
fn write_addresses(config: &mut Config, function: &Function) -> Result<()> {
    let at = function.address;
    // Sizes come first, since a new size voids the BAR's address.
    for entry in adjustable(function) {
        config.write_u32(at, entry.control, entry.control_value())?;
    }
    for bar in &function.bars {
        let address = bar.address.unwrap_or(0);
        config.write_u32(at, registers::bar(bar.index), address as u32)?;
        if bar.kind.is_64_bit() {
            config.write_u32(at, registers::bar(bar.index + 1), (address >> 32) as u32)?;
        }
    }
    let Some(bridge) = &function.bridge else {
        return config.write_u32(at, registers::ENDPOINT_ROM, 0);
    };
    config.write_u32(at, registers::BRIDGE_ROM, 0)?;
    // Unused windows are closed, since after a reset they cover address 0.
    config.write_u16(at, registers::IO_WINDOW, 0x00f0)?;
    config.write_u32(at, registers::IO_WINDOW_HIGH, 0)?;
    config.write_u32(at, registers::MEMORY_WINDOW, window_registers(&bridge.memory)[0])?;
    let [low, base_high, limit_high] = window_registers(&bridge.prefetchable);
    config.write_u32(at, registers::PREFETCH_WINDOW, low)?;
    if bridge.prefetchable_is_64_bit {
        config.write_u32(at, registers::PREFETCH_BASE_HIGH, base_high)?;
        config.write_u32(at, registers::PREFETCH_LIMIT_HIGH, limit_high)?;
    }
    Ok(())
}

/// The base-and-limit register, then the upper halves of base and limit.
pub(super) fn window_registers(window: &Option<Range<u64>>) -> [u32; 3] {
    let Some(window) = window else { return [registers::CLOSED_WINDOW, 0, 0] };
    let (base, last) = (window.start, window.end - 1);
    let low = (base >> 16) as u32 & 0xfff0 | last as u32 & 0xfff0_0000;
    [low, (base >> 32) as u32, (last >> 32) as u32]
}

fn adjustable(function: &Function) -> impl Iterator<Item = &ResizableBar> {
    function.resizable.iter().filter(|entry| entry.sizes().nth(1).is_some())
}

fn is_running(config: &mut Config, function: &Function) -> Result<bool> {
    let needed = if function.bridge.is_some() { ENABLED } else { COMMAND_MEMORY };
    // A function that claims no address may have these bits wired to zero.
    Ok(is_in_place(config, function)?
        && (function.claims().next().is_none()
            || config.read_u16(function.address, registers::COMMAND)? & needed == needed))
}

/// Whether IDs, bus numbers, windows, BARs and sizes are as planned, and no bus is held in reset.
pub(super) fn is_in_place(config: &mut Config, function: &Function) -> Result<bool> {
    let at = function.address;
    if config.probe(at)? != Some(function.id()) {
        return Ok(false);
    }
    if let Some(bridge) = &function.bridge
        && (Forwarding::read(config.reader(at), bridge.prefetchable_is_64_bit)? != *bridge
            || config.read_u16(at, registers::BRIDGE_CONTROL)? & SECONDARY_BUS_RESET != 0)
    {
        return Ok(false);
    }
    for bar in &function.bars {
        let Some(address) = bar.address else { continue };
        let low = config.read(at, registers::bar(bar.index))? & bar.kind.address_mask();
        let has_high = bar.kind.is_64_bit();
        let high = if has_high { config.read(at, registers::bar(bar.index + 1))? } else { 0 };
        if u64::from(high) << 32 | u64::from(low) != address {
            return Ok(false);
        }
    }
    let controls = || adjustable(function).map(|entry| entry.control);
    if let Some((first, last)) = controls().min().zip(controls().max()) {
        config.bus.read_ahead(at, first..last + 4)?;
    }
    for entry in adjustable(function) {
        if ResizableBar::size_in(config.read(at, entry.control)?) != entry.size {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Turns a function's silence into `None`. Failures of the bridge or of USB stay errors.
pub(super) fn if_answering<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error)
            if error.layer() == Layer::Pcie
                && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Timeout) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}
