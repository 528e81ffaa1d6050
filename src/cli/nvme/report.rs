//! `usbpci nvme identify` and `health`

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use serde_json::json;
use usbpci::nvme::{Drive, DriveInfo, Health, Namespace};
use usbpci::text::Size;

use crate::context::Context;

pub fn identify(context: &Context, drive: &mut Drive, wanted: Option<u32>) -> Result<()> {
    let mut namespaces = drive.namespaces()?;
    let DriveInfo { model, serial, firmware, namespaces: ids, .. } = drive.info();
    if let Some(id) = wanted {
        ensure!(ids.contains(&id), "nvme: there is no namespace {id}; the drive has {ids:?}");
        namespaces.retain(|namespace| namespace.id == id);
    }
    let first = namespaces.first();
    let json = json!({
        "model": model, "serial": serial, "firmware": firmware, "namespaces": namespaces,
        "namespace": first.map(|it| it.id),
        "blocks": first.map(|it| it.blocks),
        "block_size": first.map(|it| it.block_size),
        "size": first.map(Namespace::size),
    });
    let mut lines = vec![format!("Model      {model}\nSerial     {serial}\nFirmware   {firmware}")];
    lines.extend(namespaces.iter().map(namespace_line));
    lines.extend(first.is_none().then(|| "Namespace  none is active".into()));
    context.print(&json, lines.join("\n"))
}

fn namespace_line(namespace: &Namespace) -> String {
    let Namespace { id, blocks, block_size, metadata_size, .. } = namespace;
    let metadata = match metadata_size {
        0 => String::new(),
        bytes => format!("; {bytes} bytes of metadata a block, so usbpci cannot read or write it"),
    };
    let size = Size(namespace.size());
    format!("Namespace  {id}: {blocks} blocks of {block_size} bytes, {size}{metadata}")
}

pub fn health(context: &Context, health: &Health) -> Result<()> {
    let Health { spare_percent, spare_threshold_percent, power_on_hours, power_cycles, .. } =
        health;
    let Health { unsafe_shutdowns, media_errors, logged_errors, .. } = health;
    let warnings = Some(health.warnings.join("; ")).filter(|text| !text.is_empty());
    let rows = [
        ("Warnings", warnings.unwrap_or("none".into())),
        ("Temperature", health.celsius.map_or("not measured".into(), |it| format!("{it} °C"))),
        ("Spare", format!("{spare_percent}% left; it warns below {spare_threshold_percent}%")),
        ("Life used", format!("{}%", health.used_percent)),
        ("Read", DecimalBytes(health.bytes_read).to_string()),
        ("Written", DecimalBytes(health.bytes_written).to_string()),
        (
            "Powered",
            format!(
                "{power_on_hours} hours, {power_cycles} starts, {unsafe_shutdowns} unsafe shutdowns"
            ),
        ),
        ("Errors", format!("{media_errors} of the media, {logged_errors} logged")),
    ];
    context.print(&json!(health), rows.map(|(name, text)| format!("{name:12} {text}")).join("\n"))
}
