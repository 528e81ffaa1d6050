//! The memory that copies pass through, and how far the engine has come.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::blocking_lane::open_lane;
use super::gates::{Gates, PAGE, SIGNALS};
use super::{Command, CopyCounters, CopyEngine, CopyOptions, EngineLimits, Frame, Ring, Transfer};
use crate::device::{Direction, Fence, Lane, check_range};
use crate::usb::Buffer;
use crate::{Clock, DmaBuffer, DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, Result};

/// One huge page, where DMA memory is plentiful.
const USUAL_STAGING: usize = 2 << 20;
/// What a frame gives up for its markers. More than they need, so that copies stay aligned.
const MARKER_ROOM: usize = 256;
/// The part of that room which lies before the data, if uploads may overlap.
const HEAD_ROOM: usize = 128;
/// The least depth that has room for two pieces, of up to three copies each.
const PIPELINING_DEPTH: usize = 4;
const COMPLETION: usize = 16;

/// What the staging memory is divided into, given the write block that a back end states.
fn staging_block(stated: Option<usize>) -> Result<usize> {
    match stated.unwrap_or(PAGE) {
        block if block.is_power_of_two() && block <= USUAL_STAGING => Ok(block.max(PAGE)),
        block => {
            let message = format!("the device's DMA memory is written in blocks of {block} bytes");
            Err(Error::unsupported(Layer::Dma, message)
                .advise("copies need a back end whose block is a power of two, up to 2 MiB"))
        }
    }
}

/// As much staging memory as can be had, up to `most` bytes.
pub(crate) fn allocate_staging(
    device: &dyn PciDevice,
    most: usize,
    contiguous: bool,
) -> Result<DmaBuffer> {
    let features = device.features();
    let block = staging_block(features.dma_write_block)?;
    let mut len = features.dma_capacity.unwrap_or(most).min(most).max(block) / block * block;
    loop {
        let request = DmaRequest::new(len, DmaUse::Bidirectional);
        match device.alloc_dma(if contiguous { request } else { request.scattered() }) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && len >= 2 * block => {
                let is_scarce = features.dma_capacity.is_some();
                len = if is_scarce { len - block } else { len / 2 / block * block };
            }
            outcome => return outcome,
        }
    }
}

pub(super) struct Stage {
    /// First, so that its transfers end before the memory is freed.
    pub lane: Box<dyn Lane>,
    pub memory: DmaBuffer,
    /// There if the engine polls markers.
    pub signals: Option<DmaBuffer>,
    /// There if the engine polls markers and reads need a completion.
    pub completion: Option<DmaBuffer>,
    pub limits: EngineLimits,
    pub read_needs_completion: bool,
    pub ring: Ring,
    /// The most data in a frame of an upload, and of a download.
    pub frame_sizes: [usize; 2],
    /// Copies given to the engine. The fence counts in step with this.
    pub issued: u64,
    /// How many of them are known to be over.
    pub finished: u64,
    pub gates: Gates,
    /// The bytes before the data of an upload's frame. Zero if uploads never overlap.
    pub head: usize,
    /// Random, so that no marker equals one that an earlier owner left behind.
    pub marker_base: u64,
    /// The next submission.
    pub commands: Vec<Command>,
    pub counters: CopyCounters,
    pub timeout: Duration,
    /// The streams' frames for each direction, kept from one stream to the next.
    pub spare: [Vec<Frame>; 2],
    /// The buffers for the later parts of downloads, likewise.
    pub spare_parts: Vec<Buffer>,
    /// Whether a queue has been opened and not closed in good order.
    in_disorder: bool,
    clock: Clock,
}

