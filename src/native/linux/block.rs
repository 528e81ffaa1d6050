//! Locked memory that a card can reach, and keeping it from the kernel while the card may write.

use std::collections::VecDeque;
use std::io;

use memmap2::{Advice, MmapOptions};
use rustix::param::page_size;

use super::bus_space::{BusSpace, Pin};
use crate::device::volatile::Volatile;
use crate::device::{DmaRequest, Segment};
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

const HUGE_PAGE: usize = 2 << 20;
const GIANT_PAGE: usize = 1 << 30;
/// How many bytes of freed buffers a card without an IOMMU keeps from the kernel.
const MOST_RETIRED: usize = 64 << 20;

#[derive(Clone, Copy)]
enum Pages {
    Ordinary,
    /// From the pool of this size that the administrator has reserved.
    Reserved(usize),
    /// Huge if the kernel happens to have one.
    Transparent,
}

impl Pages {
    fn map(self, len: usize) -> io::Result<Volatile> {
        let mut options = MmapOptions::new();
        let (unit, slack) = match self {
            Self::Ordinary => (page_size(), 0),
            Self::Transparent => (HUGE_PAGE, HUGE_PAGE),
            Self::Reserved(size) => {
                options.huge(Some(size.ilog2() as u8));
                (size, 0)
            }
        };
        let len = len.checked_next_multiple_of(unit).ok_or(io::ErrorKind::OutOfMemory)?;
        let mapping = options.len(len.saturating_add(slack)).map_anon()?;
        // After a fork, a write would move the parent to a copy that the card cannot see.
        mapping.advise(Advice::DontFork)?;
        if let Self::Transparent = self {
            mapping.advise(Advice::HugePage)?;
        }
        let start = mapping.as_ptr().align_offset(unit);
        Ok(Volatile::new(mapping.into(), start, len)?)
    }
}

/// Zeroed, pinned memory. The pin goes first when it is dropped.
pub(super) struct Block {
    pin: Pin,
    pub(super) memory: Volatile,
}

impl Block {
    fn new(space: &BusSpace, pages: Pages, request: DmaRequest) -> Result<Self> {
        let memory = pages.map(request.len).map_err(|cause| {
            Error::io(Layer::Dma, format_args!("allocating {}", Size(request.len as u64)), cause)
        })?;
        Ok(Self { pin: space.pin(memory.addresses(), request.align)?, memory })
    }

    pub(super) fn segments(&self, len: usize) -> Vec<Segment> {
        let start = self.memory.addresses().start;
        let mut segments = Vec::new();
        self.pin.add_segments(start..start + len, &mut segments);
        segments
    }

    pub(super) fn meeting(space: &BusSpace, request: DmaRequest) -> Result<Self> {
        let DmaRequest { len, align, contiguous, .. } = request;
        check_size(len)?;
        if space.group().is_some() || align <= page_size() && (len <= page_size() || !contiguous) {
            return Self::new(space, Pages::Ordinary, request);
        }
        let is_suitable = |block: &Self| {
            let segments = block.segments(len);
            segments[0].address.is_multiple_of(align as u64) && (segments.len() == 1 || !contiguous)
        };
        let giant = (len.max(align) > HUGE_PAGE).then_some(Pages::Reserved(GIANT_PAGE));
        let kinds = [Pages::Reserved(HUGE_PAGE), Pages::Transparent].into_iter().chain(giant);
        for pages in kinds {
            match Self::new(space, pages, request) {
                Ok(block) if is_suitable(&block) => return Ok(block),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                _ => {}
            }
        }
        let message = format!("no huge page could be locked for {} in one run", Size(len as u64));
        let advice = match giant {
            None => "reserve some (`sysctl vm.nr_hugepages=64`), raise `ulimit -l`, or use vfio:",
            Some(_) => "ask for scattered memory, reserve 1 GiB pages, or use vfio:",
        };
        Err(Error::new(Layer::Dma, ErrorKind::OutOfMemory, message).advise(advice))
    }
}

/// Root may lock without limit, and would get the out-of-memory killer in place of an error.
fn check_size(len: usize) -> Result<()> {
    let available = || {
        let table = std::fs::read_to_string("/proc/meminfo").ok()?;
        let line = table.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
        line.split_whitespace().next()?.parse::<u64>().ok().map(|kib| kib << 10)
    };
    match (len > HUGE_PAGE).then(available).flatten() {
        Some(available) if len as u64 > available => {
            let message = format!("cannot lock {}", Size(len as u64));
            Err(Error::new(Layer::Dma, ErrorKind::OutOfMemory, message)
                .advise(format!("only {} MiB of memory are available", available >> 20)))
        }
        _ => Ok(()),
    }
}

/// Freed buffers that a card may still be writing to, with no IOMMU to stop it. They go back to
/// the kernel once bus mastering is off, or oldest first when there are too many.
#[derive(Default)]
pub(super) struct Retired {
    blocks: VecDeque<Block>,
    pub(super) len: usize,
}

impl Retired {
    pub(super) fn push(&mut self, block: Block) {
        while self.len >= MOST_RETIRED && self.free_oldest() {}
        self.len += block.memory.addresses().len();
        self.blocks.push_back(block);
    }

    fn free_oldest(&mut self) -> bool {
        self.blocks.pop_front().map(|block| self.len -= block.memory.addresses().len()).is_some()
    }
}
