//! How a DMA stream keeps several USB transfers to its staging memory in flight.
//!
//! A long copy is cut into *pieces*, which pass through DMA memory that the card can reach: the
//! *staging memory*. A DMA buffer's own reads and writes block, and copy their data, so USB would
//! idle between pieces. A back end avoids that by offering a [`TransferQueue`], which takes over
//! the caller's buffers and gives them back once their transfers have ended. An upload makes one
//! [`OutTransfer`] of each piece, and a download up to three [`InTransfer`]s.
//!
//! The host and the card keep in step by three kinds of value in DMA memory:
//!
//! | Value     | Writer | Meaning                                                           |
//! |-----------|--------|-------------------------------------------------------------------|
//! | Marker    | host   | This piece of an upload has arrived, so the card may copy it.     |
//! | [`Fence`] | card   | So many pieces are copied, so the host may reuse their places.    |
//! | [`Gate`]  | host   | The host has fetched these bytes, so the card may write the next. |

use std::collections::VecDeque;
use std::time::Duration;

use crate::os::transfer_buffer::Buffer;
use crate::{Clock, Error, ErrorKind, Layer, Result};

/// The length of a marker: the value at the end of an upload's piece, which the card waits for.
pub(crate) const MARKER: usize = 8;

/// The transfer that writes one piece of an upload to the staging memory.
pub(crate) struct OutTransfer {
    /// Its offset in the staging memory: a multiple of the back end's write block.
    pub offset: usize,
    /// Whole sectors. They end in the marker, which must arrive after all the other bytes.
    pub bytes: Buffer,
    /// The value that the fence must have reached before this place is overwritten.
    pub after: u8,
    /// The value that the fence reaches once the card has copied this piece.
    pub number: u8,
}

/// The card's count of the pieces that it has copied, which it keeps in DMA memory.
///
/// The host reads only its lowest byte, since the card could change a longer value in the middle of
/// a read. That is enough because nobody waits for a value that is 128 or more away.
#[derive(Clone, Copy)]
pub(crate) struct Fence {
    /// The bus address of the count.
    pub address: u64,
    /// A value that it is known to have reached.
    pub reached: u8,
    /// How long the card may take to reach a value that is waited for.
    pub timeout: Duration,
    /// Whether the bridge may be armed for a transfer while the one before it is still on its way.
    pub overlap: bool,
}

impl Fence {
    pub fn has_reached(&self, value: u8) -> bool {
        self.reached.wrapping_sub(value) < 128
    }

    /// Polls the count's lowest byte with `read`, and says whether it has reached `wanted` in time.
    pub fn reaches(
        &mut self,
        clock: &Clock,
        wanted: u8,
        mut read: impl FnMut() -> Result<u8>,
    ) -> Result<bool> {
        if self.has_reached(wanted) {
            return Ok(true);
        }
        let passed = clock.poll(self.timeout, || {
            self.reached = read()?;
            Ok(self.has_reached(wanted).then_some(()))
        })?;
        Ok(passed.is_some())
    }

    /// The error for a count that has not reached `wanted`.
    pub fn stuck(&self, wanted: u8) -> Error {
        let Self { address, reached, timeout, .. } = self;
        let message = format!(
            "the card's fence at {address:#x} stays at {reached} for {timeout:?}, short of {wanted}"
        );
        Error::new(Layer::Dma, ErrorKind::Timeout, message)
            .advise("check that its copy engine runs and that bus mastering is on")
    }
}

/// The transfer that reads a piece of a download, or one part of it, from the staging memory. All
/// parts but the last are whole pages.
pub(crate) struct InTransfer {
    pub len: usize,
    pub into: Buffer,
}

/// A byte of polled memory at which the card waits, and the value that lets it go on.
#[derive(Clone, Copy)]
pub(crate) struct Gate {
    /// Its bus address.
    pub address: u64,
    pub value: u8,
}

