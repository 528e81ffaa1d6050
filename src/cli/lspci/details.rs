//! The lines that `-v` adds under a function.

use std::ops::Range;

use usbpci::Result;
use usbpci::pci::{self, BarKind, Capability, CapabilityId, ExpressLink, PortType, Snapshot};
use usbpci::text::Size;

use super::entry::{Entry, ListedBar};

const COMMAND: u16 = 0x04;
const SUBSYSTEM: u16 = 0x2c;

pub fn lines(entry: &Entry) -> Result<Vec<String>> {
    let config = &entry.config;
    let bridge = config.forwarding();
    let mut identity = format!(
        "ID: {:04x}:{:04x}, class {:06x}",
        config.vendor(),
        config.device(),
        config.class()
    );
    if let Some(ids) = subsystem(config) {
        identity += &format!(", subsystem {ids}");
    }
    let control = flags(config.dword(COMMAND), &[(0, "I/O"), (1, "Mem"), (2, "BusMaster")]);
    let mut lines = vec![identity, format!("Control: {control}")];
    lines.extend(entry.bars.iter().map(region));
    if let Some(bridge) = bridge {
        lines.push(format!(
            "Bus: primary={:02x}, secondary={:02x}, subordinate={:02x}",
            bridge.primary, bridge.secondary, bridge.subordinate
        ));
        lines.push(format!("Memory behind bridge: {}", window(bridge.memory)));
        lines.push(format!("Prefetchable memory behind bridge: {}", window(bridge.prefetchable)));
    }
    let Some(capabilities) = entry.capabilities()? else {
        lines.push("Capabilities: <access denied>".into());
        return Ok(lines);
    };
    for (position, capability) in capabilities.iter().enumerate() {
        let (name, state) = (capability.id.name(), state(entry, capability)?);
        lines.push(format!("Capabilities: [{:02x}] {name}{state}", capability.offset));
        if capabilities[..position].iter().all(|earlier| earlier.id != capability.id) {
            lines.extend(contents(entry, capability)?.iter().map(|line| format!("\t{line}")));
        }
    }
    Ok(lines)
}

pub fn subsystem(config: &Snapshot) -> Option<String> {
    let ids = config.dword(SUBSYSTEM);
    let is_endpoint = config.class() >> 16 != 0x06 && config.forwarding().is_none();
    (is_endpoint && !matches!(ids, 0 | u32::MAX))
        .then(|| format!("{:04x}:{:04x}", ids as u16, ids >> 16))
}

fn flags(value: u32, names: &[(u8, &str)]) -> String {
    let flag = |&(bit, name): &(u8, &str)| {
        format!("{name}{}", if value >> bit & 1 == 1 { '+' } else { '-' })
    };
    names.iter().map(flag).collect::<Vec<_>>().join(" ")
}

fn region(bar: &ListedBar) -> String {
    let at = bar.address.map_or("<unassigned>".into(), |address| format!("{address:x}"));
    let size = bar.size.map(|size| format!(" [size={}]", Size(size))).unwrap_or_default();
    if bar.kind == BarKind::Io {
        return format!("Region {}: I/O ports at {at}{size}", bar.index);
    }
    let width = if bar.kind.is_64_bit() { 64 } else { 32 };
    let non = if bar.kind.is_prefetchable() { "" } else { "non-" };
    format!("Region {}: Memory at {at} ({width}-bit, {non}prefetchable){size}", bar.index)
}

fn window(window: Option<Range<u64>>) -> String {
    window.map_or("[disabled]".into(), |Range { start, end }| {
        format!("{start:08x}-{:08x} [size={}]", end - 1, Size(end - start))
    })
}

/// What follows a capability's name.
fn state(entry: &Entry, capability: &Capability) -> Result<String> {
    let bits = capability.header >> 16;
    Ok(match capability.id {
        CapabilityId::POWER if entry.has(capability.offset + 4) => {
            format!(": D{}", entry.read(capability.offset + 4)? & 3)
        }
        CapabilityId::MSI => {
            let (enabled, capable) = (1 << (bits >> 4 & 7), 1 << (bits >> 1 & 7));
            let flags = flags(bits, &[(0, "Enable"), (8, "Maskable"), (7, "64bit")]);
            format!(": {flags} Count={enabled}/{capable}")
        }
        CapabilityId::MSI_X => {
            let flags = flags(bits, &[(15, "Enable"), (14, "Masked")]);
            format!(": {flags} Count={}", (bits & 0x7ff) + 1)
        }
        CapabilityId::EXPRESS => {
            let role = PortType::of(capability).map(|role| format!(" {role}"));
            format!(" (v{}){}", bits & 0xf, role.unwrap_or_default())
        }
        _ => String::new(),
    })
}

/// The lines under a capability.
fn contents(entry: &Entry, capability: &Capability) -> Result<Vec<String>> {
    let read = |offset| entry.read(offset);
    let mut lines = Vec::new();
    match capability.id {
        CapabilityId::EXPRESS if entry.has(capability.offset + 0x10) => {
            let (capable, control) = (read(capability.offset + 4)?, read(capability.offset + 8)?);
            let bytes = |code: u32| 128 << (code & 7);
            lines.push(format!(
                "Device: MaxPayload {} of {} bytes, MaxReadReq {} bytes, {}",
                bytes(control >> 5),
                bytes(capable),
                bytes(control >> 12),
                flags(capable, &[(28, "FLReset")]),
            ));
            lines.extend(ExpressLink::read(read)?.map(link));
        }
        CapabilityId::RESIZABLE_BAR => {
            for bar in pci::resizable_bars(read)? {
                let sizes: Vec<_> = bar.sizes().map(|size| Size(size).to_string()).collect();
                let (index, now) = (bar.index, Size(bar.size));
                lines.push(format!("BAR {index}: {now}, supported: {}", sizes.join(", ")));
            }
        }
        _ => {}
    }
    Ok(lines)
}

fn link(link: ExpressLink) -> String {
    let now = match link {
        ExpressLink { width: 0, .. } | ExpressLink { active: Some(false), .. } => "down".into(),
        ExpressLink { speed, width, .. } => format!("{speed} x{width}"),
    };
    format!("Link: {now}, capable of {} x{}", link.max_speed, link.max_width)
}
