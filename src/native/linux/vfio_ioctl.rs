//! The VFIO ioctls that we use.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use rustix::io::Result;
use rustix::ioctl::{Ioctl, IoctlOutput, Opcode, opcode};
use vfio_bindings::bindings::vfio::*;

/// Request numbers, counted from `VFIO_BASE`.
#[derive(Clone, Copy)]
enum Request {
    SetIommu = 2,
    GroupStatus = 3,
    SetContainer = 4,
    DeviceFd = 6,
    RegionInfo = 8,
    IrqInfo = 9,
    SetIrqs = 10,
    Reset = 11,
    /// `MAP_DMA` on a container and `PCI_HOT_RESET` on a device.
    MapOrHotReset = 13,
    Unmap = 14,
}

struct Call(Request, *mut c_void);

// SAFETY: the argument is passed on untouched, and the output is the plain return value.
unsafe impl Ioctl for Call {
    type Output = IoctlOutput;
    const IS_MUTATING: bool = true;

    fn opcode(&self) -> Opcode {
        opcode::none(VFIO_TYPE, VFIO_BASE as u8 + self.0 as u8)
    }

    fn as_ptr(&mut self) -> *mut c_void {
        self.1
    }

    unsafe fn output_from_ptr(output: IoctlOutput, _: *mut c_void) -> Result<IoctlOutput> {
        Ok(output)
    }
}

/// # Safety
///
/// `argument` must be what `request` takes on this kind of `file`.
unsafe fn call<T>(file: &File, request: Request, argument: *mut T) -> Result<IoctlOutput> {
    // SAFETY: the caller vouches for the argument.
    unsafe { rustix::ioctl::ioctl(file, Call(request, argument.cast())) }
}

fn argsz<T>() -> u32 {
    size_of::<T>() as u32
}

/// A structure of dwords that starts with its own size and ends with descriptors.
fn with_descriptors(fields: &[u32], descriptors: &[impl AsRawFd]) -> Vec<u32> {
    let mut dwords = vec![4 * (1 + fields.len() + descriptors.len()) as u32];
    dwords.extend(fields);
    dwords.extend(descriptors.iter().map(|descriptor| descriptor.as_raw_fd() as u32));
    dwords
}

pub(super) fn is_viable(group: &File) -> Result<bool> {
    let mut status = vfio_group_status { argsz: argsz::<vfio_group_status>(), flags: 0 };
    // SAFETY: the request fills a `vfio_group_status`.
    unsafe { call(group, Request::GroupStatus, &mut status) }?;
    Ok(status.flags & VFIO_GROUP_FLAGS_VIABLE != 0)
}

pub(super) fn attach(group: &File, container: &File, no_iommu: bool) -> Result<()> {
    // SAFETY: the request reads a descriptor.
    unsafe { call(group, Request::SetContainer, &mut container.as_raw_fd()) }?;
    let model = if no_iommu { VFIO_NOIOMMU_IOMMU } else { VFIO_TYPE1v2_IOMMU };
    // SAFETY: the request takes a number in place of a pointer.
    unsafe { call::<u8>(container, Request::SetIommu, ptr::without_provenance_mut(model as usize)) }
        .map(drop)
}

pub(super) fn open_device(group: &File, name: &CStr) -> Result<File> {
    // SAFETY: the request only reads the name, and returns a new descriptor that is ours.
    unsafe { Ok(File::from_raw_fd(call(group, Request::DeviceFd, name.as_ptr().cast_mut())?)) }
}

pub(super) fn region(device: &File, index: u32) -> Result<vfio_region_info> {
    let mut info =
        vfio_region_info { argsz: argsz::<vfio_region_info>(), index, ..Default::default() };
    // SAFETY: the request fills at most `argsz` bytes.
    unsafe { call(device, Request::RegionInfo, &mut info) }.map(|_| info)
}

pub(super) fn vector_count(device: &File, index: u32) -> Result<u32> {
    let mut info = vfio_irq_info { argsz: argsz::<vfio_irq_info>(), index, ..Default::default() };
    // SAFETY: the request fills a `vfio_irq_info`.
    unsafe { call(device, Request::IrqInfo, &mut info) }.map(|_| info.count)
}

/// Routes one vector to each of `events`, or disables them all. Returns 0, or how many vectors
/// the kernel could have given if that is too few.
pub(super) fn set_vectors(device: &File, index: u32, events: &[OwnedFd]) -> Result<IoctlOutput> {
    let data = if events.is_empty() { VFIO_IRQ_SET_DATA_NONE } else { VFIO_IRQ_SET_DATA_EVENTFD };
    let fields = [data | VFIO_IRQ_SET_ACTION_TRIGGER, index, 0, events.len() as u32];
    // SAFETY: the request reads a `vfio_irq_set` and as many descriptors as that counts.
    unsafe { call(device, Request::SetIrqs, with_descriptors(&fields, events).as_mut_ptr()) }
}

pub(super) fn reset_function(device: &File) -> Result<()> {
    // SAFETY: the request takes no argument.
    unsafe { call::<u8>(device, Request::Reset, ptr::null_mut()) }.map(drop)
}

pub(super) fn reset_bus(device: &File, group: &File) -> Result<()> {
    let mut reset = with_descriptors(&[0, 1], &[group.as_raw_fd()]);
    // SAFETY: the request reads a `vfio_pci_hot_reset` and as many descriptors as that counts.
    unsafe { call(device, Request::MapOrHotReset, reset.as_mut_ptr()) }.map(drop)
}

/// What a card may do to the memory that is mapped for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rights {
    Read,
    /// No reference to the memory may be used for as long as it is mapped.
    ReadAndWrite,
}

/// Lets the container's cards reach `addresses` of this process at `iova`.
pub(super) fn map(
    container: &File,
    addresses: Range<usize>,
    iova: u64,
    rights: Rights,
) -> Result<()> {
    let write = if rights == Rights::ReadAndWrite { VFIO_DMA_MAP_FLAG_WRITE } else { 0 };
    let mut map = vfio_iommu_type1_dma_map {
        argsz: argsz::<vfio_iommu_type1_dma_map>(),
        flags: VFIO_DMA_MAP_FLAG_READ | write,
        vaddr: addresses.start as u64,
        iova,
        size: addresses.len() as u64,
    };
    // SAFETY: the request reads `map`; the kernel checks the range and holds its pages.
    unsafe { call(container, Request::MapOrHotReset, &mut map) }.map(drop)
}

pub(super) fn unmap(container: &File, iovas: Range<u64>) -> Result<()> {
    let mut unmap = vfio_iommu_type1_dma_unmap {
        argsz: argsz::<vfio_iommu_type1_dma_unmap>(),
        iova: iovas.start,
        size: iovas.end - iovas.start,
        ..Default::default()
    };
    // SAFETY: without flags, the request uses nothing beyond the structure.
    unsafe { call(container, Request::Unmap, &mut unmap) }.map(drop)
}
