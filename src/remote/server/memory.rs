//! The DMA buffers of one client, and the names by which it reaches them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::{Budget, Share};
use crate::device::check_range;
use crate::pci::registers::{COMMAND, COMMAND_BUS_MASTER};
use crate::remote::Dialect;
use crate::remote::frame::PAGE;
use crate::{
    DmaBuffer, DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, PciDeviceExt, Result,
};

const MAX_BUFFERS: usize = 1 << 16;
/// Addresses "in the server" are only names, counted from here. None is a real pointer.
const FIRST_ADDRESS: u64 = 0x6000_0000_0000;
const SMALLEST_ALIGNMENT: usize = 8;

pub(super) struct Allocation {
    buffer: DmaBuffer,
    /// False where a read would need the card's help, which the protocol cannot ask for.
    readable: bool,
    needs_preparing: bool,
    _share: Share,
}

impl Allocation {
    /// Only our own client gives a `placement`, which says how the buffer will be used.
    pub fn new(
        device: &dyn PciDevice,
        budget: &Budget,
        len: usize,
        contiguous: bool,
        placement: Option<DmaRequest>,
    ) -> Result<Self> {
        let mut request = placement.unwrap_or(DmaRequest::new(len, DmaUse::Bidirectional));
        request.validate()?;
        // One address for each 4 KiB cannot describe scattered pages that start mid-page.
        request.contiguous = contiguous || request.align < PAGE;
        let share = budget.take((len as u64).div_ceil(PAGE as u64).saturating_mul(PAGE as u64))?;
        let needs_card = device.features().read_needs_completion;
        let is_download = matches!(request.usage, DmaUse::FromCard | DmaUse::Bidirectional);
        if needs_card && is_download && len <= PAGE {
            let natural = len.next_power_of_two().max(SMALLEST_ALIGNMENT);
            let align = placement.map_or(natural, |placement| placement.align);
            if let Ok(buffer) =
                device.alloc_dma(DmaRequest::new(len, DmaUse::Polled).aligned(align))
            {
                return Ok(Self { buffer, readable: true, needs_preparing: false, _share: share });
            }
        }
        let is_polled = matches!(request.usage, DmaUse::Polled | DmaUse::Completion);
        Ok(Self {
            buffer: device.alloc_dma(request)?,
            readable: is_polled || !needs_card,
            needs_preparing: !is_polled,
            _share: share,
        })
    }

    /// The bus address of each 4 KiB.
    pub fn pages(&self) -> Result<Vec<u64>> {
        (0..self.buffer.len()).step_by(PAGE).map(|at| self.buffer.bus_address_at(at)).collect()
    }

    pub fn check_readable(&self) -> Result<()> {
        if self.readable {
            return Ok(());
        }
        let message = format!(
            "{} is in a bridge's SRAM, which the host can read only after the card triggers a \
             download, and the remote protocol cannot express that trigger",
            self.buffer
        );
        Err(Error::unsupported(Layer::Remote, message)
            .advise("read through a BAR or a small buffer, or run the driver beside the bridge"))
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        if self.needs_preparing {
            self.buffer.prepare_read(offset, data.len())?;
        }
        self.buffer.read(offset, data)
    }

    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.buffer.write(offset, data)
    }

    fn len(&self) -> u64 {
        self.buffer.len() as u64
    }
}

/// Buffers by handle or by address, as the dialect has it. A name is never given out twice
/// unless the client asks for it.
pub(super) struct Buffers {
    dialect: Dialect,
    by_name: BTreeMap<u64, Arc<Allocation>>,
    next_name: u64,
    was_used: bool,
}

impl Buffers {
    pub fn new(dialect: Dialect) -> Self {
        let next_name = if dialect == Dialect::Addresses { FIRST_ADDRESS } else { 0 };
        Self { dialect, by_name: BTreeMap::new(), next_name, was_used: false }
    }

    pub fn was_used(&self) -> bool {
        self.was_used
    }

