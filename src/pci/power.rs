//! A function's power state. One that sleeps answers configuration requests and nothing else.

use std::time::Duration;

use super::bus::Config;
use super::{Address, ConfigBus, Layout, Policy};
use crate::Result;

/// From the start of the power management capability.
pub(super) const CONTROL: u16 = 4;
pub(crate) const STATE: u16 = 0b11;
const WAKE_TIME: Duration = Duration::from_millis(10);

/// Wakes the functions at `asleep`. Some lose their configuration on the way.
pub(crate) fn wake_functions(
    bus: &mut dyn ConfigBus,
    layout: &Layout,
    asleep: &[Address],
    policy: &Policy,
) -> Result<()> {
    let config = &mut Config::new(bus, policy.retry_timeout);
    asleep.iter().try_for_each(|&at| wake(config, at, layout.require(at)?.power_control))
}

pub(super) fn is_asleep(config: &mut Config, at: Address, control: Option<u16>) -> Result<bool> {
    control.map_or(Ok(false), |control| Ok(config.read_u16(at, control)? & STATE != 0))
}

pub(super) fn wake(config: &mut Config, at: Address, control: Option<u16>) -> Result<()> {
    let Some(control) = control else { return Ok(()) };
    let state = config.read_u16(at, control)? & STATE;
    if state != 0 {
        config.write_u16(at, control, 0)?;
        config.clock.sleep(WAKE_TIME);
        config.bus.note_woken(at, ["D0", "D1", "D2", "D3hot"][usize::from(state)]);
    }
    Ok(())
}
