//! A function behind the bridge, as a [`PciDevice`].

use std::sync::Arc;

use super::dma_buffer;
use super::interrupts::Registry;
use super::session::Shared;
use crate::asm24::access::Mapping;
use crate::asm24::recovery::not_up;
use crate::asm24::wire::sram_map::{SLOT, SRAM_SIZE};
use crate::device::{
    Batch, Features, Identity, InterruptKind, Interrupts, RegionAccess, Reset, check_config_range,
};
use crate::pci::{Bar, Function};
use crate::sync::lock;
use crate::{
    Caching, Clock, DmaBuffer, DmaRequest, Error, ErrorKind, Layer, PciDevice, PciDeviceExt,
    Region, Result,
};

#[derive(Clone)]
pub(super) struct Card {
    pub session: Shared,
    pub identity: Identity,
    pub clock: Clock,
    /// `None` unless the options allow interrupts.
    pub interrupts: Option<Registry>,
}

impl Card {
    /// Where a memory BAR lies now, and its size.
    pub fn mapping(&self, index: u8) -> Result<(Mapping, u64)> {
        lock(&self.session).traffic.slot.require_well()?;
        // Taken first: if another thread moves the BARs meanwhile, the mapping is born void.
        let generation = lock(&self.session).traffic.slot.generation;
        let function = self.identity.address;
        let bar = self.memory_bar(index)?;
        let base = bar.address.ok_or_else(|| {
            Error::new(
                Layer::Pcie,
                ErrorKind::Device,
                format!("BAR {index} of {function} has no address"),
            )
            .advise("call `Bridge::up_afresh`")
        })?;
        Ok((
            Mapping {
                function,
                bar: index,
                base,
                is_prefetchable: bar.kind.is_prefetchable(),
                generation,
            },
            bar.size,
        ))
    }
}

impl PciDevice for Card {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn features(&self) -> Features {
        let has_dma = lock(&self.session).traffic.slot.protocol.sram().is_some();
        Features {
            dma_capacity: Some(if has_dma { SRAM_SIZE } else { 0 }),
            interrupts: has_dma && self.interrupts.is_some(),
            read_needs_completion: true,
            dma_write_block: Some(SLOT),
            ..Features::default()
        }
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        lock(&self.session).traffic.read_config(self.identity.address, offset, data)
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        lock(&self.session).traffic.write_config(self.identity.address, offset, data)
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        Ok(lock(&self.session).traffic.slot.function(Some(self.identity.address))?.bars.clone())
    }

    fn upstream(&self) -> Result<Option<Box<dyn PciDevice>>> {
        let Identity { location, address, .. } = &self.identity;
        let above = {
            let slot = &lock(&self.session).traffic.slot;
            let mut functions = slot.layout.as_ref().ok_or_else(not_up)?.functions().iter();
            functions
                .find(|f| f.bridge.as_ref().is_some_and(|b| b.secondary == address.bus))
                .cloned()
        };
        Ok(above.map(|Function { address, vendor, device, class, .. }| {
            let mut card = Box::new(self.clone());
            card.identity = Identity::new(location.clone(), address, vendor, device, class);
            card as _
        }))
    }

    fn read_rom(&self) -> Result<Vec<u8>> {
        lock(&self.session).traffic.read_rom(self.identity.address)
    }

    fn resize_bar(&self, index: u8, size: u64) -> Result<()> {
        lock(&self.session).traffic.resize_bar(self.identity.address, index, size)
    }

    fn map_bar(&self, index: u8, caching: Caching) -> Result<Region> {
        let (mapping, size) = self.mapping(index)?;
        let access = MappedBar { session: self.session.clone(), mapping, caching };
        Ok(Region::new(index, size, Arc::new(access)))
    }

    fn alloc_dma(&self, request: DmaRequest) -> Result<DmaBuffer> {
        dma_buffer::allocate(&self.session, request)
    }

    fn run(&self, batch: &mut Batch) -> Result<()> {
        self.run_batch(batch)
    }

    fn flush(&self) -> Result<()> {
        lock(&self.session).traffic.flush()
    }

    fn reset(&self, kind: Reset) -> Result<()> {
        lock(&self.session).traffic.reset(self.identity.address, kind)?;
        self.interrupts.as_ref().map_or(Ok(()), Registry::restore)
    }

    fn interrupts(&self, kind: InterruptKind, vectors: u16) -> Result<Box<dyn Interrupts>> {
        let registry = self.interrupts.as_ref().ok_or_else(|| {
            let message = "interrupts behind a bridge are off, since no dock has yet shown them";
            Error::unsupported(Layer::Bridge, message)
                .advise("set `Options::interrupts`, or poll instead")
        })?;
        let mailboxes = |len| dma_buffer::allocate_mailboxes(&self.session, len);
        registry.enable(Box::new(self.clone()), kind, vectors, mailboxes)
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        lock(&self.session).traffic.send_or_defer();
    }
}

struct MappedBar {
    session: Shared,
    mapping: Mapping,
    caching: Caching,
}

impl RegionAccess for MappedBar {
    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        lock(&self.session).traffic.read_bar(&self.mapping, self.caching.into(), offset, data)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        lock(&self.session).traffic.write_bar(&self.mapping, self.caching, offset, data)
    }

    fn flush(&self) -> Result<()> {
        lock(&self.session).traffic.flush()
    }
}

impl Drop for MappedBar {
    fn drop(&mut self) {
        if self.caching == Caching::WriteCombining {
            lock(&self.session).traffic.send_or_defer();
        }
    }
}
