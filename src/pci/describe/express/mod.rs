//! The PCI Express capability. The registers that its second version adds come last.

mod common;
mod device;
mod link;

use common::{Role, watts};

use super::writer::{Writer, put};
use crate::Result;
use crate::pci::Capability;
use crate::pci::PortType::{self, *};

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
    device::version_1(out, role)?;
    if role.has_link() {
        link::version_1(out, role)?;
    }
    if role.faces_down() && flags.has(8) {
        slot(out)?;
    }
    if role.is(&[RootPort, EventCollector]) {
        root(out)?;
    }
    if flags.get(3, 0) < 2 {
        return Ok(());
    }
    device::version_2(out, role)?;
    if role.has_link() { link::version_2(out, role) } else { Ok(()) }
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
