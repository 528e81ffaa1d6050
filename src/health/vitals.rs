//! Judging the USB speed and the supply, for the doctor and for a reading alike.

use std::time::Duration;

use super::finding::Finding;
use crate::asm24::{Firmware, Link, LinkState, Telemetry};
use crate::usb::DeviceInfo;

/// PCIe lets a slot's 12 V fall by 8%.
const LOW_MILLIVOLTS: u16 = 11_040;

/// A card is detected well within this, even while the firmware is still starting the slot.
pub const DETECT_TIME: Duration = Duration::from_secs(3);

/// For how long a slot may read as off although the firmware is about to switch it on. The usbpci
/// firmware appears on USB first, and rests the slot for a second.
pub fn rest_time(device: &DeviceInfo) -> Duration {
    match Firmware::of(device) {
        Some(Firmware::Usbpci) => Duration::from_millis(1200),
        _ => Duration::ZERO,
    }
}

/// Whether the system takes the bridge for a disk.
pub fn is_disk(device: &DeviceInfo) -> bool {
    matches!(Firmware::of(device), Some(Firmware::Stock | Firmware::RomOrStock))
}

pub fn usb_speed(device: &DeviceInfo) -> Finding {
    if device.speed.is_super() {
        return Finding::ok("usb", device.speed.to_string());
    }
    let summary = format!("{}, so transfers are about ten times slower", device.speed);
    let mut finding = Finding::warning("usb", "usb2", summary)
        .then("Use a USB 3 port and cable with no USB 2 hub between.");
    if is_disk(device) {
        finding = finding.then("On stock firmware, `usbpci reset bridge` is reported to cure it.");
    }
    finding
        .then("If it stays so, remove all the dock's power and its USB cable.")
        .then("Then connect the supply first and the USB cable last.")
        .then("A short suspend of the computer has also helped once.")
}

pub fn power(link: &Link, supply: Option<Telemetry>) -> Finding {
    let millivolts = supply.map_or(0, |supply| supply.millivolts);
    let volts = format!("{:.1} V", f64::from(millivolts) / 1e3);
    match (link.state, millivolts) {
        (state, _) if supply.is_some_and(|supply| supply.fault == Some(true)) => {
            let report = if state == LinkState::Up { Finding::warning } else { Finding::broken };
            report("power", "supply-fault", format!("the supply signals a fault, at {volts}"))
                .then("Switch off, and check the supply's rating, its cables and the card.")
        }
        (LinkState::Off, _) => Finding::broken("power", "slot-off", "the slot is switched off")
            .then("Run `usbpci power on`, or `usbpci power on --atx` if the dock switches an ATX supply."),
        (_, 0) => Finding::ok("power", "the slot is on; the supply is not measured"),
        (LinkState::Detect, _) if supply.is_some_and(Telemetry::is_dead) => {
            let summary = format!("the slot has no power: the 12 V supply reads {volts}");
            Finding::broken("power", "no-supply", summary).then(
                "Connect it and switch it on; for an ATX supply, run `usbpci power on --atx`.",
            )
        }
        (_, ..LOW_MILLIVOLTS) => {
            let summary = format!("the 12 V supply has sagged to {volts}, and a card needs 11.04 V");
            Finding::warning("power", "low-supply", summary)
                .then("Use a stronger supply and short, thick power cables, or lower the card's power limit.")
                .then("tinygrad limits an AMD card to 150 W, for example, if you set AM_POWER_LIMIT=150.")
        }
        _ => Finding::ok("power", format!("the slot is on, and the supply reads {volts}")),
    }
}
