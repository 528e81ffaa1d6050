//! `usbpci list`

use anyhow::Result;
use serde_json::json;
use usbpci::asm24::{self, Firmware};
use usbpci::native::{self, Function};
use usbpci::text::printable;
use usbpci::usb::{self, DeviceInfo};

use crate::context::Context;
use crate::output;

/// Show the attached bridges
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  usbpci list\n  usbpci list --native --json")]
pub struct Args {
    /// Also show this machine's own PCI functions, as macOS always does
    #[arg(long)]
    native: bool,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let native = args.native || cfg!(target_os = "macos") && context.args.device.is_none();
    let functions = if native { native::scan()? } else { Vec::new() };
    let devices = match &context.args.device {
        Some(_) => vec![context.target()?.transport()?.info().clone()],
        None => usb::list()?,
    };
    let bridges: Vec<_> =
        devices.iter().filter_map(|info| Some((info, asm24::identify(info)?))).collect();
    if bridges.is_empty() && functions.is_empty() && !context.args.json {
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
    let mut tables = Vec::from_iter((!bridges.is_empty()).then_some(table));
    let mut json = json!({ "bridges": bridges });
    if native {
        let (described, table) = describe_functions(&functions);
        json["functions"] = described;
        tables.push(table);
    }
    context.print(&json, tables.join("\n\n"))
}

/// This machine's PCI functions, as JSON and as a table.
fn describe_functions(functions: &[Function]) -> (serde_json::Value, String) {
    let describe = |Function { address, vendor, device, class, driver, .. }: &Function| {
        let (vendor, device) = (format!("{vendor:04x}"), format!("{device:04x}"));
        let class = format!("{class:06x}");
        let json = json!({
            "address": address, "vendor": vendor, "device": device, "class": class, "driver": driver,
        });
        let driver = printable(driver.as_deref().unwrap_or("-"));
        (json, [address.to_string(), format!("{vendor}:{device}"), class, driver])
    };
    let (json, rows): (Vec<_>, Vec<_>) = functions.iter().map(describe).unzip();
    (json.into(), output::table(["ADDRESS", "ID", "CLASS", "DRIVER"], rows))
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