/// The optional ways in which a queue can keep USB busy.
#[derive(Clone, Copy, Default)]
pub(crate) struct Abilities {
    /// The queue honours [`Fence::overlap`], and this device has not been seen to lose data by it.
    pub overlaps_uploads: bool,
    /// The first parts of a piece can be collected while the others are on their way.
    pub fetches_in_parts: bool,
    /// Even a download's first piece is quicker with a gate than with [`TransferQueue::prepare`].
    pub prefers_gates: bool,
    /// [`TransferQueue::send`] may leave the wait for the fence to the firmware, and return before
    /// it is over. Only the end of a transfer then shows that the fence reached its `after`.
    pub defers_fence: bool,
}

/// The sizes in bytes from which DMA is quicker than going through a BAR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crossover {
    /// For copies to the card.
    pub write: usize,
    /// For copies from the card.
    pub read: usize,
}

/// One DMA stream's transfers to and from its staging memory. Each transfer owns its buffer until
/// it is collected, and transfers end in order.
///
/// A back end may keep its own copy of the memory, which the queue does not update. Reading the
/// staging memory as a DMA buffer afterwards gives unspecified bytes.
pub(crate) trait TransferQueue: Send {
    /// A buffer for transfers. Where the system allows it, the USB controller works on it in place.
    fn allocate(&mut self, capacity: usize) -> Buffer;

    fn crossover(&mut self) -> Crossover;

    fn abilities(&mut self) -> Abilities;

    /// Switches overlap off for all queues of this device, since a piece has lost its start.
    fn distrust_overlap(&mut self) {}

    /// Starts up to `most` of `transfers`, and removes those from the front. The data of each goes
    /// only once `fence` has reached its `after`.
    ///
    /// A fence that stalls is an error, except with [`Fence::overlap`]: then the call returns with
    /// none started. Without a fence it starts one transfer, and returns once that has arrived.
    fn send(
        &mut self,
        transfers: &mut VecDeque<OutTransfer>,
        most: usize,
        fence: Option<Fence>,
    ) -> Result<()>;

    /// How many unwanted bytes come in front of each piece of a download. A bridge sends only from
    /// the start of its SRAM, and the staging memory may begin further on.
    fn lead(&self) -> usize;

    /// As [`DmaBuffer::prepare_read`](super::DmaBuffer::prepare_read).
    fn prepare(&mut self, offset: usize, len: usize) -> Result<()>;

    /// Starts `transfers`, which read one piece from `offset` on. The card may take up to `timeout`
    /// to supply it.
    ///
    /// With a `gate`, the queue prepares the read once earlier pieces have arrived, and then opens
    /// the gate. Without one, the caller has called [`prepare`](Self::prepare).
    fn fetch(
        &mut self,
        offset: usize,
        transfers: &mut VecDeque<InTransfer>,
        gate: Option<Gate>,
        timeout: Duration,
    ) -> Result<()>;

    /// Opens `gate` without waiting for the transfers in flight.
    fn open_gate(&mut self, gate: Gate) -> Result<()>;

    /// Takes back the buffer of the oldest transfer, or its error. Gives `None` if there is no
    /// transfer or, without `wait`, if it is not known to have ended.
    fn collect(&mut self, wait: bool) -> Result<Option<Buffer>>;

    /// Gives up a prepared read and the transfers that have not been collected.
    ///
    /// Returns the buffers that [`collect`](Self::collect) has not returned, oldest first, so that
    /// their data can be sent again. The list ends early if a failed transfer's buffer is lost. A
    /// transient USB error in those transfers is ignored, and any other error is returned.
    fn cancel(&mut self) -> Result<Vec<Buffer>>;
}

/// What a back end's DMA memory may offer to DMA streams, beyond plain reads and writes.
pub(crate) trait StreamMemory: Send + Sync {
    /// A transfer queue to the staging memory that starts at `offset`.
    fn open(&self, offset: usize) -> Result<Box<dyn TransferQueue>>;

    /// As [`DmaBuffer::read_count`](super::DmaBuffer::read_count).
    fn read_count(&self, offset: usize, wanted: u8, patience: Duration) -> Result<u8>;

    /// As [`DmaBuffer::zero_byte`](super::DmaBuffer::zero_byte).
    fn zero_byte(&self, offset: usize) -> Result<()>;
}
