//! The registers that the second version of the PCI Express capability adds.

use super::express::{Role, SPEEDS};
use super::writer::{Writer, put};
use crate::Result;
use crate::pci::PortType::*;

#[rustfmt::skip]
const TIMEOUT_RANGES: [&str; 16] = [
    "Not Supported", "Range A", "Range B", "Range AB", "", "", "Range BC", "Range ABC",
    "", "", "", "", "", "", "Range BCD", "Range ABCD",
];
#[rustfmt::skip]
const TIMEOUTS: [&str; 15] = [
    "50us to 50ms", "50us to 100us", "1ms to 10ms", "", "", "16ms to 55ms", "65ms to 210ms", "",
    "", "260ms to 900ms", "1s to 3.5s", "", "", "4s to 13s", "17s to 64s",
];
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

pub(super) fn decode(out: &mut Writer, role: Role) -> Result<()> {
    device_capabilities(out, role)?;
    device_control(out, role)?;
    if !role.has_link() {
        return Ok(());
    }
    if out.traits.is_first || !role.is_endpoint() {
        link_capabilities(out)?;
        link_control(out, role)?;
    }
    link_status(out, role)
}

fn is_port(role: Role) -> bool {
    role.is(&[RootPort, UpstreamPort, DownstreamPort])
}

fn device_capabilities(out: &mut Writer, role: Role) -> Result<()> {
    let capable = out.register("DevCap2", 0x24)?;
    let ranges = capable.name(3, 0, &TIMEOUT_RANGES, "Unknown");
    put!(out, "\n\t\tDevCap2: Completion Timeout: {CompletionTimeout}", ranges);
    put!(out, ", TimeoutDis@4 NROPrPrP@10 LTR@11\n\t\t\t 10BitTagComp@16 10BitTagReq@17");
    let ways = ["", "Via message", "Via WAKE#", "Via message/WAKE#"];
    put!(
        out,
        " OBFF {OBFF}, ExtFmt@20 EETLPPrefix@21",
        capable.name(19, 18, &ways, "Not Supported")
    );
    if capable.has(21) {
        put!(out, ", MaxEETLPPrefixes {MaxEETLPPrefixes}", (capable.get(23, 22) + 3) % 4 + 1);
    }
    let triggers = ["Not Supported", "Dev Specific", "Form Factor Dev Specific"];
    let trigger = capable.name(25, 24, &triggers, "Reserved");
    put!(out, "\n\t\t\t EmergencyPowerReduction {EmergencyPowerReduction}", trigger);
    put!(out, ", EmergencyPowerReductionInit@26\n\t\t\t FRS@31");
    if role.is(&[RootPort]) {
        let sizes = ["Not Supported", "64byte cachelines", "128byte cachelines"];
        put!(out, " LN System CLS {LNSystemCLS},", capable.name(15, 14, &sizes, "Reserved"));
    }
    if role.is(&[RootPort, Endpoint]) {
        put!(out, " TPHComp@12 ExtTPHComp@13");
    }
    if role.is(&[RootPort, DownstreamPort]) {
        put!(out, " ARIFwd@5");
    }
    let completes = role.is(&[RootPort]) || out.traits.has_memory_bar;
    out.register("AtomicOpsCap", 0x24)?;
    if is_port(role) || completes {
        out.text("\n\t\t\t AtomicOpsCap:");
    }
    if is_port(role) {
        put!(out, " Routing@6");
    }
    if completes {
        put!(out, " 32bit@7 64bit@8 128bitCAS@9");
    }
    Ok(())
}

fn device_control(out: &mut Writer, role: Role) -> Result<()> {
    let control = out.register("DevCtl2", 0x28)?;
    let timeout = control.name(3, 0, &TIMEOUTS, "Unknown");
    put!(out, "\n\t\tDevCtl2: Completion Timeout: {CompletionTimeout}", timeout);
    let way =
        control.name(14, 13, &["", "Via message A", "Via message B", "Via WAKE#"], "Disabled");
    put!(out, ", TimeoutDis@4 LTR@10 10BitTagReq@12 OBFF {OBFF},", way);
    if role.is(&[RootPort, DownstreamPort]) {
        put!(out, " ARIFwd@5");
    }
    let requests = role.is(&[RootPort, Endpoint, LegacyEndpoint, IntegratedEndpoint]);
    out.register("AtomicOpsCtl", 0x28)?;
    if is_port(role) || requests {
        out.text("\n\t\t\t AtomicOpsCtl:");
    }
    if requests {
        put!(out, " ReqEn@6");
    }
    if is_port(role) {
        put!(out, " EgressBlck@7");
    }
    Ok(())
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
