//! The capabilities of conventional PCI.

use super::header::id_pair;
use super::writer::{Writer, put};
use crate::Result;

pub(super) fn power(out: &mut Writer) -> Result<()> {
    const MILLIAMPS: [u32; 8] = [0, 55, 100, 160, 220, 270, 320, 375];
    let flags = out.register("Flags", 2)?;
    put!(out, "Power Management version {Version}", flags.get(2, 0));
    let current = MILLIAMPS[flags.get(8, 6) as usize];
    put!(out, "\n\t\tFlags: PMEClk@3 DSI@5 D1@9 D2@10 AuxCurrent={AuxCurrent}mA", current);
    out.register("PME", 2)?;
    put!(out, " PME(D0@11,D1@12,D2@13,D3hot@14,D3cold@15)");
    let status = out.register("Status", 4)?;
    put!(out, "\n\t\tStatus: {State} NoSoftRst@3 PME-Enable@8", format!("D{}", status.get(1, 0)));
    put!(out, " DSel={DSel} DScale={DScale} PME@15", status.get(12, 9), status.get(14, 13));
    let bridge = out.register("Bridge", 6)?;
    if bridge.get(7, 0) != 0 {
        // Bit 6 chooses B2 instead.
        out.field("B3", !bridge.has(6));
        put!(out, "\n\t\tBridge: PM@7");
        out.text(if bridge.has(6) { " B3-" } else { " B3+" });
    }
    Ok(())
}

pub(super) fn msi(out: &mut Writer) -> Result<()> {
    let control = out.register("MSI", 2)?;
    let (enabled, capable) = (1 << control.get(6, 4), 1 << control.get(3, 1));
    put!(out, "MSI: Enable@0 Count={Count}/{MaxCount} Maskable@8 64bit@7", enabled, capable);
    let mut address = format!("{:08x}", out.read(4)?.0);
    let data = if control.has(7) { 12 } else { 8 };
    if control.has(7) {
        address.insert_str(0, &format!("{:08x}", out.read(8)?.0));
    }
    let value = format!("{:04x}", out.read(data)?.get(15, 0));
    put!(out, "\n\t\tAddress: {Address}  Data: {Data}", address, value);
    if control.has(8) {
        let [masks, pending] = [out.read(data + 4)?, out.read(data + 8)?];
        let [masks, pending] = [masks, pending].map(|bits| format!("{:08x}", bits.0));
        put!(out, "\n\t\tMasking: {Masking}  Pending: {Pending}", masks, pending);
    }
    Ok(())
}

pub(super) fn msi_x(out: &mut Writer) -> Result<()> {
    let control = out.register("MSI-X", 2)?;
    put!(out, "MSI-X: Enable@15 Count={Count} Masked@14", control.get(10, 0) + 1);
    for (name, offset) in [("Vector table", 4), ("PBA", 8)] {
        let place = out.register(name, offset)?;
        out.text(&format!("\n\t\t{name}: "));
        put!(out, "BAR={BAR} offset={offset}", place.get(2, 0), format!("{:08x}", place.0 & !7));
    }
    Ok(())
}

pub(super) fn subsystem(out: &mut Writer) -> Result<()> {
    put!(out, "Subsystem: {ID}", id_pair(out.register("Subsystem", 4)?));
    Ok(())
}
