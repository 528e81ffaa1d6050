//! `usbpci list`

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use usbpci::asm24::{self, Firmware};
use usbpci::health::{self, udev};
use usbpci::native::{self, HostFunction};
use usbpci::text::printable;
use usbpci::usb::{self, DeviceInfo};
use usbpci::{ErrorKind, Layer};

use crate::context::Context;
use crate::output;

/// Polling reads only the system's cache, and unlike hotplug events it works without udev.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

/// Show the attached bridges, including those that you cannot open
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci list
  usbpci list --watch
  usbpci list --native --json")]
pub struct Args {
    /// Also show this machine's own PCI functions, as macOS always does
    #[arg(long)]
    native: bool,
    /// Keep running, and print a line whenever a bridge comes, goes or changes
    #[arg(long, conflicts_with = "native")]
    watch: bool,
}

#[derive(PartialEq)]
struct Entry {
    info: DeviceInfo,
    firmware: Firmware,
    /// The file under /dev, which is another after each replugging. Linux only.
    node: Option<String>,
    /// Only Linux says without opening the device.
    is_accessible: Option<bool>,
}

impl Entry {
    /// `None` if the bridge has left since it was listed. With no node, it would look like a new one.
    fn new(info: DeviceInfo, firmware: Firmware) -> Option<Self> {
        let (node, is_accessible) = udev::node(&info).unzip();
        let needs_node = cfg!(target_os = "linux") && info.location.starts_with("usb:");
        (node.is_some() || !needs_node).then_some(Self { info, firmware, node, is_accessible })
    }

    fn row(&self) -> [String; 6] {
        let Self { info, firmware, .. } = self;
        let mark = if self.is_accessible == Some(false) { " (no access)" } else { "" };
        [
            printable(&info.location) + mark,
            format!("{:04x}:{:04x}", info.vendor_id, info.product_id),
            firmware.to_string(),
            info.speed.to_string(),
            printable(&info.serial),
            printable(&info.product),
        ]
    }

    fn json(&self) -> Value {
        let mut json = health::describe(&self.info);
        json["accessible"] = json!(self.is_accessible);
        json
    }
}

/// Every bridge, or the selected one, which may have any IDs.
fn bridges(context: &Context) -> Result<Vec<Entry>> {
    let selector = context.args.device.as_deref().unwrap_or_default().trim();
    let (devices, classify): (_, fn(&DeviceInfo) -> _) =
        if selector.is_empty() || selector.eq_ignore_ascii_case("usb") {
            (usb::list()?, asm24::identify)
        } else {
            (vec![context.target()?.info()?], Firmware::of)
        };
    let entry = |info| classify(&info).and_then(|firmware| Entry::new(info, firmware));
    Ok(devices.into_iter().filter_map(entry).collect())
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    if args.watch {
        return watch(context);
    }
    let native = args.native || cfg!(target_os = "macos") && context.args.device.is_none();
    let functions = if native { native::scan()? } else { Vec::new() };
    let bridges = bridges(context)?;
    if bridges.is_empty() && functions.is_empty() && !context.args.json {
        output::note("No bridge was found. `usbpci doctor` helps to find out why.");
        return Ok(());
    }
    let header = ["SELECTOR", "ID", "RUNS", "SPEED", "SERIAL", "PRODUCT"];
    let table = output::table(header, bridges.iter().map(Entry::row));
    let mut tables = Vec::from_iter((!bridges.is_empty()).then_some(table));
    let mut json = json!({ "bridges": bridges.iter().map(Entry::json).collect::<Vec<_>>() });
    if native {
        let (described, table) = describe_functions(&functions);
        json["functions"] = described;
        tables.push(table);
    }
    context.print(&json, tables.join("\n\n"))?;
    if let Some(shut) = bridges.iter().find(|entry| entry.is_accessible == Some(false)) {
        let selector = &shut.info.location;
        output::note(format_args!("`usbpci -d {selector} doctor` says how to get access."));
    }
    Ok(())
}

fn watch(context: &Context) -> Result<()> {
    let report = |event: &str, entry: &Entry| {
        if !context.args.json {
            return output::line(format_args!("{event:8}  {}", entry.row().join("  ")));
        }
        let mut json = entry.json();
        json["event"] = event.into();
        output::line(json)
    };
    let is_same = |a: &Entry, b: &Entry| (&a.info.location, &a.node) == (&b.info.location, &b.node);
    output::note("Watching for bridges; Ctrl-C stops.");
    let mut known = Vec::new();
    loop {
        let present = match bridges(context) {
            Err(error) if is_absence(&error) => Vec::new(),
            present => present?,
        };
        for gone in known.iter().filter(|old| !present.iter().any(|new| is_same(old, new))) {
            report("detached", gone)?;
        }
        for new in present.iter().filter(|new| !known.contains(*new)) {
            let was_there = known.iter().any(|old| is_same(old, new));
            report(if was_there { "changed" } else { "attached" }, new)?;
        }
        known = present;
        std::thread::sleep(WATCH_INTERVAL);
    }
}

fn is_absence(error: &anyhow::Error) -> bool {
    error.downcast_ref::<usbpci::Error>().is_some_and(|error| {
        error.layer() == Layer::Usb
            && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Disconnected)
    })
}

/// This machine's PCI functions, as JSON and as a table.
fn describe_functions(functions: &[HostFunction]) -> (Value, String) {
    let describe = |HostFunction { address, vendor, device, class, driver, .. }: &HostFunction| {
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_bridge_that_leaves_during_the_listing_is_not_shown() {
        let is_shown = |location: &str| {
            let mut info = DeviceInfo::default();
            info.location = location.into();
            Entry::new(info, Firmware::Field).is_some()
        };
        assert!(!is_shown("usb:999-1") && is_shown("sim:rx9070"));
    }
}