impl Stage {
    pub fn new(device: &dyn PciDevice, limits: EngineLimits, options: CopyOptions) -> Result<Self> {
        let (features, clock) = (device.features(), device.clock());
        let small = |lent: Option<DmaBuffer>, len, usage| match lent {
            Some(buffer) => buffer.view(0, len),
            None => device.alloc_dma(DmaRequest::new(len, usage).aligned(16)),
        };
        let signals_len = options.signals.as_ref().map_or(usize::MAX, DmaBuffer::len);
        let signals_len = signals_len.clamp(*SIGNALS.start(), *SIGNALS.end());
        let signals =
            limits.polls_markers.then(|| small(options.signals, signals_len, DmaUse::Polled));
        let signals = signals.transpose()?;
        let completion = (limits.polls_markers && features.read_needs_completion)
            .then(|| small(options.completion, COMPLETION, DmaUse::Completion))
            .transpose()?;
        let memory = match options.staging {
            Some(memory) => memory,
            None => allocate_staging(device, USUAL_STAGING, !limits.gathers)?,
        };
        let block = staging_block(features.dma_write_block)?;
        let ring = Ring::new(memory.len(), block);
        let frames_in_ring = if features.dma_capacity.is_some() { 2 } else { 4 };
        let place = options.frame_size.unwrap_or(ring.capacity() / frames_in_ring);
        let place = (place / block * block).max(block).min(ring.capacity());
        let frame_sizes = [
            place.saturating_sub(if limits.polls_markers { MARKER_ROOM } else { 0 }),
            if features.read_needs_completion { ring.capacity() } else { place },
        ]
        .map(|room| room.min(limits.largest_copy))
        .map(|room| room - room.checked_rem(limits.granule).unwrap_or(room));
        let problem = if !memory.bus_address().is_multiple_of(block as u64) {
            Some(format!("does not start on a multiple of {block:#x}"))
        } else if memory.segments().len() > 1 && !limits.gathers {
            Some("is scattered, and the engine does not gather".into())
        } else {
            let is_unusable = frame_sizes.contains(&0) || limits.depth == 0;
            is_unusable.then(|| format!("has no room for a copy within {limits:?}"))
        };
        if let Some(problem) = problem {
            return Err(Error::invalid(Layer::Dma, format!("{memory} {problem}"))
                .advise(format!("lend one run of whole {block}-byte blocks, or none")));
        }
        let mut lane = open_lane(&memory, signals.as_ref(), clock.clone())?;
        let abilities = lane.abilities();
        let pipelines_at = |boundary: usize| {
            limits.polls_markers
                && limits.depth >= PIPELINING_DEPTH
                && boundary.is_multiple_of(limits.granule)
        };
        let overlaps = options.overlap && abilities.overlaps_uploads && pipelines_at(HEAD_ROOM);
        let cuts =
            abilities.fetches_in_parts && signals_len == *SIGNALS.end() && pipelines_at(PAGE);
        let cut_piece = cuts.then_some(frame_sizes[Direction::FromCard as usize]);
        let mut stage = Self {
            lane,
            gates: Gates::new(signals.as_ref().map_or(0, DmaBuffer::bus_address), cut_piece),
            head: if overlaps { HEAD_ROOM } else { 0 },
            memory,
            signals,
            completion,
            limits,
            read_needs_completion: features.read_needs_completion,
            ring,
            frame_sizes,
            issued: 0,
            finished: 0,
            marker_base: RandomState::new().hash_one(0),
            commands: Vec::new(),
            counters: CopyCounters::default(),
            timeout: options.timeout,
            spare: Default::default(),
            spare_parts: Vec::new(),
            in_disorder: false,
            clock,
        };
        stage.zero_signals()?;
        Ok(stage)
    }

    /// A write costs a transfer for each byte, so only the bytes that need it are written.
    fn zero_signals(&mut self) -> Result<()> {
        (self.issued, self.finished) = (0, 0);
        self.gates.reset();
        let Some(signals) = &self.signals else { return Ok(()) };
        let mut old = vec![0; signals.len()];
        signals.read(0, &mut old)?;
        (0..old.len()).filter(|&at| old[at] != 0).try_for_each(|at| signals.write(at, &[0]))
    }

    pub fn open(&mut self, engine: &mut dyn CopyEngine) -> Result<()> {
        if self.in_disorder {
            self.recover(engine).map_err(|error| {
                error
                    .context("an earlier copy failed")
                    .with_kind(ErrorKind::Stale)
                    .advise("reset the card's copy engine, and make a new `Copier`")
            })?;
        }
        self.in_disorder = true;
        Ok(())
    }

    /// After a failure, stops the card at once if it can be stopped.
    pub fn close(&mut self, engine: &mut dyn CopyEngine, in_good_order: bool) {
        self.ring.clear();
        self.in_disorder = !in_good_order && self.recover(engine).is_err();
    }

    fn recover(&mut self, engine: &mut dyn CopyEngine) -> Result<()> {
        self.commands.clear();
        self.ring.clear();
        if !self.limits.polls_markers {
            // Whether these fail makes no difference now, only that they end.
            (self.finished..self.issued).for_each(|_| drop(engine.wait()));
        }
        self.lane.cancel();
        if self.limits.polls_markers {
            engine.abort()?;
        }
        // The count starts again, and its markers must not.
        self.marker_base = self.marker_base.wrapping_add(self.issued);
        self.zero_signals()
    }

