//! A dock's link, speed and supply, read beside whoever owns it.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::finding::{Finding, Status};
use super::json::describe;
use super::vitals;
use crate::asm24::{Bridge, FirmwareCounters, Link, LinkState, Monitor, Telemetry};
use crate::flash::FirmwareState;
use crate::usb::DeviceInfo;
use crate::{Result, Target};

/// The state of a dock at one moment. It serializes as `usbpci status` prints it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// The bridge as a USB device, with its speed.
    pub bridge: DeviceInfo,
    /// What the flash holds, unless stock firmware runs.
    pub flash: Option<FirmwareState>,
    /// The PCIe link.
    pub link: Link,
    /// The supply, if the firmware reports it.
    pub supply: Option<Telemetry>,
    /// The firmware's error counters, if it keeps any.
    pub counters: Option<FirmwareCounters>,
}

impl Reading {
    /// Reads the dock without claiming it. Only stock firmware must be claimed for this.
    ///
    /// It waits up to 3 s for the usbpci firmware, if that may have only just started the slot.
    pub fn take(target: &Target) -> Result<Self> {
        let mut reader = Reader::open(target)?;
        let first = reader.read()?;
        let rest = vitals::rest_time(&first.bridge);
        if first.link.state != LinkState::Off || rest.is_zero() {
            return Ok(first);
        }
        let clock = target.transport()?.clock();
        let start = clock.now();
        clock.poll(vitals::DETECT_TIME, || {
            let state = reader.read()?.link.state;
            let stays_off = state == LinkState::Off && clock.now() - start >= rest;
            Ok((state == LinkState::Up || stays_off).then_some(()))
        })?;
        reader.read()
    }

    /// The supply in words, such as `13.70 V, 6.35 A, 87.0 W`.
    pub fn describe_supply(&self) -> String {
        let Some(Telemetry { millivolts, milliamps, fault, .. }) = self.supply else {
            return "not reported by this firmware".into();
        };
        let (volts, amps) = (f64::from(millivolts) / 1e3, f64::from(milliamps) / 1e3);
        let warning = if fault == Some(true) { ", FAULT" } else { "" };
        format!("{volts:.2} V, {amps:.2} A, {:.1} W{warning}", volts * amps)
    }

    /// What is wrong: USB 2, a supply that is low or signals a fault, or a link that is not up.
    pub fn faults(&self) -> Vec<Finding> {
        let power = vitals::power(&self.link, self.supply);
        // A single look cannot tell a link that is stuck from one that is on its way.
        let is_down = self.link.state != LinkState::Up && power.status != Status::Broken;
        let link = is_down.then(|| {
            Finding::broken("link", "link-down", format!("the link is not up: {}", self.link))
                .then("It may still be training. If it stays so, run `usbpci doctor`.")
        });
        let findings = [vitals::usb_speed(&self.bridge), power].into_iter().chain(link);
        findings.filter(|finding| finding.status != Status::Ok).collect()
    }
}

impl Serialize for Reading {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut json = describe(&self.bridge);
        json["firmware_state"] = json!(self.flash);
        json["link"] = json!(self.link);
        json["power"] = json!(self.supply);
        json["faults"] = json!(self.faults());
        if let Some(counters) = self.counters {
            json["firmware_counters"] = Value::from_iter([
                ("stalls", counters.stalls),
                ("bad_packets", counters.bad_packets),
                ("failed_lists", counters.failed_lists),
                ("failed_requests", counters.failed_requests),
                ("flagged_writes", counters.flagged_writes),
                ("engine_resets", counters.engine_resets),
            ]);
        }
        json.serialize(serializer)
    }
}

/// A connection that gives readings.
pub(super) enum Reader {
    Beside(DeviceInfo, Option<FirmwareState>, Monitor),
    /// Stock firmware answers only its owner.
    Owner(Bridge),
}

impl Reader {
    pub fn open(target: &Target) -> Result<Self> {
        let transport = target.transport()?;
        let info = transport.info().clone();
        if vitals::is_disk(&info) {
            return Bridge::open(transport, target.options.clone()).map(Self::Owner);
        }
        let flash = FirmwareState::read(transport)?;
        Ok(Self::Beside(info, flash, Monitor::open(target.transport()?)?))
    }

    pub fn read(&mut self) -> Result<Reading> {
        Ok(match self {
            Self::Beside(info, flash, monitor) => Reading {
                bridge: info.clone(),
                flash: flash.clone(),
                link: monitor.link()?,
                supply: monitor.telemetry()?,
                counters: monitor.firmware_counters()?,
            },
            Self::Owner(owner) => {
                let (bridge, link) = (owner.info().clone(), owner.link()?);
                Reading { bridge, flash: None, link, supply: None, counters: None }
            }
        })
    }
}
