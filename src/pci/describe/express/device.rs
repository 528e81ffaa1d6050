//! The device registers of the PCI Express capability.

use super::common::{L0S_LATENCIES, L1_LATENCIES, Role, watts};
use crate::Result;
use crate::pci::PortType::*;
use crate::pci::describe::writer::{Writer, put};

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

/// DevCap, DevCtl and DevSta.
pub(super) fn version_1(out: &mut Writer, role: Role) -> Result<()> {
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

/// DevCap2 and DevCtl2.
pub(super) fn version_2(out: &mut Writer, role: Role) -> Result<()> {
    device_capabilities(out, role)?;
    device_control(out, role)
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
    if role.is_port() || completes {
        out.text("\n\t\t\t AtomicOpsCap:");
    }
    if role.is_port() {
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
    if role.is_port() || requests {
        out.text("\n\t\t\t AtomicOpsCtl:");
    }
    if requests {
        put!(out, " ReqEn@6");
    }
    if role.is_port() {
        put!(out, " EgressBlck@7");
    }
    Ok(())
}
