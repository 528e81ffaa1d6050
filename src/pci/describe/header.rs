//! The first 64 bytes.

use super::writer::{Bits, Writer, put, size};
use crate::Result;
use crate::pci::registers::{self, HeaderType};
use crate::pci::{Bar, BarKind};

const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];
const TIMINGS: [&str; 3] = ["fast", "medium", "slow"];

pub(super) fn decode(out: &mut Writer, bars: &[Bar]) -> Result<()> {
    let kind = HeaderType::of(out.read(registers::HEADER)?.0);
    if kind == HeaderType::Endpoint {
        let ids = out.register("Subsystem", 0x2c)?;
        if !matches!(ids.get(15, 0), 0 | 0xffff) {
            put!(out, "\n\tSubsystem: {ID}", id_pair(ids));
        }
    }
    let command = out.register("Control", registers::COMMAND)?;
    put!(out, "\n\tControl: I/O@0 Mem@1 BusMaster@2 SpecCycle@3 MemWINV@4 VGASnoop@5 ParErr@6");
    put!(out, " Stepping@7 SERR@8 FastB2B@9 DisINTx@10");
    let timing = out.register("Status", 0x06)?.name(10, 9, &TIMINGS, "??");
    put!(out, "\n\tStatus: Cap@4 66MHz@5 UDF@6 FastB2B@7 ParErr@8 DEVSEL={DEVSEL}", timing);
    put!(out, " >TAbort@11 <TAbort@12 <MAbort@13 >SERR@14 <PERR@15 INTx@3");
    if kind == HeaderType::Unknown {
        return Ok(());
    }
    let interrupt = out.register("Interrupt", 0x3c)?;
    let (line, pin) = (interrupt.get(7, 0), interrupt.get(15, 8));
    if line != 0 || pin != 0 {
        let pin = interrupt.name(15, 8, &["", "A", "B", "C", "D"], "?");
        put!(out, "\n\tInterrupt: pin {Pin} routed to IRQ {IRQ}", pin, line);
    }
    regions(out, kind.bar_count(), command, bars)?;
    match kind {
        HeaderType::Endpoint => rom(out, registers::ENDPOINT_ROM, command),
        HeaderType::Bridge => bridge(out, command),
        _ => Ok(()),
    }
}

pub(super) fn id_pair(ids: Bits) -> String {
    format!("{:04x}:{:04x}", ids.get(15, 0), ids.get(31, 16))
}

fn regions(out: &mut Writer, count: u8, command: Bits, bars: &[Bar]) -> Result<()> {
    let mut next = 0;
    while next < count {
        let index = next;
        let low = out.register(&format!("Region {index}"), registers::bar(index))?.0;
        let low = if low == u32::MAX { 0 } else { low };
        let kind = BarKind::of(low, index + 1 == count);
        next += kind.registers();
        let known = bars.iter().find(|bar| bar.index == index);
        if low == 0 && known.is_none() {
            continue;
        }
        let high = if kind.is_64_bit() { out.read(registers::bar(index + 1))?.0 } else { 0 };
        let is_io = kind == BarKind::Io;
        out.traits.has_memory_bar |= !is_io;
        let address = match u64::from(high) << 32 | u64::from(low & kind.address_mask()) {
            0 => "<unassigned>".into(),
            address => format!("{address:0digits$x}", digits = if is_io { 4 } else { 8 }),
        };
        out.text(&format!("\n\tRegion {index}: "));
        if is_io {
            put!(out, "I/O ports at {Address}", address);
        } else {
            let width = if kind.is_64_bit() { 64 } else { 32 };
            let reads = if kind.is_prefetchable() { "prefetchable" } else { "non-prefetchable" };
            put!(out, "Memory at {Address} ({Bits}-bit, {Type})", address, width, reads);
        }
        if !command.has(u32::from(!is_io)) {
            out.text(" [disabled]");
        }
        if let Some(bar) = known {
            put!(out, " [size={Size}]", size(bar.size, &UNITS));
        }
    }
    Ok(())
}