    /// Refuses a copy that the engine cannot make.
    pub fn check(&self, card: u64, len: u64) -> Result<()> {
        let EngineLimits { granule, card_end, .. } = self.limits;
        check_range(Layer::Dma, "the card's memory", card, len, card_end)?;
        if card.is_multiple_of(granule as u64) && len.is_multiple_of(granule as u64) {
            return Ok(());
        }
        let message = format!("{len} bytes at {card:#x} are not whole {granule}-byte blocks");
        Err(Error::invalid(Layer::Dma, message).advise("pad the data to a whole block"))
    }

    /// As [`check`](Self::check), for the copy of one frame.
    pub fn check_frame(&self, direction: Direction, card: u64, len: usize) -> Result<()> {
        let most = self.frame_sizes[direction as usize];
        if (1..=most).contains(&len) {
            return self.check(card, len as u64);
        }
        Err(Error::invalid(Layer::Dma, format!("a frame of {len} bytes for {card:#x}"))
            .advise(format!("this queue takes 1 to {most} bytes at a time")))
    }

    pub fn new_frame(&mut self, direction: Direction) -> Frame {
        let size = self.frame_sizes[direction as usize];
        let extra = if direction == Direction::ToCard { MARKER_ROOM } else { self.lane.lead() };
        let head = if direction == Direction::ToCard { self.head } else { 0 };
        Frame::empty(self.lane.allocate((size + extra).next_multiple_of(PAGE)), head, size)
    }

    pub fn push_copy(
        &mut self,
        direction: Direction,
        offset: usize,
        card: u64,
        len: usize,
    ) -> Result<()> {
        let bus = self.memory.bus_address_at(offset)?;
        self.commands.push(Command::Copy(Transfer { direction, bus, offset, card, len }));
        self.counters.copies += 1;
        Ok(())
    }

    /// Counts the copy that was pushed last, and has an engine that can do so report it.
    pub fn push_fence(&mut self) {
        self.issued += 1;
        if let Some(signals) = &self.signals {
            let (bus, value) = (signals.bus_address(), self.issued as u32);
            self.commands.push(Command::Store { bus, value });
        }
    }

    /// Hands the pushed commands over, and runs `meanwhile` before the card starts on them.
    pub fn submit(
        &mut self,
        engine: &mut dyn CopyEngine,
        meanwhile: impl FnOnce(&mut dyn Lane) -> Result<()>,
    ) -> Result<()> {
        engine.queue(&self.commands)?;
        self.commands.clear();
        meanwhile(&mut *self.lane)?;
        self.counters.submissions += 1;
        engine.start()
    }

    pub fn fence(&self) -> Option<Fence> {
        let Self { finished, timeout, .. } = *self;
        let address = self.signals.as_ref()?.bus_address();
        Some(Fence { address, reached: finished as u8, timeout, overlap: false })
    }

    /// Watches the fence for up to `patience`, and says whether `count` copies are over.
    pub fn fence_reaches(&mut self, count: u64, patience: Duration) -> Result<bool> {
        if let Some((signals, fence)) = self.signals.as_ref().zip(self.fence()) {
            let (mut fence, wanted) = (Fence { timeout: patience, ..fence }, count as u8);
            if self.finished < count {
                fence.reaches(&self.clock, wanted, || signals.read_count(wanted, patience))?;
                let gained = u64::from(fence.reached.wrapping_sub(self.finished as u8));
                self.finished +=
                    if gained < 128 { gained.min(self.issued - self.finished) } else { 0 };
            }
        }
        Ok(self.finished >= count)
    }

    /// Waits until `count` copies are over.
    pub fn wait_for(&mut self, engine: &mut dyn CopyEngine, count: u64) -> Result<()> {
        if !self.limits.polls_markers {
            while self.finished < count {
                self.finished += 1;
                engine.wait()?;
            }
        }
        let is_over = self.fence_reaches(count, self.timeout)?;
        self.fence().filter(|_| !is_over).map_or(Ok(()), |fence| Err(fence.stuck(count as u8)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server states the block, and frames are padded to sectors within it.
    #[test]
    fn blocks_are_whole_pages_or_refused() {
        for (stated, block) in [(None, PAGE), (Some(64), PAGE), (Some(16 << 10), 16 << 10)] {
            assert_eq!(staging_block(stated).unwrap(), block);
        }
        for stated in [0, 100, 3 * PAGE, 1 << 31] {
            assert_eq!(staging_block(Some(stated)).unwrap_err().kind(), ErrorKind::Unsupported);
        }
    }
}
