//! A function behind the bridge, as a [`PciDevice`].

use std::sync::Arc;

use super::dma_buffer;
use super::interrupts::{Registry, Source};
use super::session::{Shared, Tenancy};
use crate::asm24::access::Mapping;
use crate::asm24::recovery::not_up;
use crate::asm24::wire::sram_map::{SLOT, SRAM_SIZE};
use crate::device::{
    Batch, Features, Identity, InterruptKind, Interrupts, RegionAccess, Reset, check_config_range,
    messages_or_pin,
};
use crate::pci::{Bar, Function};
use crate::remedy::{Remedy, Setting};
use crate::sync::lock;
use crate::{
    Caching, Clock, DmaBuffer, DmaRequest, Error, ErrorKind, Layer, PciDevice, PciDeviceExt,
    Region, Result,
};

/// A handle to one function. Each call takes the bridge's lock, and passes on to its traffic.
#[derive(Clone)]
pub(super) struct Card {
    pub session: Shared,
    pub tenancy: Arc<Tenancy>,
    pub identity: Identity,
    pub clock: Clock,
    /// `None` unless the options allow interrupts.
    pub interrupts: Option<Registry>,
}

impl Card {
    /// Where a memory BAR lies now, and its size.
    pub fn mapping(&self, index: u8) -> Result<(Mapping, u64)> {
        lock(&self.session).traffic.slot.require_well()?;
        // The generation is read before the address. If another thread moves the BARs in between,
        // the mapping is then refused as stale, and never used with a wrong address.
        let generation = lock(&self.session).traffic.slot.generation;
        let function = self.identity.address;
        let bar = self.memory_bar(index)?;
        let base = bar.address.ok_or_else(|| {
            Error::new(
                Layer::Pcie,
                ErrorKind::Device,
                format!("BAR {index} of {function} has no address"),
            )
            .advise(Remedy::BringUpAfresh)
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
            card.tenancy = Tenancy::begin(&self.session, address);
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
        let access = MappedBar {
            session: self.session.clone(),
            mapping,
            caching,
            _tenancy: self.tenancy.clone(),
        };
        Ok(Region::new(index, size, Arc::new(access)))
    }

    fn alloc_dma(&self, request: DmaRequest) -> Result<DmaBuffer> {
        dma_buffer::allocate(&self.tenancy, request)
    }

    fn run(&self, batch: &mut Batch) -> Result<()> {
        self.run_batch(batch)
    }

    fn flush(&self) -> Result<()> {
        lock(&self.session).traffic.flush()
    }

    fn reset(&self, kind: Reset) -> Result<()> {
        lock(&self.session).traffic.reset(self.identity.address, kind)?;
        self.interrupts.as_ref().map_or(Ok(()), |it| it.restore(self.identity.address, kind))
    }

    fn interrupts(&self, kind: InterruptKind, vectors: u16) -> Result<Box<dyn Interrupts>> {
        messages_or_pin(Box::new(self.clone()), kind, vectors, || {
            let registry = self.interrupts.as_ref().ok_or_else(|| {
                let message =
                    format!("{kind} is off behind a bridge, since no dock has yet shown it");
                Error::unsupported(Layer::Bridge, message).advise(format!(
                    "{}, or use the card's pin, INTx",
                    Remedy::Set(Setting::Interrupts)
                ))
            })?;
            registry.enable(Box::new(self.clone()), kind, vectors)
        })
    }
}

impl Source for Card {
    fn tenancy(&self) -> &Arc<Tenancy> {
        &self.tenancy
    }

    fn locate_bar(&self, index: u8) -> Result<(Mapping, u64)> {
        self.mapping(index)
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        // Other handles may keep the bridge open, and combined writes must not wait for those.
        lock(&self.session).traffic.send_or_defer();
    }
}

/// The bridge's side of a [`Region`].
struct MappedBar {
    session: Shared,
    mapping: Mapping,
    caching: Caching,
    _tenancy: Arc<Tenancy>,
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
