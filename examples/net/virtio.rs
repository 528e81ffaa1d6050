//! Setting up a virtio card on PCI, as in section 4.1 of the virtio 1.2 specification.

use std::time::Duration;

use usbpci::pci::{CapabilityId, capabilities};
use usbpci::{Caching, Clock, Error, ErrorKind, Layer, PciDevice, PciDeviceExt, Region, Result};

/// The types of the vendor capabilities that say where a block of registers is.
const COMMON_BLOCK: u8 = 1;
const DOORBELL_BLOCK: u8 = 2;

const OFFERED_SELECT: u64 = 0x00;
const OFFERED: u64 = 0x04;
const ACCEPTED_SELECT: u64 = 0x08;
const ACCEPTED: u64 = 0x0c;
const STATUS: u64 = 0x14;
const QUEUE_SELECT: u64 = 0x16;
const QUEUE_SIZE: u64 = 0x18;
const QUEUE_VECTOR: u64 = 0x1a;
const QUEUE_ENABLE: u64 = 0x1c;
const QUEUE_DOORBELL: u64 = 0x1e;
const QUEUE_ADDRESSES: u64 = 0x20;

const DRIVER_FOUND: u8 = 0b11;
const DRIVER_READY: u8 = 1 << 2;
const FEATURES_AGREED: u8 = 1 << 3;

const VERSION_1: u64 = 1 << 32;
/// The card's DMA goes through the IOMMU, if there is one.
const PLATFORM_ADDRESSES: u64 = 1 << 33;
const RESET_TIMEOUT: Duration = Duration::from_secs(5);

/// A virtio card's registers. Dropping them resets the card, which ends its DMA.
pub struct Virtio {
    common: Region,
    doorbells: Region,
    doorbell_stride: u64,
    /// The offset of each queue's doorbell.
    queues: Vec<u64>,
    clock: Clock,
}

pub fn fault(message: impl Into<String>) -> Error {
    Error::new(Layer::Pcie, ErrorKind::Device, message)
}

/// The registers of this type, and the offset of the capability that names them.
fn find_block(card: &dyn PciDevice, block: u8) -> Result<(Region, u16)> {
    for capability in capabilities(|offset| card.read_config_u32(offset)) {
        let capability = capability?;
        if capability.id == CapabilityId::Standard(9) && (capability.header >> 24) as u8 == block {
            let [bar, offset, len] =
                [4, 8, 12].map(|at| card.read_config_u32(capability.offset + at));
            let bar = card.map_bar(bar? as u8, Caching::Uncached)?;
            return Ok((bar.slice(offset?.into(), len?.into())?, capability.offset));
        }
    }
    Err(fault(format!("{} has no virtio 1 registers", card.identity().address)))
}

impl Virtio {
    /// Resets the card, and agrees on `features` with it.
    pub fn open(card: &dyn PciDevice, features: u64) -> Result<Self> {
        let (doorbells, capability) = find_block(card, DOORBELL_BLOCK)?;
        let virtio = Self {
            common: find_block(card, COMMON_BLOCK)?.0,
            doorbells,
            doorbell_stride: card.read_config_u32(capability + 16)?.into(),
            queues: Vec::new(),
            clock: card.clock(),
        };
        virtio.reset()?;
        let common = &virtio.common;
        common.write_u8(STATUS, DRIVER_FOUND)?;
        let (needed, mut accepted) = (features | VERSION_1, 0);
        for half in [0, 1] {
            common.write_u32(OFFERED_SELECT, half)?;
            let wanted = ((needed | PLATFORM_ADDRESSES) >> (32 * half)) as u32;
            let bits = common.read_u32(OFFERED)? & wanted;
            common.write_u32(ACCEPTED_SELECT, half)?;
            common.write_u32(ACCEPTED, bits)?;
            accepted |= u64::from(bits) << (32 * half);
        }
        common.write_u8(STATUS, DRIVER_FOUND | FEATURES_AGREED)?;
        if accepted & needed != needed || common.read_u8(STATUS)? & FEATURES_AGREED == 0 {
            return Err(fault(format!("the card does not agree to the features {needed:#x}")));
        }
        Ok(virtio)
    }

    /// Sets the next queue up, to raise vector 0. The addresses are those of its descriptors, its
    /// ring of available buffers, and its ring of used ones.
    pub fn add_queue(&mut self, entries: u16, addresses: [u64; 3]) -> Result<()> {
        let (common, queue) = (&self.common, self.queues.len() as u16);
        common.write_u16(QUEUE_SELECT, queue)?;
        if common.read_u16(QUEUE_SIZE)? < entries {
            return Err(fault(format!("queue {queue} does not take {entries} entries")));
        }
        common.write_u16(QUEUE_SIZE, entries)?;
        common.write_u16(QUEUE_VECTOR, 0)?;
        for (register, address) in (QUEUE_ADDRESSES..).step_by(8).zip(addresses) {
            common.write_u32(register, address as u32)?;
            common.write_u32(register + 4, (address >> 32) as u32)?;
        }
        self.queues.push(u64::from(common.read_u16(QUEUE_DOORBELL)?) * self.doorbell_stride);
        common.write_u16(QUEUE_ENABLE, 1)
    }

    pub fn start(&self) -> Result<()> {
        self.common.write_u8(STATUS, DRIVER_FOUND | FEATURES_AGREED | DRIVER_READY)
    }

    pub fn ring(&self, queue: usize) -> Result<()> {
        self.doorbells.write_u16(self.queues[queue], queue as u16)
    }

    fn reset(&self) -> Result<()> {
        self.common.write_u8(STATUS, 0)?;
        let is_over = || Ok((self.common.read_u8(STATUS)? == 0).then_some(()));
        self.clock.poll(RESET_TIMEOUT, is_over)?.ok_or_else(|| fault("the card does not reset"))
    }
}

impl Drop for Virtio {
    fn drop(&mut self) {
        if let Err(error) = self.reset() {
            eprintln!("stopping the card: {error}");
        }
    }
}

/// An entry of a queue's table of descriptors.
pub fn descriptor(address: u64, len: usize, flags: u16, next: u16) -> [u8; 16] {
    let (len, flags, next) = (len as u128, u128::from(flags), u128::from(next));
    (u128::from(address) | len << 64 | flags << 96 | next << 112).to_le_bytes()
}
