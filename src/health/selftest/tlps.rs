//! Checks of the TLP engine that only read from the card.

use anyhow::{Result, bail, ensure};

use super::rig::{Rig, compare, skip};
use crate::asm24::Firmware;
use crate::pci::{self, Address, BarKind, CapabilityId, Layout, PortType};
use crate::{Caching, ErrorKind, PciDevice, Region, nvme};

pub const ASMEDIA: u16 = 0x1b21;
pub const AMD: u16 = 0x1002;
const NVIDIA: u16 = 0x10de;
const UPSTREAM_PORT: Address = Address::new(0, 0, 0);
const DOWNSTREAM_PORT: Address = Address::new(1, 0, 0);
const CLASS: u16 = 0x08;
const FOUR_GIB: u64 = 1 << 32;

pub fn type_0(rig: &Rig) -> Result<String> {
    rig.require_link()?;
    let id = rig.bridge.read_config(UPSTREAM_PORT, 0)?;
    let class = rig.bridge.read_config(UPSTREAM_PORT, CLASS)? >> 8;
    let seen = format!("{:04x}:{:04x}, class {class:06x}", id as u16, id >> 16);
    ensure!((id as u16, class) == (ASMEDIA, 0x06_0400), "{UPSTREAM_PORT} is {seen}");
    Ok(seen)
}

pub fn type_1(rig: &Rig) -> Result<String> {
    let layout = rig.layout()?;
    ensure!(
        rig.bridge.running_layout()?.is_some(),
        "bus numbers, windows or BARs do not read back as they were written"
    );
    let functions = layout.functions().iter().skip(1);
    let names = functions.map(|f| format!("{} {:04x}:{:04x}", f.address, f.vendor, f.device));
    Ok(names.collect::<Vec<_>>().join(", "))
}

pub fn link_status(rig: &Rig) -> Result<String> {
    rig.layout()?;
    let ours = rig.bridge.link()?;
    if ours.width == 0 && rig.bridge.firmware() == Firmware::Stock {
        return skip("this firmware does not reach bank 1");
    }
    let Some(port) =
        pci::ExpressLink::read(|offset| rig.bridge.read_config(DOWNSTREAM_PORT, offset))?
    else {
        bail!("{DOWNSTREAM_PORT} has no PCI Express capability");
    };
    let seen = format!("Gen{} x{}", port.speed.0, port.width);
    let is_same = (port.speed.0, port.width) == (ours.generation, ours.width);
    ensure!(is_same, "bank 1 says {ours}, and {DOWNSTREAM_PORT} says {seen}");
    Ok(seen)
}

pub fn read_lanes(rig: &Rig) -> Result<String> {
    let card = rig.card()?;
    let id = rig.bridge.read_config(card.identity().address, 0)?.to_le_bytes();
    for (start, len) in partial_dwords() {
        let mut seen = vec![0; len];
        card.read_config(start as u16, &mut seen)?;
        compare(format_args!("{len} bytes at config offset {start}"), &seen, &id[start..])?;
    }
    Ok("every offset and length within a dword".into())
}

/// Each start and length of less than a dword.
pub fn partial_dwords() -> impl Iterator<Item = (usize, usize)> {
    (1..4).flat_map(|len| (0..=4 - len).map(move |start| (start, len)))
}

pub fn absent_device(rig: &Rig) -> Result<String> {
    let Some(absent) = empty_position(rig, &rig.layout()?)? else {
        return skip(
            "the card has no switch or second function, so bring-up probes nothing absent",
        );
    };
    let before = rig.bridge.read_config(UPSTREAM_PORT, 0)?;
    let answer = match rig.bridge.read_config(absent, 0) {
        Ok(u32::MAX) => "all ones",
        Ok(id) => bail!("{absent} answered with {id:#010x}"),
        Err(error) if error.kind() == ErrorKind::Device => "a completion with an error status",
        Err(error) if error.kind() == ErrorKind::Indeterminate => "the engine's error flag",
        Err(error) => return Err(error.into()),
    };
    let after = rig.bridge.read_config(UPSTREAM_PORT, 0)?;
    ensure!(after == before, "the next request gave {after:#010x} for {before:#010x}");
    Ok(format!("{absent} gives {answer}"))
}

