//! Memory that a card reaches by bus mastering.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Lane, Lanes, check_range};
use crate::{Error, Layer, Result};

const PAGE: usize = 4096;

/// Who writes a DMA buffer and who reads it. Back ends with scarce or lopsided memory place a
/// buffer by this, and may refuse accesses that it does not announce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DmaUse {
    /// The host writes and the card reads: commands and outgoing data.
    ToCard,
    /// The card writes, and the host reads after [`DmaBuffer::prepare_read`].
    FromCard,
    /// Both of the above.
    Bidirectional,
    /// Small and readable at any time, for fences and queues that the host polls. Starts zeroed.
    Polled,
    /// As `Polled`, and a write by the card releases a prepared read. One per bridge.
    Completion,
}

/// What to allocate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DmaRequest {
    /// The size in bytes.
    pub len: usize,
    /// Who writes and who reads.
    pub usage: DmaUse,
    /// The alignment of the bus address, a power of two.
    pub align: usize,
    /// Whether the bus addresses must form one run.
    pub contiguous: bool,
}

impl DmaRequest {
    /// A contiguous buffer that starts on a 4 KiB page.
    pub fn new(len: usize, usage: DmaUse) -> Self {
        Self { len, usage, align: PAGE, contiguous: true }
    }

    /// Asks for another alignment. Polled memory is scarce, so ask for no more than is needed.
    #[must_use]
    pub fn aligned(self, align: usize) -> Self {
        Self { align, ..self }
    }

    /// Accepts pages that are scattered over the bus.
    #[must_use]
    pub fn scattered(self) -> Self {
        Self { contiguous: false, ..self }
    }

    /// For back ends: refuses a request that no back end could meet.
    pub fn validate(&self) -> Result<()> {
        if self.len > 0 && self.align.is_power_of_two() {
            return Ok(());
        }
        let message = format!("cannot allocate {} bytes aligned to {}", self.len, self.align);
        Err(Error::invalid(Layer::Dma, message)
            .advise("ask for at least one byte, aligned to a power of two"))
    }
}

/// A run of consecutive bus addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The address that the card uses.
    pub address: u64,
    /// The size in bytes.
    pub len: usize,
}

/// A back end's side of a [`DmaBuffer`]; dropping it frees the memory. Ranges have been
/// bounds-checked and are never empty.
pub trait DmaMemory: Send + Sync {
    /// Stores `data` where the card will see it.
    fn write(&self, offset: usize, data: &[u8]) -> Result<()>;

    /// Announces a read of what the card is about to write.
    fn prepare_read(&self, offset: usize, len: usize) -> Result<()> {
        let _ = (offset, len);
        Ok(())
    }

    /// Fetches what the card has written.
    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()>;
}

/// Owned DMA memory and its bus addresses. Stop the card's use of it before dropping it.
///
/// Its contents are unspecified until they are written, unless its [`DmaUse`] says otherwise.
///
/// ```
/// use usbpci::{DmaRequest, DmaUse};
///
/// let gpu = usbpci::open("sim:rx7900xtx")?;
/// let commands = gpu.alloc_dma(DmaRequest::new(4096, DmaUse::ToCard))?;
/// commands.write(0, b"for the card to fetch")?;
/// // Tell the card where to find them.
/// gpu.map_bar(5, usbpci::Caching::Uncached)?.write_u64(0x40, commands.bus_address())?;
/// # Ok::<(), usbpci::Error>(())
/// ```
pub struct DmaBuffer {
    memory: Arc<dyn DmaMemory>,
    lanes: Option<Arc<dyn Lanes>>,
    /// Where a view starts in `memory`.
    start: usize,
    segments: Vec<Segment>,
    /// The offset in the buffer at which each segment ends.
    ends: Vec<usize>,
}

impl DmaBuffer {
    /// For back ends: wraps `memory`, which the card sees as `segments`, in order.
    pub fn new(segments: Vec<Segment>, memory: Box<dyn DmaMemory>) -> Self {
        Self::from_parts(segments, memory.into(), None, 0)
    }

