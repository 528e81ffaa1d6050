//! Expansion ROMs: reaching one behind the bridge, and the images in it.

use std::ops::Range;

use serde::Serialize;

use super::bus::Config;
use super::program::window_registers;
use super::registers::{self, COMMAND_MEMORY, WINDOW_GRANULE};
use super::{Address, ConfigBus, Function, Layout, Policy};
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

const BLOCK: usize = 512;
const ADDRESS_BITS: u32 = !0x7ff;
/// The specification's limit.
pub(crate) const LARGEST_ROM: u64 = 16 << 20;

/// One image of an expansion ROM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RomImage {
    /// Where it starts in the ROM.
    pub offset: usize,
    /// The size in bytes that it claims.
    pub size: usize,
    /// What runs it: `x86` (a PC's BIOS), `open-firmware`, `pa-risc`, `efi`, or the type's number.
    pub kind: String,
    /// The vendor ID that it is for.
    pub vendor: u16,
    /// The device ID that it is for.
    pub device: u16,
    /// The class that it is for.
    pub class: u32,
    /// Its maker's revision number.
    pub revision: u16,
    /// Whether it is marked as the last.
    pub last: bool,
}

/// The chain of images at the start of `rom`. It ends at the last one, or where a header is bad.
pub fn rom_images(rom: &[u8]) -> Vec<RomImage> {
    let after = |image: &RomImage| match image.last || image.size == 0 {
        true => None,
        false => image_at(rom, image.offset + image.size),
    };
    std::iter::successors(image_at(rom, 0), after).collect()
}

fn image_at(rom: &[u8], offset: usize) -> Option<RomImage> {
    let word = |bytes: &[u8], at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
    let image = rom.get(offset..).filter(|image| image.starts_with(&[0x55, 0xaa]))?;
    let data = image.get(word(image.get(..0x1a)?, 0x18).into()..)?.get(..0x18)?;
    data.starts_with(b"PCIR").then(|| RomImage {
        offset,
        size: usize::from(word(data, 0x10)) * BLOCK,
        kind: match data[0x14] {
            0 => "x86".into(),
            1 => "open-firmware".into(),
            2 => "pa-risc".into(),
            3 => "efi".into(),
            other => format!("{other:#04x}"),
        },
        vendor: word(data, 0x04),
        device: word(data, 0x06),
        class: u32::from_le_bytes([data[0x0d], data[0x0e], data[0x0f], 0]),
        revision: word(data, 0x12),
        last: data[0x15] & 0x80 != 0,
    })
}

pub(crate) fn no_rom(at: Address) -> Error {
    Error::new(Layer::Pcie, ErrorKind::NotFound, format!("{at} has no expansion ROM"))
        .advise("a GPU has it in its display function")
}

/// A ROM that decodes for the time of one read.
///
/// The layout has no room for ROMs. So this one goes above everything else, and the windows on
/// the way point at it instead of at their BARs, which are out of reach until it is unmapped.
#[derive(Default)]
pub(crate) struct RomMapping {
    /// The functions, offsets and bytes that put things back, last first.
    undo: Vec<(Address, u16, Vec<u8>)>,
}

impl RomMapping {
    /// Gives the ROM's addresses. Call [`unmap`](Self::unmap) afterwards, even if this fails.
    pub fn map(
        &mut self,
        bus: &mut dyn ConfigBus,
        layout: &Layout,
        at: Address,
        policy: &Policy,
    ) -> Result<Range<u64>> {
        let config = &mut Config::new(bus, policy.retry_timeout);
        let is_bridge = layout.require(at)?.bridge.is_some();
        let register = if is_bridge { registers::BRIDGE_ROM } else { registers::ENDPOINT_ROM };
        self.change(config, at, register, &ADDRESS_BITS.to_le_bytes())?;
        let writable = config.read(at, register)?;
        if writable == u32::MAX {
            return Err(Error::new(
                Layer::Pcie,
                ErrorKind::Device,
                format!("{at} does not answer"),
            )
            .advise("run `usbpci reset bus`"));
        }
        let size = 1 << (writable & ADDRESS_BITS).trailing_zeros();
        if size > LARGEST_ROM {
            return Err(no_rom(at));
        }
        let span = size.max(WINDOW_GRANULE);
        let start = free_address(layout, span, policy).ok_or_else(|| {
            let message =
                format!("there is no room below 4 GiB for the {} ROM of {at}", Size(size));
            Error::new(Layer::Pcie, ErrorKind::OutOfMemory, message).advise("make a BAR smaller")
        })?;
        let [window, ..] = window_registers(&Some(start..start + span));
        let is_above = |f: &&Function| f.bridge.as_ref().is_some_and(|b| b.leads_to(at.bus));
        for bridge in layout.functions().iter().filter(is_above) {
            self.change(config, bridge.address, registers::MEMORY_WINDOW, &window.to_le_bytes())?;
        }
        let command = config.read_u16(at, registers::COMMAND)?;
        config.write_u32(at, register, start as u32 | 1)?;
        if command & COMMAND_MEMORY == 0 {
            self.change(config, at, registers::COMMAND, &(command | COMMAND_MEMORY).to_le_bytes())?;
        }
        Ok(start..start + size)
    }

    pub fn unmap(self, bus: &mut dyn ConfigBus, policy: &Policy) -> Result<()> {
        let config = &mut Config::new(bus, policy.retry_timeout);
        self.undo.iter().rev().try_for_each(|(at, offset, old)| config.write(*at, *offset, old))
    }

    fn change(&mut self, config: &mut Config, at: Address, offset: u16, new: &[u8]) -> Result<()> {
        let old = config.read(at, offset)?.to_le_bytes();
        self.undo.push((at, offset, old[..new.len()].to_vec()));
        config.write(at, offset, new)
    }
}

/// Above or else below all that the layout takes of the low range.
fn free_address(layout: &Layout, span: u64, policy: &Policy) -> Option<u64> {
    let claims = || layout.functions().iter().flat_map(Function::claims);
    let top = claims().map(|claim| claim.end).filter(|&end| end <= policy.mem32.end).max();
    let is_free = |&start: &u64| {
        start + span <= policy.mem32.end
            && claims().all(|claim| claim.end <= start || start + span <= claim.start)
    };
    top.into_iter().chain([policy.mem32.start]).map(|at| at.next_multiple_of(span)).find(is_free)
}
