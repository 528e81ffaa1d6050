//! The device trait for a card in this machine.

use std::ops::Range;
use std::sync::Arc;

use super::card::Card;
use super::interrupts::Vectors;
use super::observer::Observer;
use super::{dma, peers, region, reshape, rom};
use crate::Result;
use crate::device::{
    Caching, Direction, DmaBuffer, DmaRequest, Features, HostMemory, Identity, InterruptKind,
    Interrupts, PciDevice, PciDeviceExt, Piece, Region, Reset, messages_or_pin,
};
use crate::pci::Bar;

pub(super) struct Device(pub(super) Arc<Card>);

impl PciDevice for Device {
    fn identity(&self) -> &Identity {
        &self.0.identity
    }

    fn features(&self) -> Features {
        Features {
            interrupts: self.0.group.is_some(),
            dma_capacity: (!self.0.can_dma()).then_some(0),
            whole_64_bit_accesses: cfg!(target_pointer_width = "64"),
            ..Features::default()
        }
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.0.config.read(offset, data)
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        self.0.write_config(offset, data)
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        self.0.config.bars()
    }

    fn upstream(&self) -> Result<Option<Box<dyn PciDevice>>> {
        Observer::above(&self.0.node, true)
    }

    fn read_rom(&self) -> Result<Vec<u8>> {
        match self.0.group {
            Some(_) => rom::through_vfio(&self.0.node, &self.0.config.file),
            None => rom::through_sysfs(&self.0.node),
        }
    }

    fn resize_bar(&self, index: u8, size: u64) -> Result<()> {
        reshape::resize(&self.0, self.memory_bar(index)?, size)
    }

    fn map_bar(&self, index: u8, caching: Caching) -> Result<Region> {
        region::map(&self.0, self.memory_bar(index)?, caching)
    }

    fn alloc_dma(&self, request: DmaRequest) -> Result<DmaBuffer> {
        dma::allocate(&self.0, request)
    }

    fn transfer(
        &self,
        memory: &mut HostMemory,
        range: Range<usize>,
        direction: Direction,
        run: &mut dyn FnMut(&Piece<'_>) -> Result<()>,
    ) -> Result<()> {
        memory.check(&range)?;
        self.0.bus_space()?.transfer(memory, range, direction, run)
    }

    fn flush(&self) -> Result<()> {
        self.0.flush()
    }

    fn reset(&self, kind: Reset) -> Result<()> {
        reshape::reset(&self.0, kind)
    }

    fn interrupts(&self, kind: InterruptKind, vectors: u16) -> Result<Box<dyn Interrupts>> {
        messages_or_pin(Box::new(Self(self.0.clone())), kind, vectors, || {
            Ok(Box::new(Vectors::enable(&self.0, kind, vectors)?))
        })
    }

    fn peer_address(&self, peer: &dyn PciDevice, index: u8) -> Result<Option<u64>> {
        peers::address(&self.0, peer, index)
    }
}