    pub(crate) fn with_lanes(segment: Segment, memory: impl DmaMemory + Lanes + 'static) -> Self {
        let memory = Arc::new(memory);
        Self::from_parts(vec![segment], memory.clone(), Some(memory), 0)
    }

    fn from_parts(
        segments: Vec<Segment>,
        memory: Arc<dyn DmaMemory>,
        lanes: Option<Arc<dyn Lanes>>,
        start: usize,
    ) -> Self {
        let running_total = |end: &mut usize, segment: &Segment| {
            *end += segment.len;
            Some(*end)
        };
        let ends = segments.iter().scan(0, running_total).collect();
        Self { memory, lanes, start, segments, ends }
    }

    /// The `len` bytes at `offset`, as a buffer of their own. The memory is shared, and is freed
    /// with the last buffer that shows any of it.
    pub fn view(&self, offset: usize, len: usize) -> Result<Self> {
        self.check(offset, len)?;
        let cut = |(segment, &end): (&Segment, &usize)| {
            let start = end - segment.len;
            let (from, to) = (start.max(offset), end.min(offset + len));
            (from < to).then(|| Segment {
                address: segment.address + (from - start) as u64,
                len: to - from,
            })
        };
        let segments = self.segments.iter().zip(&self.ends).filter_map(cut).collect();
        Ok(Self::from_parts(segments, self.memory.clone(), self.lanes.clone(), self.start + offset))
    }

    /// The back end's own queue to this buffer, if it has one.
    pub(crate) fn open_lane(&self) -> Result<Option<Box<dyn Lane>>> {
        self.lanes.as_ref().map(|lanes| lanes.open(self.start)).transpose()
    }

    /// Reads the first byte, which counts modulo 256. A back end that can watch it without a round
    /// trip for each look first gives it some of `patience` to reach `wanted`.
    pub(crate) fn read_count(&self, wanted: u8, patience: Duration) -> Result<u8> {
        self.check(0, 1)?;
        if let Some(lanes) = &self.lanes {
            return lanes.read_count(self.start, wanted, patience);
        }
        let mut count = [0];
        self.read(0, &mut count).map(|()| count[0])
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Whether the buffer has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bus address of the first byte.
    pub fn bus_address(&self) -> u64 {
        self.segments.first().map_or(0, |segment| segment.address)
    }

    /// The bus address of the byte at `offset`.
    pub fn bus_address_at(&self, offset: usize) -> Result<u64> {
        self.check(offset, 1)?;
        let index = self.ends.partition_point(|&end| end <= offset);
        let segment = self.segments[index];
        Ok(segment.address + (segment.len - (self.ends[index] - offset)) as u64)
    }

    /// The runs of bus addresses, in order. A contiguous buffer has one.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Stores `data`. The card sees it by the time of any later access to the device.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.check(offset, data.len())?;
        if data.is_empty() { Ok(()) } else { self.memory.write(self.start + offset, data) }
    }

    /// Announces that the card is about to write `len` bytes at `offset` for the host to read.
    ///
    /// A driver that keeps to this order works on every back end:
    ///
    /// 1. Write the DMA buffers that the card needs, such as its commands.
    /// 2. Call `prepare_read`.
    /// 3. Have the card write the data, and then write to a [`DmaUse::Completion`] buffer.
    /// 4. Poll that buffer, and [`read`](Self::read) within the prepared range.
    ///
    /// Polled and completion buffers need none of this.
    pub fn prepare_read(&self, offset: usize, len: usize) -> Result<()> {
        self.check(offset, len)?;
        if len == 0 { Ok(()) } else { self.memory.prepare_read(self.start + offset, len) }
    }

    /// Fetches what the card has written. See [`prepare_read`](Self::prepare_read).
    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.check(offset, data.len())?;
        if data.is_empty() { Ok(()) } else { self.memory.read(self.start + offset, data) }
    }

    fn check(&self, offset: usize, len: usize) -> Result<()> {
        check_range(Layer::Dma, self, offset as u64, len as u64, self.len() as u64)
    }
}

impl fmt::Display for DmaBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the DMA buffer at {:#x}", self.bus_address())
    }
}

impl fmt::Debug for DmaBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DmaBuffer").field(&self.segments).finish()
    }
}
