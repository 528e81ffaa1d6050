//! The device trait for a card in this machine.

use std::ops::Range;
use std::sync::Arc;

use super::card::Card;
use super::interrupts::Vectors;
use super::{dma, peers, region, reshape};
use crate::Result;
use crate::device::{
    Caching, Direction, DmaBuffer, DmaRequest, Features, HostMemory, Identity, InterruptKind,
    Interrupts, PciDevice, PciDeviceExt, Piece, Region, Reset,
};
use crate::pci::{Bar, BarKind};

const FIRST_BAR: u16 = 0x10;

pub(super) struct Device(pub(super) Arc<Card>);

impl PciDevice for Device {
    fn identity(&self) -> &Identity {
        &self.0.identity
    }

    fn features(&self) -> Features {
        Features {
            interrupts: self.0.group.is_some(),
            dma_capacity: (!self.0.can_dma()).then_some(0),
            ..Features::default()
        }
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.0.read_config(offset, data)
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        self.0.write_config(offset, data)
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        let mut bars = self.0.node.bars()?;
        // Some host bridges give the bus other addresses than the processor's, which sysfs lists.
        for bar in bars.iter_mut().filter(|bar| bar.kind != BarKind::Io && bar.address.is_some()) {
            let register = FIRST_BAR + 4 * u16::from(bar.index);
            let high = if bar.kind.is_64_bit() { self.0.dword(register + 4)? } else { 0 };
            let address = u64::from(high) << 32 | u64::from(self.0.dword(register)? & !0xf);
            // The registers of a virtual function read as zero.
            bar.address = Some(address).filter(|&address| address != 0).or(bar.address);
        }
        Ok(bars)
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
        _: Direction,
        run: &mut dyn FnMut(&Piece<'_>) -> Result<()>,
    ) -> Result<()> {
        memory.check(&range)?;
        self.0.bus_space()?.transfer(memory, range, run)
    }

    fn flush(&self) -> Result<()> {
        self.0.flush()
    }

    fn reset(&self, kind: Reset) -> Result<()> {
        reshape::reset(&self.0, kind)
    }

    fn interrupts(&self, kind: InterruptKind, vectors: u16) -> Result<Box<dyn Interrupts>> {
        Ok(Box::new(Vectors::enable(&self.0, kind, vectors)?))
    }

    fn peer_address(&self, peer: &dyn PciDevice, index: u8) -> Result<Option<u64>> {
        peers::address(&self.0, peer, index)
    }
}