    /// Names `allocation`, in the `addresses` dialect by `wanted` unless that is zero.
    pub fn insert(&mut self, allocation: &Arc<Allocation>, wanted: u64) -> Result<u64> {
        let exhausted = || {
            let message = format!("a client may hold {MAX_BUFFERS} buffers, named in 32 bits");
            Error::new(Layer::Remote, ErrorKind::OutOfMemory, message).advise("use larger ones")
        };
        if self.by_name.len() == MAX_BUFFERS {
            return Err(exhausted());
        }
        let name = match self.dialect {
            Dialect::Handles if self.next_name > u32::MAX.into() => return Err(exhausted()),
            Dialect::Handles => {
                self.next_name += 1;
                self.next_name - 1
            }
            Dialect::Addresses => self.place(allocation.len(), wanted)?,
        };
        self.by_name.insert(name, allocation.clone());
        self.was_used = true;
        Ok(name)
    }

    fn place(&mut self, len: u64, wanted: u64) -> Result<u64> {
        // The unused page after each buffer makes an overrun fail.
        let after = |end: u64| end.checked_next_multiple_of(PAGE as u64)?.checked_add(PAGE as u64);
        let mut start = if wanted == 0 { Some(self.next_name) } else { Some(wanted) };
        while let Some((address, end)) = start.and_then(|at| Some((at, at.checked_add(len)?))) {
            let before = self.by_name.range(..end).next_back();
            match before.map(|(at, other)| at + other.len()).filter(|&end| end > address) {
                Some(taken_until) => start = after(taken_until).filter(|_| wanted == 0),
                None if wanted != 0 => return Ok(address),
                None => {
                    self.next_name = after(end).unwrap_or(u64::MAX);
                    return Ok(address);
                }
            }
        }
        let message = format!("the {len} bytes at address {wanted:#x} are not free");
        Err(Error::invalid(Layer::Remote, message).advise("ask for another address, or for 0"))
    }

    /// The buffer that holds all `len` bytes at `position`, and their offset in it.
    pub fn find(&self, handle: u32, position: u64, len: u64) -> Result<(Arc<Allocation>, usize)> {
        let (_, allocation, offset) = self.look_up(handle, position)?;
        check_range(Layer::Remote, &allocation.buffer, offset, len, allocation.len())?;
        Ok((allocation.clone(), offset as usize))
    }

    /// Forgets a whole buffer. The caller drops it, outside any lock.
    pub fn remove(&mut self, handle: u32, position: u64, len: u64) -> Result<Arc<Allocation>> {
        let (name, allocation, offset) = self.look_up(handle, position)?;
        let allocation = allocation.clone();
        if offset != 0 || len.div_ceil(PAGE as u64) != allocation.len().div_ceil(PAGE as u64) {
            return Err(Error::invalid(Layer::Remote, "that is not one whole buffer")
                .advise("give the address and size of a MAP_SYSMEM"));
        }
        self.by_name.remove(&name);
        Ok(allocation)
    }

    fn look_up(&self, handle: u32, position: u64) -> Result<(u64, &Arc<Allocation>, u64)> {
        let found = match self.dialect {
            Dialect::Handles => {
                self.by_name.get(&handle.into()).map(|found| (handle.into(), found, position))
            }
            Dialect::Addresses => (self.by_name.range(..=position).next_back())
                .map(|(&start, found)| (start, found, position - start))
                .filter(|(_, found, offset)| *offset <= found.len()),
        };
        found.ok_or_else(|| {
            let name = match self.dialect {
                Dialect::Handles => format!("with handle {handle}"),
                Dialect::Addresses => format!("at address {position:#x}"),
            };
            Error::invalid(Layer::Remote, format!("this client has allocated no buffer {name}"))
                .advise(format!("check that it speaks the {} dialect", self.dialect))
        })
    }
}

/// Turns bus mastering off. Reading the bit back also waits for the card's writes under way.
pub(super) fn stop_dma(device: &dyn PciDevice) -> Result<()> {
    // A posted write that failed is reported by the next call, which must not be the vital one.
    if let Err(error) = device.flush() {
        tracing::warn!("{error}");
    }
    device.set_bus_master(false)?;
    if device.read_config_u16(COMMAND)? & COMMAND_BUS_MASTER == 0 {
        return Ok(());
    }
    Err(Error::new(Layer::Pcie, ErrorKind::Device, "bus mastering stays on")
        .advise("reset the card and restart the server"))
}
