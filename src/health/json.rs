//! The JSON of bridges, links and this machine, as results and reports have it.

use std::path::Path;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::linux;
use crate::Target;
use crate::asm24::{Firmware, Link, LinkState, Telemetry};
use crate::usb::{DeviceInfo, Speed};

/// A bridge as JSON, with the keys of `usbpci list`.
pub fn describe(bridge: &DeviceInfo) -> Value {
    json!({
        "selector": bridge.location,
        "vendor": format!("{:04x}", bridge.vendor_id),
        "device": format!("{:04x}", bridge.product_id),
        "product": bridge.product,
        "serial": bridge.serial,
        "firmware": Firmware::of(bridge).map(Firmware::name),
        "speed": match bridge.speed {
            Speed::Full => "full",
            Speed::High => "high",
            Speed::Super => "super",
            _ => "super+",
        },
    })
}

/// This library and the machine.
pub fn system(target: &Target) -> Value {
    json!({
        "usbpci": env!("CARGO_PKG_VERSION"),
        "os": std::env::consts::OS,
        "arch": std::env::consts::ARCH,
        "usb_stack": target.usb_stack.to_string(),
        "linux": linux::describe(Path::new("/")),
    })
}

impl Serialize for Link {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { ltssm, generation, width, .. } = self;
        let state = match self.state {
            LinkState::Off => "off",
            LinkState::Detect => "detect",
            LinkState::Training => "training",
            LinkState::StuckInConfiguration => "stuck",
            LinkState::Up => "up",
        };
        json!({ "state": state, "ltssm": ltssm, "generation": generation, "width": width })
            .serialize(serializer)
    }
}

impl Serialize for Telemetry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { millivolts, milliamps, fault } = self;
        json!({ "millivolts": millivolts, "milliamps": milliamps, "fault": fault })
            .serialize(serializer)
    }
}
