//! `usbpci list`

use anyhow::Result;
use serde_json::json;
use usbpci::asm24::{self, Firmware};
use usbpci::text::printable;
use usbpci::usb::{self, DeviceInfo};

use crate::context::Context;
use crate::output;

/// Show the attached bridges
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  usbpci list\n  usbpci list --json")]
pub struct Args {}

pub fn run(context: &Context, _: Args) -> Result<()> {
    let devices = match &context.args.device {
        Some(_) => vec![context.target()?.transport()?.info().clone()],
        None => usb::list()?,
    };
    let bridges: Vec<_> =
        devices.iter().filter_map(|info| Some((info, asm24::identify(info)?))).collect();
    if bridges.is_empty() && !context.args.json {
        output::note("No bridge is attached. `usbpci doctor` helps to find out why.");
        return Ok(());
    }
    let rows = bridges.iter().map(|(info, firmware)| {
        [
            printable(&info.location),
            format!("{:04x}:{:04x}", info.vendor_id, info.product_id),
            firmware.to_string(),
            info.speed.to_string(),
            printable(&info.serial),
            printable(&info.product),
        ]
    });
    let table = output::table(["SELECTOR", "ID", "RUNS", "SPEED", "SERIAL", "PRODUCT"], rows);
    let bridges: Vec<_> =
        bridges.iter().map(|(info, firmware)| describe(info, *firmware)).collect();
    context.print(&json!({ "bridges": bridges }), table)
}

/// A bridge as JSON.
pub fn describe(info: &DeviceInfo, firmware: Firmware) -> serde_json::Value {
    json!({
        "selector": info.location,
        "vendor": format!("{:04x}", info.vendor_id),
        "device": format!("{:04x}", info.product_id),
        "product": info.product,
        "serial": info.serial,
        "firmware": firmware.name(),
        "speed": match info.speed {
            usb::Speed::Full => "full",
            usb::Speed::High => "high",
            usb::Speed::Super => "super",
            _ => "super+",
        },
    })
}
