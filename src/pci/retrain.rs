//! Retraining a link, and choosing its speed.

use std::time::Duration;

use super::bus::Config;
use super::express::{LINK_CONTROL, LINK_CONTROL_2};
use super::layout::SLOT_BUS;
use super::{
    Address, Capability, CapabilityId, ConfigBus, ExpressLink, LinkSpeed, find_capability,
    registers,
};
use crate::{Error, ErrorKind, Layer, Result};

const RETRAIN: u16 = 1 << 5;
const TARGET_SPEED: u16 = 0xf;
/// tinygrad sends nothing for this long after it has retrained a dock's link.
const QUIET_TIME: Duration = Duration::from_millis(100);
const LONGEST_TRAINING: Duration = Duration::from_secs(1);

/// Has the link below `port` train again, at `speed` or its present target, and waits for it.
pub(crate) fn retrain(
    bus: &mut dyn ConfigBus,
    port: Address,
    speed: Option<LinkSpeed>,
) -> Result<ExpressLink> {
    let config = &mut Config::new(bus, LONGEST_TRAINING);
    let express = express(config, port)?;
    // A request during training might not use the new target.
    trained(config, port, &express)?;
    if let Some(speed) = speed {
        aim(config, port, &express, speed)?;
    }
    let control = config.read_u16(port, express.offset + LINK_CONTROL)?;
    config.write_u16(port, express.offset + LINK_CONTROL, control | RETRAIN)?;
    config.clock.sleep(QUIET_TIME);
    trained(config, port, &express)
}

/// Sets the target of the function below a link. Some take it as their own limit.
pub(crate) fn set_target_speed(
    bus: &mut dyn ConfigBus,
    at: Address,
    speed: LinkSpeed,
) -> Result<()> {
    let config = &mut Config::new(bus, LONGEST_TRAINING);
    let express = express(config, at)?;
    aim(config, at, &express, speed)
}

/// Holds the slot's link to `speed` at most, before the card is first spoken to.
pub(crate) fn limit_slot_speed(bus: &mut dyn ConfigBus, speed: LinkSpeed) -> Result<()> {
    speed.check()?;
    let (upstream, port) = (Address::default(), Address::new(SLOT_BUS - 1, 0, 0));
    let config = &mut Config::new(bus, LONGEST_TRAINING);
    let [_, secondary, subordinate, _] =
        config.read(upstream, registers::BUS_NUMBERS)?.to_le_bytes();
    if secondary != port.bus || subordinate < secondary {
        config.write(upstream, registers::BUS_NUMBERS, &[0, port.bus, port.bus, 0])?;
    }
    let express = express(config, port)?;
    let link = trained(config, port, &express)?;
    let speed = speed.min(link.max_speed);
    let target = config.read_u16(port, express.offset + LINK_CONTROL_2)? & TARGET_SPEED;
    if target == u16::from(speed.0) && link.speed <= speed {
        return Ok(());
    }
    match retrain(bus, port, Some(speed))?.speed {
        reached if reached > speed => Err(wrong_speed(port, reached, speed)),
        _ => Ok(()),
    }
}

pub(crate) fn wrong_speed(port: Address, reached: LinkSpeed, wanted: LinkSpeed) -> Error {
    let message = format!("the link below {port} has retrained at {reached}, not {wanted}");
    Error::new(Layer::Pcie, ErrorKind::Device, message).advise("see `usbpci errors`")
}

fn express(config: &mut Config, at: Address) -> Result<Capability> {
    find_capability(config.reader(at), CapabilityId::EXPRESS)?.ok_or_else(|| no_link(at))
}

fn no_link(at: Address) -> Error {
    Error::unsupported(Layer::Pcie, format!("{at} has no PCI Express link"))
}

fn aim(config: &mut Config, at: Address, express: &Capability, speed: LinkSpeed) -> Result<()> {
    // The first version has one speed, and no such register.
    if express.header >> 16 & 0xf < 2 {
        return Ok(());
    }
    let control = config.read_u16(at, express.offset + LINK_CONTROL_2)? & !TARGET_SPEED;
    config.write_u16(at, express.offset + LINK_CONTROL_2, control | u16::from(speed.0))
}

fn trained(config: &mut Config, port: Address, express: &Capability) -> Result<ExpressLink> {
    let link = config.clock.clone().poll(LONGEST_TRAINING, || {
        let link =
            ExpressLink::read_at(config.reader(port), express)?.ok_or_else(|| no_link(port))?;
        Ok((!link.training && link.is_up()).then_some(link))
    })?;
    link.ok_or_else(|| {
        let message = format!("the link below {port} is not up after {LONGEST_TRAINING:?}");
        Error::new(Layer::Pcie, ErrorKind::LinkDown, message)
            .advise("see `usbpci link`; if a card is there, try a lower speed")
    })
}
