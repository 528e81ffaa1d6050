//! `usbpci status`

use anyhow::Result;
use serde_json::{Value, json};
use usbpci::asm24::{Firmware, Monitor, Telemetry};
use usbpci::health;
use usbpci::text::printable;

use crate::context::Context;

/// Show the link, its speed and the supply; works while another process owns the bridge
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  usbpci status\n  watch usbpci status")]
pub struct Args {}

pub fn run(context: &Context, _: Args) -> Result<()> {
    let transport = context.target()?.transport()?;
    let info = transport.info().clone();
    let (link, telemetry, counters) = match Firmware::of(&info) {
        // It answers only its owner, so it may have to be taken from the storage driver.
        Some(Firmware::Stock | Firmware::RomOrStock) => {
            drop(transport);
            (context.bridge()?.link()?, None, None)
        }
        _ => {
            let mut monitor = Monitor::open(transport)?;
            (monitor.link()?, monitor.telemetry()?, monitor.firmware_counters()?)
        }
    };
    let firmware = Firmware::of(&info).expect("only bridges can be opened");

    let mut json = health::describe(&info);
    json["link"] = json!(link);
    json["power"] = json!(telemetry);
    let counts = counters.map(|counters| {
        [
            ("stalls", counters.stalls),
            ("bad_packets", counters.bad_packets),
            ("failed_lists", counters.failed_lists),
            ("failed_requests", counters.failed_requests),
            ("flagged_writes", counters.flagged_writes),
            ("engine_resets", counters.engine_resets),
        ]
    });
    let (location, product) = (printable(&info.location), printable(&info.product));
    let mut text = format!(
        "Bridge  {location}, {firmware} ({product})\nUSB     {}\nPCIe    {link}\nSupply  {}",
        info.speed,
        describe_supply(telemetry),
    );
    if let Some(counts) = counts {
        json["firmware_counters"] = Value::from_iter(counts);
        let words = counts.map(|(name, count)| format!("{count} {}", name.replace('_', " ")));
        text += &format!("\nCounted {}", words.join(", "));
    }
    context.print(&json, text)
}

fn describe_supply(telemetry: Option<Telemetry>) -> String {
    let Some(Telemetry { millivolts, milliamps, fault, .. }) = telemetry else {
        return "not reported by this firmware".into();
    };
    let (volts, amps) = (f64::from(millivolts) / 1e3, f64::from(milliamps) / 1e3);
    let warning = if fault == Some(true) { ", FAULT" } else { "" };
    format!("{volts:.2} V, {amps:.2} A, {:.1} W{warning}", volts * amps)
}
