//! Memory that a card reaches by bus mastering.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{StreamMemory, TransferQueue, check_range};
use crate::{Error, ErrorKind, Layer, Result};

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
    /// Both of the above, in turns; see [`Features::dma_write_block`](super::Features).
    Bidirectional,
    /// Small and readable at any time, for fences and queues that the host polls. Starts zeroed.
    /// Both sides may write to it at once. Behind a bridge the host's bytes go one at a time, so
    /// keep an index that the card watches in a `ToCard` buffer.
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
    /// Whether the caller has left the alignment of a polled buffer to us.
    may_pack: bool,
}

impl DmaRequest {
    /// A contiguous buffer that starts on a 4 KiB page.
    ///
    /// A bridge has only one page for [`DmaUse::Polled`] buffers to start on. It aligns the others
    /// to their size, rounded up to a power of two, unless [`aligned`](Self::aligned) is called.
    pub fn new(len: usize, usage: DmaUse) -> Self {
        Self { len, usage, align: PAGE, contiguous: true, may_pack: usage == DmaUse::Polled }
    }

    /// Asks for another alignment. Polled memory is scarce, so ask for no more than is needed.
    #[must_use]
    pub fn aligned(self, align: usize) -> Self {
        Self { align, may_pack: false, ..self }
    }

    /// Calls `allocate` with this request. If a small polled buffer finds no room on a page
    /// boundary, calls it again with the least alignment that will do.
    pub(crate) fn or_packed<T>(self, mut allocate: impl FnMut(Self) -> Result<T>) -> Result<T> {
        let may_pack = self.may_pack && self.align == PAGE && self.len < PAGE;
        match allocate(self) {
            Err(error) if may_pack && error.kind() == ErrorKind::OutOfMemory => {
                allocate(self.aligned(self.len.next_power_of_two().max(size_of::<u64>())))
            }
            outcome => outcome,
        }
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

    /// Stores each slice at its offset, none before an earlier one.
    fn write_batch(&self, writes: &[(usize, &[u8])]) -> Result<()> {
        writes.iter().try_for_each(|&(offset, data)| self.write(offset, data))
    }

    /// Announces a read of what the card is about to write.
    fn prepare_read(&self, offset: usize, len: usize) -> Result<()> {
        let _ = (offset, len);
        Ok(())
    }

    /// Gives up the announced read, if there is one.
    fn cancel_read(&self) {}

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
    /// The same memory again, if its back end has quicker ways for DMA streams.
    streams: Option<Arc<dyn StreamMemory>>,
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

    pub(crate) fn with_streams(
        segment: Segment,
        memory: impl DmaMemory + StreamMemory + 'static,
    ) -> Self {
        let memory = Arc::new(memory);
        Self::from_parts(vec![segment], memory.clone(), Some(memory), 0)
    }

    fn from_parts(
        segments: Vec<Segment>,
        memory: Arc<dyn DmaMemory>,
        streams: Option<Arc<dyn StreamMemory>>,
        start: usize,
    ) -> Self {
        let running_total = |end: &mut usize, segment: &Segment| {
            *end += segment.len;
            Some(*end)
        };
        let ends = segments.iter().scan(0, running_total).collect();
        Self { memory, streams, start, segments, ends }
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
        Ok(Self::from_parts(
            segments,
            self.memory.clone(),
            self.streams.clone(),
            self.start + offset,
        ))
    }

    /// The back end's own transfer queue to this buffer, if it has one.
    pub(crate) fn open_queue(&self) -> Result<Option<Box<dyn TransferQueue>>> {
        self.streams.as_ref().map(|streams| streams.open(self.start)).transpose()
    }

    /// Reads the first byte, in which the card counts modulo 256. If the firmware can watch that
    /// byte itself, it first waits up to `patience` for the count to reach `wanted`.
    pub(crate) fn read_count(&self, wanted: u8, patience: Duration) -> Result<u8> {
        self.check(0, 1)?;
        if let Some(streams) = &self.streams {
            return streams.read_count(self.start, wanted, patience);
        }
        let mut count = [0];
        self.read(0, &mut count).map(|()| count[0])
    }

    /// Zeroes a byte of polled memory. Unlike a plain write, this is repeated after a USB error,
    /// and so may erase what the card has written since. Use it only where that does no harm.
    pub(crate) fn zero_byte(&self, offset: usize) -> Result<()> {
        self.check(offset, 1)?;
        match &self.streams {
            Some(streams) => streams.zero_byte(self.start + offset),
            None => self.write(offset, &[0]),
        }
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

    /// Stores each slice at its offset. The card sees none of them before an earlier one, so
    /// the last may be an index that announces the others.
    ///
    /// Behind a bridge, slices whose offsets rise share their USB transfers.
    pub fn write_batch(&self, writes: &[(usize, &[u8])]) -> Result<()> {
        writes.iter().try_for_each(|(offset, data)| self.check(*offset, data.len()))?;
        let writes = writes.iter().filter(|(_, data)| !data.is_empty());
        let writes = Vec::from_iter(writes.map(|&(offset, data)| (self.start + offset, data)));
        if writes.is_empty() { Ok(()) } else { self.memory.write_batch(&writes) }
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
    /// Each time that the card writes again, start again. Polled and completion buffers need none
    /// of this. For a card that writes unasked, see
    /// [`Interrupts::fetch`](super::Interrupts::fetch).
    pub fn prepare_read(&self, offset: usize, len: usize) -> Result<()> {
        self.check(offset, len)?;
        if len == 0 { Ok(()) } else { self.memory.prepare_read(self.start + offset, len) }
    }

    /// Gives up the prepared read, if there is one, so that another buffer can prepare one.
    pub fn cancel_read(&self) {
        self.memory.cancel_read();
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
