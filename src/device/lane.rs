//! The queued way in and out of a DMA buffer, which streams use where a back end has one.

use std::collections::VecDeque;
use std::time::Duration;

use crate::os::transfer_buffer::Buffer;
use crate::{Clock, Error, ErrorKind, Layer, Result};

/// One write to the ring that a lane leads to.
pub(crate) struct Parcel {
    /// Where it goes: a multiple of the back end's write block.
    pub offset: usize,
    /// Whole sectors, whose last eight bytes must arrive last.
    pub bytes: Buffer,
    /// The value that the fence must have reached before this place is overwritten.
    pub after: u8,
    /// The value that it reaches once the card has drained this parcel.
    pub number: u8,
}

/// The count that the card keeps of the parcels it has drained.
///
/// Only its lowest byte is read, which cannot tear. It is never 128 or more from a value that
/// anyone waits for.
#[derive(Clone, Copy)]
pub(crate) struct Fence {
    /// The bus address of the count.
    pub address: u64,
    /// A value that it is known to have reached.
    pub reached: u8,
    /// How long the card may take to get further.
    pub timeout: Duration,
    /// Whether a parcel may be announced while the one before it is on its way.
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

/// One transfer of a fetch. All but the last are whole pages.
pub(crate) struct Part {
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

/// The ways in which a lane can keep its wire busy.
#[derive(Clone, Copy, Default)]
pub(crate) struct Abilities {
    /// It honours [`Fence::overlap`], and has never been seen to lose data by that.
    pub overlaps_uploads: bool,
    /// The first parts of a fetch can be collected while the others are on their way.
    pub fetches_in_parts: bool,
    /// A fetch with a gate costs less than one that was prepared.
    pub prefers_gates: bool,
}

/// The sizes in bytes from which DMA is quicker than going through a BAR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crossover {
    /// For copies to the card.
    pub write: usize,
    /// For copies from the card.
    pub read: usize,
}

/// One stream's queue to a ring of DMA memory. Transfers own their buffers and end in order.
///
/// It bypasses whatever copy of the memory a back end keeps, so afterwards the contents of the
/// ring are unspecified.
pub(crate) trait Lane: Send {
    /// A buffer that is sent and filled without a copy, if that can be had.
    fn allocate(&mut self, capacity: usize) -> Buffer;

    fn crossover(&mut self) -> Crossover;

    fn abilities(&mut self) -> Abilities;

    /// Notes that an overlapped parcel has lost its start, for all lanes of this device.
    fn distrust_overlap(&mut self) {}

    /// Starts between one and `most` parcels from the front, each once `fence` allows. With
    /// [`Fence::overlap`], a fence that stalls is no error, and no parcel is started then.
    /// Without a fence it sends one, and returns once that has arrived.
    fn send(
        &mut self,
        parcels: &mut VecDeque<Parcel>,
        most: usize,
        fence: Option<Fence>,
    ) -> Result<()>;

    /// How many unwanted bytes a fetch from the start of the ring brings along in front.
    fn lead(&self) -> usize;

    /// As [`DmaBuffer::prepare_read`](super::DmaBuffer::prepare_read).
    fn prepare(&mut self, offset: usize, len: usize) -> Result<()>;

    /// Starts to fetch `parts`, which follow each other from `offset` on and for which the card
    /// may take up to `timeout`. With a `gate`, it prepares them once earlier fetches are over,
    /// and then opens that. Without one they have been prepared.
    fn fetch(
        &mut self,
        offset: usize,
        parts: &mut VecDeque<Part>,
        gate: Option<Gate>,
        timeout: Duration,
    ) -> Result<()>;

    /// Opens `gate` without waiting for the fetches in flight.
    fn open_gate(&mut self, gate: Gate) -> Result<()>;

    /// The buffer of the oldest transfer. Without `wait`, only if that is known to have ended.
    fn collect(&mut self, wait: bool) -> Result<Option<Buffer>>;

    /// Gives up a prepared read and the transfers that have not been collected.
    fn cancel(&mut self);
}

/// DMA memory that has lanes.
pub(crate) trait Lanes: Send + Sync {
    /// A lane to the ring that starts at `offset`.
    fn open(&self, offset: usize) -> Result<Box<dyn Lane>>;

    /// As [`DmaBuffer::read_count`](super::DmaBuffer::read_count).
    fn read_count(&self, offset: usize, wanted: u8, patience: Duration) -> Result<u8>;
}
