//! Holding the bus below a PCI bridge in reset, and letting it go.

use std::time::Duration;

use super::bus::Config;
use super::registers::{self, SECONDARY_BUS_RESET};
use super::{Address, CapabilityId, ExpressLink, find_capability};
use crate::Result;

/// Twice the shortest reset that the specification allows.
const RESET_HOLD: Duration = Duration::from_millis(2);
/// The time that a function gets after a reset, before its first request.
pub(super) const RESET_RECOVERY: Duration = Duration::from_millis(100);
const LONGEST_TRAINING: Duration = Duration::from_secs(1);

/// Resets all that lies below `port`, and waits until it may be sent requests.
pub(super) fn pulse_reset(config: &mut Config, port: Address) -> Result<()> {
    let control = config.read_u16(port, registers::BRIDGE_CONTROL)?;
    config.write_u16(port, registers::BRIDGE_CONTROL, control | SECONDARY_BUS_RESET)?;
    config.clock.sleep(RESET_HOLD);
    end_reset(config, port, control)
}

/// Ends a bus reset that an interrupted program left asserted.
pub(super) fn release_bus(config: &mut Config, port: Address) -> Result<()> {
    let control = config.read_u16(port, registers::BRIDGE_CONTROL)?;
    if control & SECONDARY_BUS_RESET == 0 { Ok(()) } else { end_reset(config, port, control) }
}

fn end_reset(config: &mut Config, port: Address, control: u16) -> Result<()> {
    config.write_u16(port, registers::BRIDGE_CONTROL, control & !SECONDARY_BUS_RESET)?;
    // The recovery time counts from the end of link training. A port that cannot report that
    // end gets the longest time that training may take.
    let express = find_capability(config.reader(port), CapabilityId::EXPRESS)?;
    let clock = config.clock.clone();
    clock.poll(LONGEST_TRAINING, || {
        let Some(express) = &express else { return Ok(None) };
        let link = ExpressLink::read_at(config.reader(port), express)?;
        Ok(link.filter(|link| link.active == Some(true)))
    })?;
    clock.sleep(RESET_RECOVERY);
    Ok(())
}
