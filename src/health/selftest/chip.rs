//! Checks of the chip's own memory, supply and link.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::pages::FRONT_PAGE;
use super::rig::{Rig, compare, skip};
use super::tlps::ASMEDIA;
use crate::asm24::{Bank, Firmware, Monitor};

/// In the switch bank, images of the two ports' configuration space.
const PORTS: [u16; 2] = [0x4000, 0x5000];

pub fn write(rig: &Rig) -> Result<String> {
    rig.with_xdata_pattern(FRONT_PAGE, 1, |_| {
        for value in [0x00, 0xff, 0x55, 0xaa] {
            rig.bridge.write_xdata(Bank::Main, FRONT_PAGE, &[value])?;
            compare("XDATA F000", &rig.xdata(FRONT_PAGE, 1)?, &[value])?;
        }
        Ok("each value read back".into())
    })
}

pub fn read(rig: &Rig) -> Result<String> {
    // Around the limits of one request: 64 bytes at USB 2 and 255 at USB 3.
    const LENGTHS: [usize; 8] = [1, 63, 64, 65, 254, 255, 256, 511];
    rig.with_xdata_pattern(FRONT_PAGE, 512, |pattern| {
        for len in LENGTHS {
            let seen = rig.xdata(FRONT_PAGE + 1, len)?;
            compare(format_args!("{len} bytes of XDATA"), &seen, &pattern[1..])?;
        }
        Ok("1 to 511 bytes".into())
    })
}

pub fn switch_bank(rig: &Rig) -> Result<String> {
    let mut ids = Vec::new();
    for port in PORTS {
        let mut id = [0; 4];
        rig.bridge.read_xdata(Bank::Switch, port, &mut id)?;
        let id = u32::from_le_bytes(id);
        ensure!(id as u16 == ASMEDIA, "the port at {port:#06x} has the ID {id:#010x}");
        ids.push(format!("{ASMEDIA:04x}:{:04x}", id >> 16));
    }
    Ok(ids.join(" and "))
}

pub fn supply(rig: &Rig) -> Result<String> {
    let Some(supply) = rig.bridge.telemetry()? else {
        return skip("this firmware reports no telemetry");
    };
    let readings = format!("{} mV, {} mA", supply.millivolts, supply.milliamps);
    ensure!(supply.fault != Some(true), "the supply signals a fault at {readings}");
    if supply.millivolts == 0 {
        return skip("it reads 0 V: the board has no monitor, or the supply is off");
    }
    Ok(readings)
}

pub fn second_reader(rig: &Rig) -> Result<String> {
    if cfg!(windows) && !rig.target.is_simulated() || rig.bridge.firmware() == Firmware::Stock {
        return skip("here the bridge takes only one connection");
    }
    let link = Monitor::open(rig.target.transport()?)?.link()?;
    Ok(format!("it sees the link {}", link.state))
}

pub fn link(rig: &Rig) -> Result<String> {
    let link = rig.bridge.power_on()?;
    let dropped = rig
        .bridge
        .clock()
        .poll(Duration::from_millis(300), || Ok(rig.bridge.link()?.require_up().err()))?;
    dropped.map_or(Ok(link.to_string()), |error| Err(error.into()))
}
