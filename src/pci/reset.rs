//! Function and bus resets that put the configuration back.

use std::time::Duration;

use super::bus::Config;
use super::layout::SLOT_BUS;
use super::program::{ENABLED, if_answering, is_in_place, reprogram};
use super::registers;
use super::secondary_reset::{RESET_RECOVERY, pulse_reset, release_bus};
use super::{
    Address, Capability, CapabilityId, ConfigBus, Forwarding, Function, Layout, Policy, capability,
    express, find_capability,
};
use crate::remedy::Remedy;
use crate::{Error, Layer, Result};

const LONGEST_DRAIN: Duration = Duration::from_millis(100);

const CAN_RESET_FUNCTION: u32 = 1 << 28;
const START_FUNCTION_RESET: u16 = 1 << 15;
const TRANSACTIONS_PENDING: u16 = 1 << 5;
const MSI_64_BIT: u32 = 1 << 23;
const MSI_MASKABLE: u32 = 1 << 24;

/// Resets one function by function-level reset.
pub(crate) fn reset_function(
    bus: &mut dyn ConfigBus,
    layout: &Layout,
    at: Address,
    policy: &Policy,
) -> Result<()> {
    let function = layout.require(at)?;
    let config = &mut Config::new(bus, policy.retry_timeout);
    let express = match find_capability(config.reader(at), CapabilityId::EXPRESS)? {
        Some(Capability { offset, .. })
            if function.bridge.is_none()
                && config.read(at, offset + express::DEVICE_CAPABILITIES)? & CAN_RESET_FUNCTION
                    != 0 =>
        {
            offset
        }
        _ => {
            return Err(Error::unsupported(
                Layer::Pcie,
                format!("{at} has no function-level reset"),
            )
            .advise("use a bus reset, which resets the whole card"));
        }
    };
    let saved = Saved::read(config, function)?.unwrap_or_default();

    // Completions that arrived after the reset would be taken for answers to new requests.
    // A function that never drains is what the reset is for, so that is no failure.
    config.write_u16(at, registers::COMMAND, 0)?;
    config.clock.clone().poll(LONGEST_DRAIN, || {
        let status = config.read_u16(at, express + express::DEVICE_STATUS)?;
        Ok((status & TRANSACTIONS_PENDING == 0).then_some(()))
    })?;
    let control = config.read_u16(at, express + express::DEVICE_CONTROL)?;
    config.write_u16(at, express + express::DEVICE_CONTROL, control | START_FUNCTION_RESET)?;
    config.clock.sleep(RESET_RECOVERY);

    reprogram(config, function)?;
    saved.write(config, at)
}

/// Resets the whole card by a secondary bus reset of the chip's downstream port.
pub(crate) fn reset_bus(bus: &mut dyn ConfigBus, layout: &Layout, policy: &Policy) -> Result<()> {
    let functions = layout.functions();
    let (chip, card) = functions.split_at(functions.partition_point(|f| f.address.bus < SLOT_BUS));
    let port = chip.iter().rfind(|function| function.is_chip_port()).ok_or_else(|| {
        Error::unsupported(Layer::Pcie, "there is no port above the card to reset its bus")
            .advise(Remedy::BringUpAfresh)
    })?;
    release_bus(&mut Config::new(bus, policy.retry_timeout), port.address)?;
    let saved = save_card(&mut Config::new(bus, Duration::ZERO), card)?;

    let config = &mut Config::new(bus, policy.retry_timeout);
    pulse_reset(config, port.address)?;

    card.iter().try_for_each(|function| reprogram(config, function))?;
    card.iter().zip(saved).try_for_each(|(function, saved)| saved.write(config, function.address))
}

/// A card that is reset has often hung or lost its state. What cannot be read gets the defaults.
fn save_card(config: &mut Config, card: &[Function]) -> Result<Vec<Saved>> {
    let mut lost: Vec<&Forwarding> = Vec::new();
    let mut all = Vec::new();
    for function in card {
        let is_routed = !lost.iter().any(|bridge| bridge.leads_to(function.address.bus));
        let saved = if is_routed { if_answering(Saved::read(config, function))? } else { None };
        let saved = saved.flatten();
        if saved.is_none() {
            lost.extend(&function.bridge);
        }
        all.push(saved.unwrap_or_default());
    }
    Ok(all)
}

/// What a driver may have set, beyond what the layout holds.
struct Saved {
    /// Offsets and bytes, in the order in which they are written back.
    registers: Vec<(u16, Vec<u8>)>,
    command: u16,
}

impl Default for Saved {
    fn default() -> Self {
        Self { registers: Vec::new(), command: ENABLED }
    }
}

impl Saved {
    /// Gives `None` if the function has lost its configuration already.
    fn read(config: &mut Config, function: &Function) -> Result<Option<Self>> {
        let at = function.address;
        if !is_in_place(config, function)? {
            return Ok(None);
        }
        let mut registers = Vec::new();
        for capability in capability::standard(config.reader(at))? {
            for (offset, len) in controls(&capability) {
                let offset = capability.offset + offset;
                let dword = config.read(at, offset & !3)?.to_le_bytes();
                registers.push((offset, dword[usize::from(offset & 3)..][..len].to_vec()));
            }
        }
        Ok(Some(Self { registers, command: config.read_u16(at, registers::COMMAND)? }))
    }

    fn write(&self, config: &mut Config, at: Address) -> Result<()> {
        self.registers.iter().try_for_each(|(offset, bytes)| config.write(at, *offset, bytes))?;
        config.write_u16(at, registers::COMMAND, self.command)
    }
}

/// The offsets and lengths of a capability's control registers. They leave out the status
/// registers beside them, where writing a one clears a bit.
fn controls(capability: &Capability) -> Vec<(u16, usize)> {
    match capability.id {
        CapabilityId::EXPRESS => {
            let mut offsets = vec![express::DEVICE_CONTROL, express::LINK_CONTROL];
            if capability.header >> 16 & 0xf >= 2 {
                offsets.extend([express::DEVICE_CONTROL_2, express::LINK_CONTROL_2]);
            }
            offsets.into_iter().map(|offset| (offset, 2)).collect()
        }
        CapabilityId::MSI => {
            let optional = (capability.header & (MSI_64_BIT | MSI_MASKABLE)).count_ones() as u16;
            // Address, data and mask, and only then the enable bit.
            (1..=2 + optional).map(|dword| (4 * dword, 4)).chain([(2, 2)]).collect()
        }
        CapabilityId::MSI_X => vec![(2, 2)],
        _ => Vec::new(),
    }
}
