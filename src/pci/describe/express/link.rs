//! The link registers of the PCI Express capability.

use super::common::{L0S_LATENCIES, L1_LATENCIES, Role};
use crate::Result;
use crate::pci::PortType::*;
use crate::pci::describe::writer::{Writer, put};

const SPEEDS: [&str; 7] = ["", "2.5GT/s", "5GT/s", "8GT/s", "16GT/s", "32GT/s", "64GT/s"];
#[rustfmt::skip]
const PRESENCE: [&str; 6] = [
    "Link Down - Not Determined", "Link Down - Not Present", "Link Down - Present", "",
    "Link Up - Present", "Link Up - Present and DRS Received",
];
const DE_EMPHASIS: [&str; 2] = ["-6dB", "-3.5dB"];
/// De-emphasis and preshoot of the transmitter presets, in dB.
#[rustfmt::skip]
const PRESETS: [(&str, &str); 10] = [
    ("-6", "0"), ("-3.5", "0"), ("-4.4", "0"), ("-2.5", "0"), ("0", "0"),
    ("0", "1.9"), ("0", "2.5"), ("-6.0", "3.5"), ("-3.5", "3.5"), ("0", "3.5"),
];

/// LnkCap, LnkCtl and LnkSta.
pub(super) fn version_1(out: &mut Writer, role: Role) -> Result<()> {
    let capable = out.register("LnkCap", 0x0c)?;
    let speed = capable.name(3, 0, &SPEEDS, "unknown");
    put!(out, "\n\t\tLnkCap:\tPort #{Port}, Speed {Speed}", capable.get(31, 24), speed);
    let aspm = capable.name(11, 10, &["", "L0s", "L1", "L0s L1"], "not supported");
    put!(out, ", Width x{Width}, ASPM {ASPM}", capable.get(9, 4), aspm);
    if capable.has(10) {
        put!(out, ", Exit Latency L0s {L0s}", capable.name(14, 12, &L0S_LATENCIES, "unlimited"));
    }
    if capable.has(11) {
        out.text(if capable.has(10) { ", " } else { ", Exit Latency " });
        put!(out, "L1 {L1}", capable.name(17, 15, &L1_LATENCIES, "unlimited"));
    }
    put!(out, "\n\t\t\tClockPM@18 Surprise@19 LLActRep@20 BwNot@21 ASPMOptComp@22");

    let control = out.register("LnkCtl", 0x10)?;
    let aspm = control.name(1, 0, &["", "L0s Enabled", "L1 Enabled", "L0s L1 Enabled"], "Disabled");
    put!(out, "\n\t\tLnkCtl:\tASPM {ASPM};", aspm);
    if role.is(&[RootPort, Endpoint, LegacyEndpoint, BridgeToPci]) {
        put!(out, " RCB {RCB} bytes,", 64 << control.get(3, 3));
    }
    put!(out, " Disabled@4 CommClk@6");
    put!(out, "\n\t\t\tExtSynch@7 ClockPM@8 AutWidDis@9 BWInt@10 AutBWInt@11");

    let status = out.register("LnkSta", 0x12)?;
    // A port that faces a card is often better than the card, which is no fault.
    let verdict = |high, low| match status.get(high, low).cmp(&capable.get(high, low)) {
        std::cmp::Ordering::Less if !role.faces_down() => " (downgraded)",
        std::cmp::Ordering::Greater => " (overdriven)",
        _ => "",
    };
    put!(out, "\n\t\tLnkSta:\tSpeed {Speed}", status.name(3, 0, &SPEEDS, "unknown"));
    out.text(verdict(3, 0));
    put!(out, ", Width x{Width}", status.get(9, 4));
    out.text(verdict(9, 4));
    put!(out, "\n\t\t\tTrErr@10 Train@11 SlotClk@12 DLActive@13 BWMgmt@14 ABWMgmt@15");
    Ok(())
}

/// LnkCap2, LnkCtl2 and LnkSta2.
pub(super) fn version_2(out: &mut Writer, role: Role) -> Result<()> {
    if out.traits.is_first || !role.is_endpoint() {
        link_capabilities(out)?;
        link_control(out, role)?;
    }
    link_status(out, role)
}

fn link_capabilities(out: &mut Writer) -> Result<()> {
    let capable = out.register("LnkCap2", 0x2c)?;
    if capable.0 == 0 {
        return Ok(());
    }
    let speeds = match capable.get(7, 1).checked_ilog2() {
        None => "Unknown".into(),
        Some(0) => SPEEDS[1].into(),
        Some(top) => {
            SPEEDS.get(top as usize + 1).map_or("RsvdP".into(), |top| format!("2.5-{top}"))
        }
    };
    put!(out, "\n\t\tLnkCap2: Supported Link Speeds: {SupportedLinkSpeeds}", speeds);
    put!(out, ", Crosslink@8 Retimer@23 2Retimers@24 DRS@31");
    Ok(())
}

fn link_control(out: &mut Writer, role: Role) -> Result<()> {
    let control = out.register("LnkCtl2", 0x30)?;
    // A function that has only the lowest speed may leave the field at zero.
    let target =
        if control.get(3, 0) == 0 { SPEEDS[1] } else { control.name(3, 0, &SPEEDS, "Unknown") };
    put!(out, "\n\t\tLnkCtl2: Target Link Speed: {TargetLinkSpeed}", target);
    put!(out, ", EnterCompliance@4 SpeedDis@5");
    if role.is(&[DownstreamPort]) {
        put!(out, ", Selectable De-emphasis: {De-emphasis}", control.name(6, 6, &DE_EMPHASIS, ""));
    }
    let margin = match control.get(9, 7) {
        0 => "Normal Operating Range",
        1 => "800-1200mV(full-swing)/400-700mV(half-swing)",
        2..=5 => "200-400mV(full-swing)/100-200mV(half-swing)",
        _ => "Unknown",
    };
    put!(out, "\n\t\t\t Transmit Margin: {TransmitMargin}", margin);
    put!(out, ", EnterModifiedCompliance@10 ComplianceSOS@11");
    let preset = PRESETS.get(control.get(15, 12) as usize);
    let preset = preset.map_or("Unknown".into(), |(de_emphasis, preshoot)| {
        format!("{de_emphasis}dB de-emphasis, {preshoot}dB preshoot")
    });
    put!(out, "\n\t\t\t Compliance Preset/De-emphasis: {CompliancePreset}", preset);
    Ok(())
}

fn link_status(out: &mut Writer, role: Role) -> Result<()> {
    let status = out.register("LnkSta2", 0x32)?;
    let level = status.name(0, 0, &DE_EMPHASIS, "");
    put!(out, "\n\t\tLnkSta2: Current De-emphasis Level: {De-emphasis}", level);
    put!(out, ", EqualizationComplete@1 EqualizationPhase1@2");
    put!(out, "\n\t\t\t EqualizationPhase2@3 EqualizationPhase3@4 LinkEqualizationRequest@5");
    let side =
        status.name(9, 8, &["unsupported", "Upstream Port", "Downstream Port"], "incomplete");
    put!(out, "\n\t\t\t Retimer@6 2Retimers@7 CrosslinkRes: {CrosslinkRes}", side);
    // Only a port that takes readiness messages knows what lies below it.
    if role.faces_down() && out.read(0x2c)?.has(31) {
        let presence = status.name(14, 12, &PRESENCE, "Reserved");
        put!(out, ", DRS@15\n\t\t\t DownstreamComp: {DownstreamComp}", presence);
    }
    Ok(())
}