fn rom(out: &mut Writer, offset: u16, command: Bits) -> Result<()> {
    let rom = out.register("Expansion ROM", offset)?;
    let address = match rom.0 & !0x7ff {
        _ if matches!(rom.0, 0 | u32::MAX) => return Ok(()),
        0 => "<unassigned>".into(),
        address => format!("{address:08x}"),
    };
    put!(out, "\n\tExpansion ROM at {Address}", address);
    out.field("Enable", rom.has(0));
    match (rom.has(0), command.has(1)) {
        (false, _) => out.text(" [disabled]"),
        (true, false) => out.text(" [disabled by cmd]"),
        (true, true) => {}
    }
    Ok(())
}

fn bridge(out: &mut Writer, command: Bits) -> Result<()> {
    let [primary, secondary, subordinate, latency] =
        out.register("Bus", registers::BUS_NUMBERS)?.0.to_le_bytes();
    let hex = |bus: u8| format!("{bus:02x}");
    put!(out, "\n\tBus: primary={primary}, secondary={secondary}", hex(primary), hex(secondary));
    put!(out, ", subordinate={subordinate}, sec-latency={sec-latency}", hex(subordinate), latency);

    let io = out.register("I/O behind bridge", registers::IO_WINDOW)?;
    let is_wide = io.get(3, 0) == 1;
    let high = if is_wide { out.read(registers::IO_WINDOW_HIGH)? } else { Bits(0) };
    let base = high.get(15, 0) << 16 | io.get(7, 4) << 12;
    let last = high.get(31, 16) << 16 | io.get(15, 12) << 12 | 0xfff;
    window(out, "I/O", base.into(), last.into(), if is_wide { 32 } else { 16 });

    let limits = |bits: Bits| [bits.get(15, 4) << 20, bits.0 | 0xf_ffff].map(u64::from);
    let [base, last] = limits(out.register("Memory behind bridge", registers::MEMORY_WINDOW)?);
    window(out, "Memory", base, last, 32);

    let low = out.register("Prefetchable memory behind bridge", registers::PREFETCH_WINDOW)?;
    let [mut base, mut last] = limits(low);
    let is_wide = low.get(3, 0) == 1;
    if is_wide {
        base |= u64::from(out.read(registers::PREFETCH_BASE_HIGH)?.0) << 32;
        last |= u64::from(out.read(registers::PREFETCH_LIMIT_HIGH)?.0) << 32;
    }
    window(out, "Prefetchable memory", base, last, if is_wide { 64 } else { 32 });

    let timing = out.register("Secondary status", 0x1e)?.name(10, 9, &TIMINGS, "??");
    put!(out, "\n\tSecondary status: 66MHz@5 FastB2B@7 ParErr@8 DEVSEL={DEVSEL}", timing);
    put!(out, " >TAbort@11 <TAbort@12 <MAbort@13 <SERR@14 <PERR@15");
    rom(out, registers::BRIDGE_ROM, command)?;
    out.register("BridgeCtl", registers::BRIDGE_CONTROL)?;
    put!(out, "\n\tBridgeCtl: Parity@0 SERR@1 NoISA@2 VGA@3 VGA16@4 MAbort@5 >Reset@6 FastB2B@7");
    put!(out, "\n\t\tPriDiscTmr@8 SecDiscTmr@9 DiscTmrStat@10 DiscTmrSERREn@11");
    Ok(())
}

fn window(out: &mut Writer, name: &str, base: u64, last: u64, bits: usize) {
    let hex = |address: u64| format!("{address:0digits$x}", digits = bits / 4);
    out.text(&format!("\n\t{name} behind bridge: "));
    put!(out, "{Base}-{Limit}", hex(base), hex(last));
    match last.checked_sub(base) {
        Some(span) => put!(out, " [size={Size}]", size(span.saturating_add(1), &UNITS)),
        None => out.text(" [disabled]"),
    }
    put!(out, " [{Bits}-bit]", bits);
}
