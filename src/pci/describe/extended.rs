//! The extended capabilities.

use super::writer::{Bits, Writer, put, size};
use crate::Result;
use crate::pci::{Capability, PortType, resizable};

const UNITS: [&str; 7] = ["B", "KB", "MB", "GB", "TB", "PB", "EB"];

pub(super) fn error_reporting(out: &mut Writer, express: Option<&Capability>) -> Result<()> {
    out.text("Advanced Error Reporting");
    for (name, offset) in [("UESta", 0x04), ("UEMsk", 0x08), ("UESvrt", 0x0c)] {
        out.register(name, offset)?;
        out.text(&format!("\n\t\t{name}:\t"));
        put!(out, "DLP@4 SDES@5 TLP@12 FCP@13 CmpltTO@14 CmpltAbrt@15 UnxCmplt@16 RxOF@17");
        put!(out, " MalfTLP@18 ECRC@19 UnsupReq@20 ACSViol@21");
    }
    for (name, offset) in [("CESta", 0x10), ("CEMsk", 0x14)] {
        out.register(name, offset)?;
        out.text(&format!("\n\t\t{name}:\t"));
        put!(out, "RxErr@0 BadTLP@6 BadDLLP@7 Rollover@8 Timeout@12 AdvNonFatalErr@13");
    }
    let first = format!("{:02x}", out.register("AERCap", 0x18)?.get(4, 0));
    put!(out, "\n\t\tAERCap:\tFirst Error Pointer: {FirstErrorPointer}", first);
    put!(out, ", ECRCGenCap@5 ECRCGenEn@6 ECRCChkCap@7 ECRCChkEn@8");
    put!(out, "\n\t\t\tMultHdrRecCap@9 MultHdrRecEn@10 TLPPfxPres@11 HdrLogCap@12");
    let log =
        [0x1c, 0x20, 0x24, 0x28].map(|at| Ok(format!("{:08x}", out.register("HeaderLog", at)?.0)));
    put!(out, "\n\t\tHeaderLog: {Header}", log.into_iter().collect::<Result<Vec<_>>>()?.join(" "));

    let role = express.and_then(PortType::of);
    if matches!(role, Some(PortType::RootPort | PortType::EventCollector)) {
        out.register("RootCmd", 0x2c)?;
        put!(out, "\n\t\tRootCmd: CERptEn@0 NFERptEn@1 FERptEn@2");
        let vector = out.register("RootSta", 0x30)?.get(31, 27);
        put!(out, "\n\t\tRootSta: CERcvd@0 MultCERcvd@1 UERcvd@2 MultUERcvd@3");
        put!(out, "\n\t\t\t FirstFatal@4 NonFatalMsg@5 FatalMsg@6 IntMsg {IntMsg}", vector);
        let sources = out.register("ErrorSrc", 0x34)?;
        let source = |low| format!("{:04x}", sources.get(low + 15, low));
        put!(out, "\n\t\tErrorSrc: ERR_COR: {ERR_COR}", source(0));
        put!(out, " ERR_FATAL/NONFATAL: {ERR_FATAL/NONFATAL}", source(16));
    }
    Ok(())
}

pub(super) fn serial_number(out: &mut Writer) -> Result<()> {
    out.text("Device Serial Number");
    let halves = [out.register("Serial", 8)?, out.read(4)?];
    let bytes = halves.iter().flat_map(|half| half.0.to_be_bytes());
    put!(out, " {Number}", bytes.map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join("-"));
    Ok(())
}

pub(super) fn resizable_bars(out: &mut Writer, offset: u16) -> Result<()> {
    out.text("Physical Resizable BAR");
    for bar in resizable::read_entries(|at| Ok(out.read(at - offset)?.0), offset)? {
        let name = format!("BAR {}", bar.index);
        out.register(&name, bar.control - offset)?;
        out.text(&format!("\n\t\t{name}: "));
        let now = if bar.size == 0 { "<unknown>".into() } else { size(bar.size, &UNITS) };
        let sizes: Vec<_> = bar.sizes().map(|bytes| size(bytes, &UNITS)).collect();
        put!(out, "current size: {Size}, supported: {Supported}", now, sizes.join(" "));
    }
    Ok(())
}

/// A latency whose unit is 32 to the power of `scale` nanoseconds.
fn nanoseconds(value: u32, scale: u32) -> u64 {
    u64::from(value) << (5 * scale)
}

pub(super) fn latency_tolerance(out: &mut Writer) -> Result<()> {
    out.text("Latency Tolerance Reporting");
    let both = out.register("LTR", 4)?;
    let latency = |low| nanoseconds(both.get(low + 9, low), both.get(low + 12, low + 10));
    put!(out, "\n\t\tMax snoop latency: {MaxSnoopLatency}ns", latency(0));
    put!(out, "\n\t\tMax no snoop latency: {MaxNoSnoopLatency}ns", latency(16));
    Ok(())
}

pub(super) fn secondary_express(out: &mut Writer) -> Result<()> {
    out.text("Secondary PCI Express");
    out.register("LnkCtl3", 4)?;
    put!(out, "\n\t\tLnkCtl3: LnkEquIntrruptEn@1 PerformEqu@0");
    let errors = out.register("LaneErrStat", 8)?;
    let lanes: Vec<_> = (0..32).filter(|&lane| errors.has(lane)).collect();
    out.text("\n\t\tLaneErrStat: ");
    out.text(if lanes.is_empty() { "0" } else { "LaneErr at lane:" });
    lanes.iter().for_each(|lane| out.text(&format!(" {lane}")));
    out.field("Lanes", lanes);
    Ok(())
}

pub(super) fn l1_substates(out: &mut Writer) -> Result<()> {
    const STATES: &str = "PCI-PM_L1.2@0 PCI-PM_L1.1@1 ASPM_L1.2@2 ASPM_L1.1@3";
    out.text("L1 PM Substates");
    let capable = out.register("L1SubCap", 4)?;
    put!(out, &format!("\n\t\tL1SubCap: {STATES} L1_PM_Substates@4"));
    let has_l1_2 = capable.has(0) || capable.has(2);
    if has_l1_2 {
        let restore = capable.get(15, 8);
        put!(out, "\n\t\t\t  PortCommonModeRestoreTime={PortCommonModeRestoreTime}us", restore);
        power_on_time(out, "PortTPowerOnTime", capable, 16);
    }
    let control = out.register("L1SubCtl1", 8)?;
    put!(out, &format!("\n\t\tL1SubCtl1: {STATES}"));
    if has_l1_2 {
        put!(out, "\n\t\t\t   T_CommonMode={T_CommonMode}us", control.get(15, 8));
    }
    match control.get(31, 29) {
        _ if !capable.has(2) => {}
        6.. => out.text(" LTR1.2_Threshold=<error>"),
        scale => {
            let threshold = nanoseconds(control.get(25, 16), scale);
            put!(out, " LTR1.2_Threshold={LTR1.2_Threshold}ns", threshold);
        }
    }
    let control = out.register("L1SubCtl2", 12)?;
    out.text("\n\t\tL1SubCtl2:");
    if has_l1_2 {
        power_on_time(out, "T_PwrOn", control, 0);
    }
    Ok(())
}

/// Two bits of scale from bit `low` up, a reserved one, and five of value.
fn power_on_time(out: &mut Writer, name: &str, register: Bits, low: u32) {
    match [2, 10, 100].get(register.get(low + 1, low) as usize) {
        Some(unit) => {
            put!(out, &format!(" {name}={{{name}}}us"), unit * register.get(low + 7, low + 3));
        }
        None => out.text(&format!(" {name}=<error>")),
    }
}
