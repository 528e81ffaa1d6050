//! Mapped BARs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use memmap2::MmapOptions;
use rustix::param::page_size;
use vfio_bindings::bindings::vfio::VFIO_REGION_INFO_FLAG_MMAP;

use super::card::Card;
use super::sysfs::{self, locked_down};
use super::vfio_ioctl;
use crate::device::volatile::{Volatile, barrier};
use crate::device::{Caching, Region, RegionAccess};
use crate::pci::Bar;
use crate::{Error, ErrorKind, Layer, Result};

/// The kernel's way to a BAR.
pub(super) struct Window {
    /// VFIO maps no BAR that shares a page with another.
    pub(super) mapping: Option<Volatile>,
    /// Where the BAR is in the VFIO device.
    vfio_offset: Option<u64>,
}

impl Window {
    /// VFIO never combines writes, nor does sysfs in a BAR that is not prefetchable.
    pub(super) fn open(card: &Card, bar: Bar, caching: Caching) -> Result<Self> {
        let doing = format!("mapping BAR {} of {}", bar.index, card.node.address);
        let failed = |cause| locked_down(Error::io(Layer::Native, &doing, cause));
        let resources = card.node.resources()?;
        let resource = resources.get(usize::from(bar.index)).filter(|it| it.is_placed_memory());
        let Some(resource) = resource else {
            let message = format!("{doing}: the kernel found no room for it");
            return Err(Error::new(Layer::Native, ErrorKind::OutOfMemory, message)
                .advise("enable Above 4G Decoding in the BIOS, or boot with pci=realloc"));
        };
        let len = usize::try_from(bar.size).unwrap_or(usize::MAX);
        let start = resource.range.start as usize % page_size();
        let map = |file: &File, offset| {
            let mapping =
                MmapOptions::new().offset(offset).len(len.saturating_add(start)).map_raw(file);
            Volatile::new(mapping.map_err(failed)?, start, len)
        };
        if card.group.is_some() {
            let info = vfio_ioctl::region(&card.config.file, bar.index.into())
                .map_err(|e| failed(e.into()))?;
            let can_map = info.flags & VFIO_REGION_INFO_FLAG_MMAP != 0;
            // Older kernels offer a BAR with an MSI-X table and then refuse to map all of it.
            let mapping = can_map.then(|| map(&card.config.file, info.offset).ok()).flatten();
            return Ok(Self { mapping, vfio_offset: Some(info.offset) });
        }
        let combining = card.node.path.join(format!("resource{}_wc", bar.index));
        let path = match caching {
            Caching::WriteCombining if combining.exists() => combining,
            _ => card.node.path.join(format!("resource{}", bar.index)),
        };
        Ok(Self { mapping: Some(map(&sysfs::open_read_write(&path)?, 0)?), vfio_offset: None })
    }
}

struct Mapped {
    window: Window,
    card: Arc<Card>,
    index: u8,
    caching: Caching,
    _counted: Arc<()>,
}

impl Mapped {
    /// Picks the mapping if it is safe to touch, or else the offset in the VFIO device.
    fn access(
        &self,
        offset: u64,
        access: impl FnOnce(Result<&Volatile, u64>) -> Result<()>,
    ) -> Result<()> {
        let Window { mapping, vfio_offset } = &self.window;
        let _decoding = match vfio_offset {
            None => None,
            Some(_) => Some(self.card.keep_decoding().ok_or_else(|| {
                let message =
                    format!("{}: its memory decoding or power is off", self.place(offset));
                Error::new(Layer::Native, ErrorKind::Device, message)
                    .advise("set bit 1 of the command register, and leave D3")
            })?),
        };
        access(mapping.as_ref().ok_or(vfio_offset.unwrap_or(0) + offset))
    }

    fn place(&self, offset: u64) -> String {
        format!("BAR {} of {} at {offset:#x}", self.index, self.card.node.address)
    }
}

impl RegionAccess for Mapped {
    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        barrier();
        self.access(offset, |way| match way {
            Ok(mapping) => mapping.read(offset, data),
            Err(position) => (self.card.config.file.read_exact_at(data, position)).map_err(|e| {
                Error::io(Layer::Native, format!("reading {}", self.place(offset)), e)
            }),
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        if self.caching == Caching::Uncached {
            barrier();
        }
        self.access(offset, |way| match way {
            Ok(mapping) => mapping.write(offset, data),
            Err(position) => (self.card.config.file.write_all_at(data, position)).map_err(|e| {
                Error::io(Layer::Native, format!("writing {}", self.place(offset)), e)
            }),
        })
    }

    fn flush(&self) -> Result<()> {
        self.card.flush()
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        barrier();
    }
}

pub(super) fn map(card: &Arc<Card>, bar: Bar, caching: Caching) -> Result<Region> {
    let (_counted, index) = (card.mapped.clone(), bar.index);
    let window = Window::open(card, bar, caching)?;
    let mapped = Mapped { window, card: card.clone(), index, caching, _counted };
    Ok(Region::new(index, bar.size, Arc::new(mapped)))
}
