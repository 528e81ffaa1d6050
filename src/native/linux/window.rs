//! Mapping a BAR into this process, through sysfs or VFIO.

use std::fs::File;

use memmap2::MmapOptions;
use rustix::param::page_size;
use vfio_bindings::bindings::vfio::VFIO_REGION_INFO_FLAG_MMAP;

use super::sysfs::{self, Node, locked_down};
use super::vfio_ioctl;
use crate::device::Caching;
use crate::device::volatile::Volatile;
use crate::pci::Bar;
use crate::{Error, ErrorKind, Layer, Result};

/// The kernel's way to a BAR.
pub(super) struct Window {
    /// VFIO maps no BAR that shares a page with another.
    pub(super) mapping: Option<Volatile>,
    /// Where the BAR is in the VFIO device.
    pub(super) vfio_offset: Option<u64>,
}

impl Window {
    /// VFIO never combines writes, nor does sysfs in a BAR that is not prefetchable.
    pub(super) fn open(
        node: &Node,
        vfio_device: Option<&File>,
        bar: Bar,
        caching: Caching,
    ) -> Result<Self> {
        let doing = format!("mapping BAR {} of {}", bar.index, node.address);
        let failed = |cause| locked_down(Error::io(Layer::Native, &doing, cause));
        let resources = node.resources()?;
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
        if let Some(device) = vfio_device {
            let info =
                vfio_ioctl::region(device, bar.index.into()).map_err(|e| failed(e.into()))?;
            let can_map = info.flags & VFIO_REGION_INFO_FLAG_MMAP != 0;
            // Older kernels offer a BAR with an MSI-X table and then refuse to map all of it.
            let mapping = can_map.then(|| map(device, info.offset).ok()).flatten();
            return Ok(Self { mapping, vfio_offset: Some(info.offset) });
        }
        let combining = node.path.join(format!("resource{}_wc", bar.index));
        let path = match caching {
            Caching::WriteCombining if combining.exists() => combining,
            _ => node.path.join(format!("resource{}", bar.index)),
        };
        Ok(Self { mapping: Some(map(&sysfs::open_read_write(&path)?, 0)?), vfio_offset: None })
    }
}
