//! Facts about the slot, gathered by reads alone.

use serde::Serialize;

use crate::Result;
use crate::asm24::{Bank, Bridge, Link, LinkState, Options, Telemetry};
use crate::health::vitals::{DETECT_TIME, rest_time};

/// A bit for each of the four lanes that the firmware has switched off.
const LANE_DISABLE: u16 = 0xb431;

#[derive(Serialize)]
pub struct Slot {
    pub link: Link,
    #[serde(rename = "power")]
    pub supply: Option<Telemetry>,
    pub enabled_lanes: u8,
}

impl Slot {
    /// Gives a link that is still training its time, but never switches the slot.
    pub fn gather(bridge: &Bridge, options: &Options, supply: Option<Telemetry>) -> Result<Self> {
        let clock = bridge.clock();
        let start = clock.now();
        let settled = clock.poll(options.link_timeout, || {
            let link = bridge.link()?;
            let is_settled = match link.state {
                LinkState::Up => true,
                LinkState::Off => clock.now() - start >= rest_time(bridge.info()),
                LinkState::Detect => clock.now() - start >= DETECT_TIME,
                _ => false,
            };
            Ok(is_settled.then_some(link))
        })?;
        let link = settled.map_or_else(|| bridge.link(), Ok)?;
        let mut disabled = [0];
        bridge.read_xdata(Bank::Main, LANE_DISABLE, &mut disabled)?;
        Ok(Self { link, supply, enabled_lanes: (!disabled[0] & 0xf).count_ones() as u8 })
    }
}