/// A place that bring-up probes in vain: in the card's switch, or among a device's functions.
fn empty_position(rig: &Rig, layout: &Layout) -> Result<Option<Address>> {
    let mut positions = Vec::new();
    for function in layout.functions().iter().filter(|f| f.address.bus > DOWNSTREAM_PORT.bus) {
        let Address { bus, device, .. } = function.address;
        let read = |offset| rig.bridge.read_config(function.address, offset);
        let port = pci::find_capability(read, CapabilityId::EXPRESS)?;
        if let Some(bridge) = &function.bridge
            && port.as_ref().and_then(PortType::of) == Some(PortType::UpstreamPort)
        {
            positions.push(Address::new(bridge.secondary, 31, 0));
        }
        if function.address.function > 0 {
            positions.push(Address::new(bus, device, 7));
        }
    }
    Ok(positions.into_iter().find(|&position| layout.function(position).is_none()))
}

pub fn request_gap(rig: &Rig) -> Result<String> {
    const ROUNDS: usize = 250;
    rig.require_link()?;
    // Two registers take turns, so that a lost request shows as the other one's value.
    let read_both = || -> Result<_> {
        let read = |offset| rig.bridge.read_config(UPSTREAM_PORT, offset);
        Ok([read(0)?, read(CLASS)?])
    };
    let expected = read_both()?;
    ensure!(expected[0] != expected[1], "two registers both read {:#010x}", expected[0]);
    for round in 1..ROUNDS {
        let seen = read_both()?;
        ensure!(seen == expected, "round {round} gave {seen:08x?} for {expected:08x?}");
    }
    Ok(format!("{} reads with a gap of {:?}", 2 * ROUNDS, rig.target.options.gap))
}

pub fn short_header(rig: &Rig) -> Result<String> {
    read_where(rig, "below", |address| address < FOUR_GIB)
}

pub fn long_header(rig: &Rig) -> Result<String> {
    read_where(rig, "above", |address| address >= FOUR_GIB)
}

fn read_where(rig: &Rig, side: &str, suits: fn(u64) -> bool) -> Result<String> {
    let places = safe_to_read(&*rig.card()?)?;
    let Some((address, region)) = places.iter().find(|(address, _)| suits(*address)) else {
        return skip(format!("no BAR {side} 4 GiB is known to be safe to read"));
    };
    Ok(format!("{address:#x} holds {:#010x}", region.read_u32(0)?))
}

pub fn read_stream(rig: &Rig) -> Result<String> {
    let places = safe_to_read(&*rig.card()?)?;
    let longest = places.iter().max_by_key(|(_, region)| region.len());
    let Some((address, region)) = longest.filter(|(_, region)| region.len() > 4) else {
        return skip("no BAR is known to be safe to read");
    };
    let singly = read_singly(region)?;
    let mut streamed = vec![0; singly.len()];
    region.read(0, &mut streamed)?;
    if streamed != singly && read_singly(region)? != singly {
        return skip(format!("the memory at {address:#x} changes by itself"));
    }
    compare(format_args!("the stream from {address:#x}"), &streamed, &singly)?;
    if singly.chunks(4).all(|dword| dword == &singly[..4]) {
        return skip(format!("all dwords at {address:#x} are alike, so a fault would not show"));
    }
    Ok(format!("{} bytes at {address:#x}", singly.len()))
}

/// One TLP and one completion for each dword, which unlike a stream reports errors.
pub fn read_singly(region: &Region) -> Result<Vec<u8>> {
    let dwords = (0..region.len()).step_by(4).map(|at| region.read_u32(at).map(u32::to_le_bytes));
    Ok(dwords.collect::<crate::Result<Vec<_>>>()?.into_flattened())
}

/// The starts of BARs, with their bus addresses, that reading does not change.
fn safe_to_read(card: &dyn PciDevice) -> Result<Vec<(u64, Region)>> {
    let identity = card.identity();
    let mut places = Vec::new();
    for bar in card.bars()? {
        let len = match (identity.vendor, identity.class >> 16, bar.index) {
            _ if bar.kind == BarKind::Io => continue,
            // The capabilities and the version.
            (_, _, 0) if identity.class == nvme::CLASS => 12,
            // AMD's index register, and NVIDIA's chip ID.
            (AMD, 0x03, 5) | (NVIDIA, 0x03, 0) => 4,
            // AMD's doorbells are prefetchable too, but are no memory.
            (AMD, 0x03, 2) => continue,
            // Over two USB packets. Prefetchable means that reads have no side effects.
            _ if bar.kind.is_prefetchable() => bar.size.min(2052),
            _ => continue,
        };
        if let Some(address) = bar.address {
            places.push((address, card.map_bar(bar.index, Caching::Uncached)?.slice(0, len)?));
        }
    }
    Ok(places)
}
