//! The PCI Express capability, as far as its first version goes.

use super::express_2;
use super::writer::{Bits, Writer, put};
use crate::Result;
use crate::pci::Capability;
use crate::pci::PortType::{self, *};

pub(super) const SPEEDS: [&str; 7] =
    ["", "2.5GT/s", "5GT/s", "8GT/s", "16GT/s", "32GT/s", "64GT/s"];
const L0S_LATENCIES: [&str; 7] = ["<64ns", "<128ns", "<256ns", "<512ns", "<1us", "<2us", "<4us"];
const L1_LATENCIES: [&str; 7] = ["<1us", "<2us", "<4us", "<8us", "<16us", "<32us", "<64us"];

/// A function's type, which decides the fields that it has.
#[derive(Clone, Copy)]
pub(super) struct Role(Option<PortType>);

impl Role {
    pub fn is(self, types: &[PortType]) -> bool {
        self.0.is_some_and(|own| types.contains(&own))
    }

    pub fn is_endpoint(self) -> bool {
        self.is(&[Endpoint, LegacyEndpoint])
    }

    pub fn faces_down(self) -> bool {
        self.0.is_some_and(PortType::leads_to_link)
    }

    pub fn has_link(self) -> bool {
        !self.is(&[IntegratedEndpoint, EventCollector])
    }
}

pub(super) fn decode(out: &mut Writer, capability: &Capability) -> Result<()> {
    let role = Role(PortType::of(capability));
    let flags = out.register("Express", 2)?;
    let name = match role.0 {
        Some(BridgeToPci) => "PCI-Express to PCI/PCI-X Bridge".into(),
        Some(BridgeFromPci) => "PCI/PCI-X to PCI-Express Bridge".into(),
        Some(other) => other.to_string(),
        None => format!("Unknown type {}", flags.get(7, 4)),
    };
    put!(out, "Express (v{Version}) {Type}", flags.get(3, 0), name);
    if role.faces_down() {
        put!(out, " (Slot@8)");
    }
    put!(out, ", MSI {MSI}", format!("{:02x}", flags.get(13, 9)));
    device(out, role)?;
    if role.has_link() {
        link(out, role)?;
    }
    if role.faces_down() && flags.has(8) {
        slot(out)?;
    }
    if role.is(&[RootPort, EventCollector]) {
        root(out)?;
    }
    if flags.get(3, 0) >= 2 { express_2::decode(out, role) } else { Ok(()) }
}

fn device(out: &mut Writer, role: Role) -> Result<()> {
    let capable = out.register("DevCap", 0x04)?;
    put!(out, "\n\t\tDevCap:\tMaxPayload {MaxPayload} bytes", 128 << capable.get(2, 0));
    put!(out, ", PhantFunc {PhantFunc}", (1 << capable.get(4, 3)) - 1);
    if role.is_endpoint() {
        put!(out, ", Latency L0s {L0s}", capable.name(8, 6, &L0S_LATENCIES, "unlimited"));
        put!(out, ", L1 {L1}", capable.name(11, 9, &L1_LATENCIES, "unlimited"));
    }
    put!(out, "\n\t\t\tExtTag@5");
    if role.is(&[Endpoint, LegacyEndpoint, UpstreamPort, BridgeToPci]) {
        put!(out, " AttnBtn@12 AttnInd@13 PwrInd@14");
    }
    put!(out, " RBE@15");
    let may_reset = role.is(&[Endpoint, LegacyEndpoint, IntegratedEndpoint]);
    if may_reset {
        put!(out, " FLReset@28");
    }
    if role.is(&[Endpoint, UpstreamPort, BridgeToPci]) {
        put!(out, " SlotPowerLimit {SlotPowerLimit}", watts(capable, 18));
    }

    let control = out.register("DevCtl", 0x08)?;
    put!(out, "\n\t\tDevCtl:\tCorrErr@0 NonFatalErr@1 FatalErr@2 UnsupReq@3");
    put!(out, "\n\t\t\tRlxdOrd@4 ExtTag@8 PhantFunc@9 AuxPwr@10 NoSnoop@11");
    if role.is(&[BridgeToPci]) {
        put!(out, " BrConfRtry@15");
    } else if may_reset && capable.has(28) {
        put!(out, " FLReset@15");
    }
    put!(out, "\n\t\t\tMaxPayload {MaxPayload} bytes", 128 << control.get(7, 5));
    put!(out, ", MaxReadReq {MaxReadReq} bytes", 128 << control.get(14, 12));

    out.register("DevSta", 0x0a)?;
    put!(out, "\n\t\tDevSta:\tCorrErr@0 NonFatalErr@1 FatalErr@2 UnsupReq@3 AuxPwr@4 TransPend@5");
    Ok(())
}

/// Eight bits of value from bit `low` up, and two of scale.
fn watts(register: Bits, low: u32) -> String {
    match (register.get(low + 7, low), register.get(low + 9, low + 8)) {
        (0xff, 0) => ">600W".into(),
        (value @ 0xf0.., 0) => format!("{}W", 250 + 25 * (value - 0xf0)),
        (value, scale) => format!("{}W", f64::from(value) / f64::from(10u32.pow(scale))),
    }
}

fn link(out: &mut Writer, role: Role) -> Result<()> {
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

fn slot(out: &mut Writer) -> Result<()> {
    let capable = out.register("SltCap", 0x14)?;
    put!(out, "\n\t\tSltCap:\tAttnBtn@0 PwrCtrl@1 MRL@2 AttnInd@3 PwrInd@4 HotPlug@6 Surprise@5");
    put!(out, "\n\t\t\tSlot #{Slot}", capable.get(31, 19));
    put!(out, ", PowerLimit {PowerLimit}; Interlock@17 NoCompl@18", watts(capable, 7));

    let control = out.register("SltCtl", 0x18)?;
    let light = |low| control.name(low + 1, low, &["", "On", "Blink", "Off"], "Unknown");
    put!(out, "\n\t\tSltCtl:\tEnable: AttnBtn@0 PwrFlt@1 MRL@2 PresDet@3 CmdCplt@4 HPIrq@5");
    put!(out, " LinkChg@12\n\t\t\tControl: AttnInd {AttnInd}, PwrInd {PwrInd}", light(6), light(8));
    put!(out, ", Power@10 Interlock@11");

    out.register("SltSta", 0x1a)?;
    put!(out, "\n\t\tSltSta:\tStatus: AttnBtn@0 PowerFlt@1 MRL@5 CmdCplt@4 PresDet@6 Interlock@7");
    out.register("SltSta Changed", 0x1a)?;
    put!(out, "\n\t\t\tChanged: MRL@2 PresDet@3 LinkState@8");
    Ok(())
}

fn root(out: &mut Writer) -> Result<()> {
    out.register("RootCap", 0x1e)?;
    put!(out, "\n\t\tRootCap: CRSVisible@0");
    out.register("RootCtl", 0x1c)?;
    put!(out, "\n\t\tRootCtl: ErrCorrectable@0 ErrNon-Fatal@1 ErrFatal@2 PMEIntEna@3 CRSVisible@4");
    let requester = format!("{:04x}", out.register("RootSta", 0x20)?.get(15, 0));
    put!(out, "\n\t\tRootSta: PME ReqID {ReqID}, PMEStatus@16 PMEPending@17", requester);
    Ok(())
}
