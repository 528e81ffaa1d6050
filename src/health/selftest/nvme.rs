//! Checks of DMA, which need a card that masters the bus. They never write to the disk.

use anyhow::{Result, ensure};

use super::pages::PAGE;
use super::rig::{Permission, Rig, compare, skip};
use super::sram::with_sram;
use crate::nvme::{self, Disk};
use crate::text::Size;
use crate::{Caching, PciDevice};

const CAPABILITIES: u64 = 0x00;
const CONFIGURATION: u64 = 0x14;

/// Runs `check` on the card as a drive.
pub fn with_disk<T>(rig: &Rig, check: impl FnOnce(&mut Disk) -> Result<T>) -> Result<T> {
    let card = drive(rig)?;
    with_sram(rig, || check(&mut Disk::open(&*card)?))
}

fn drive(rig: &Rig) -> Result<Box<dyn PciDevice>> {
    let card = rig.card()?;
    if card.identity().class != nvme::CLASS {
        return skip("needs an NVMe drive in the slot");
    }
    let registers = card.map_bar(0, Caching::Uncached)?;
    if registers.read_u32(CAPABILITIES)? == 0 {
        return skip("the drive's registers are blank");
    }
    if registers.read_u32(CONFIGURATION)? & 1 != 0 {
        rig.require(Permission::Reset, "the drive's controller is running")?;
    }
    Ok(card)
}

/// The drive fetches each command from the SRAM, and writes its answer and completion back.
pub fn identify(rig: &Rig) -> Result<String> {
    with_disk(rig, |disk| {
        let info = disk.info();
        ensure!(!info.model.is_empty() && info.blocks > 0, "the drive's identity is blank");
        Ok(format!("identified {}", info.model))
    })
}

/// The driver fails a command that finishes without its interrupt.
pub fn interrupts(rig: &Rig) -> Result<String> {
    const FLUSHES: usize = 16;
    let card = drive(rig)?;
    with_sram(rig, || {
        let mut disk = Disk::open_with_interrupts(&*card)?;
        (0..FLUSHES).try_for_each(|_| disk.flush())?;
        Ok(format!("the drive's start and {FLUSHES} flushes completed by MSI-X"))
    })
}

pub fn long_download(rig: &Rig) -> Result<String> {
    rig.require(Permission::ReadDisk, "puts a drive's first blocks in the capture")?;
    with_disk(rig, |disk| {
        let block_size = disk.info().block_size;
        let len = disk.info().blocks.min(((256 << 10) / block_size) as u64) as usize * block_size;
        let (mut at_once, mut in_pages) = (vec![0; len], vec![0; len]);
        disk.read(0, &mut at_once)?;
        let piece = PAGE.max(block_size);
        for (index, page) in in_pages.chunks_mut(piece).enumerate() {
            disk.read((index * piece / block_size) as u64, page)?;
        }
        compare("one long read against many short ones", &at_once, &in_pages)?;
        if at_once.iter().all(|&byte| byte == at_once[0]) {
            return skip("the drive's first blocks are blank, so a fault would not show");
        }
        Ok(format!("{} at once and page by page", Size(len as u64)))
    })
}
