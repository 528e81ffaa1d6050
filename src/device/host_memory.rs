//! DMA to and from the caller's own memory.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Weak;

use memmap2::MmapMut;

use super::{DmaBuffer, DmaRequest, DmaUse, Segment, check_range};
use crate::{Error, ErrorKind, Layer, Result};

const PAGE: usize = 4096;
const LARGEST_STAGING: usize = 1 << 20;

/// The way that data travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The card reads the memory.
    ToCard,
    /// The card writes the memory.
    FromCard,
}

/// Keeps pages of [`HostMemory`] mapped for a card between transfers.
pub(crate) trait PinHolder: Send + Sync {
    /// Unmaps everything at these addresses of the process, which are about to be freed.
    fn invalidate(&self, addresses: Range<usize>);
}

/// Ordinary, page-aligned memory that is used as a `[u8]` and lent to
/// [`PciDevice::transfer`](super::PciDevice::transfer).
///
/// It belongs to no device. It owns its pages and cannot move or resize them, and dropping it
/// first takes them from every card, so no cached mapping outlives the memory behind it.
pub struct HostMemory {
    pages: MmapMut,
    holders: Vec<Weak<dyn PinHolder>>,
}

impl HostMemory {
    /// Allocates `len` zeroed bytes.
    pub fn new(len: usize) -> Result<Self> {
        let failed = |cause| Error::io(Layer::Dma, format_args!("allocating {len} bytes"), cause);
        let pages = MmapMut::map_anon(len).map_err(failed)?;
        // After a fork, a write would move the parent to a copy that the card cannot see.
        #[cfg(target_os = "linux")]
        pages.advise(memmap2::Advice::DontFork).map_err(failed)?;
        Ok(Self { pages, holders: Vec::new() })
    }

    /// Has `holder` told before the pages are freed.
    #[cfg(target_os = "linux")]
    pub(crate) fn add_holder(&mut self, holder: Weak<dyn PinHolder>) {
        if !self.holders.iter().any(|known| known.ptr_eq(&holder)) {
            self.holders.retain(|known| known.strong_count() > 0);
            self.holders.push(holder);
        }
    }

    pub(crate) fn check(&self, range: &Range<usize>) -> Result<()> {
        let Some(len) = range.end.checked_sub(range.start) else {
            return Err(Error::invalid(Layer::Dma, format!("{range:?} ends before it starts")));
        };
        check_range(Layer::Dma, "host memory", range.start as u64, len as u64, self.len() as u64)
    }
}

impl Deref for HostMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages
    }
}

impl DerefMut for HostMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        let start = self.pages.as_ptr().addr();
        for holder in self.holders.iter().filter_map(Weak::upgrade) {
            holder.invalidate(start..start + self.pages.len());
        }
    }
}

impl fmt::Debug for HostMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostMemory({:#x} bytes)", self.len())
    }
}

/// The bytes of a [`transfer`](super::PciDevice::transfer) that the card can reach right now.
#[derive(Debug)]
#[non_exhaustive]
pub struct Piece<'a> {
    /// Which bytes of the host memory these are.
    pub range: Range<usize>,
    /// Where the card finds them, in order.
    pub segments: &'a [Segment],
    inbound_staging: Option<&'a DmaBuffer>,
}

impl<'a> Piece<'a> {
    /// For back ends: bytes that the card reaches in place.
    pub fn new(range: Range<usize>, segments: &'a [Segment]) -> Self {
        Self { range, segments, inbound_staging: None }
    }

    /// Call this after writing the card's commands and before starting it, as
    /// [`DmaBuffer::prepare_read`] describes. It does nothing for [`Direction::ToCard`].
    pub fn prepare_read(&self) -> Result<()> {
        self.inbound_staging.map_or(Ok(()), |staging| staging.prepare_read(0, self.range.len()))
    }
}

/// The default of `PciDevice::transfer`: copies each piece through one DMA buffer. `capacity` and
/// `allocate` are the device's `dma_capacity` and `alloc_dma`.
pub(super) fn transfer_through_buffer(
    capacity: Option<usize>,
    allocate: impl Fn(DmaRequest) -> Result<DmaBuffer>,
    memory: &mut HostMemory,
    range: Range<usize>,
    direction: Direction,
    run: &mut dyn FnMut(&Piece<'_>) -> Result<()>,
) -> Result<()> {
    memory.check(&range)?;
    if range.is_empty() {
        return Ok(());
    }
    let inbound = direction == Direction::FromCard;
    let usage = if inbound { DmaUse::FromCard } else { DmaUse::ToCard };
    let staging = largest_staging(capacity, allocate, range.len(), usage)?;
    for start in range.clone().step_by(staging.len()) {
        let range = start..range.end.min(start + staging.len());
        let segments = leading(staging.segments(), range.len());
        let bytes = &mut memory[range.clone()];
        if !inbound {
            staging.write(0, bytes)?;
        }
        run(&Piece { range, segments: &segments, inbound_staging: inbound.then_some(&staging) })?;
        if inbound {
            staging.read(0, bytes)?;
        }
    }
    Ok(())
}

/// A buffer of `wanted` bytes, or as large a one as there is room for.
fn largest_staging(
    capacity: Option<usize>,
    allocate: impl Fn(DmaRequest) -> Result<DmaBuffer>,
    wanted: usize,
    usage: DmaUse,
) -> Result<DmaBuffer> {
    let capacity = capacity.unwrap_or(usize::MAX);
    let mut len = wanted.min(capacity.clamp(PAGE, LARGEST_STAGING) / PAGE * PAGE);
    loop {
        match allocate(DmaRequest::new(len, usage).scattered()) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && len > PAGE => {
                len = len.next_power_of_two() / 2;
            }
            outcome => return outcome,
        }
    }
}

/// The segments that hold the first `len` bytes.
fn leading(segments: &[Segment], mut len: usize) -> Vec<Segment> {
    let cut = |segment: &Segment| {
        let taken = segment.len.min(len);
        len -= taken;
        (taken > 0).then_some(Segment { len: taken, ..*segment })
    };
    segments.iter().map_while(cut).collect()
}
