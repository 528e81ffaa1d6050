//! What uploads and downloads share: the staging memory, and the state of the card's copy engine.
//!
//! A long copy is cut into *pieces*, which pass through the *staging memory*. The host needs to
//! know which of them the card has dealt with, and that knowledge must outlive each upload or
//! download queue. A [`Stage`] keeps it, and is lent to one queue at a time. The queue pushes
//! commands, submits them to the engine, and waits for its copies by their count:
//!
//! ```text
//!  0 ......... finished ................ issued
//!    known to be over     given to the engine, and perhaps still running
//! ```
//!
//! An engine that cannot poll memory is asked to wait for each copy. One that can has 16 bytes of
//! polled memory, the *signals*:
//!
//! ```text
//!  | fence | early gate 1 | last gate | early gate 2 |      four bytes each
//! ```
//!
//! The card stores its count of finished copies in the *fence*, which the host reads. The host
//! writes the [gates](super::gates), at which the card waits during a download.
//!
//! `staging.rs` chooses the sizes, and `restart.rs` stops the engine after a failure.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::blocking_queue::open_queue;
use super::gates::{Gates, PAGE, SIGNALS};
use super::retries::Retries;
use super::staging::{MARKER_ROOM, USUAL_STAGING, allocate_staging, lay_out};
use super::{Command, CopyCounters, CopyEngine, CopyOptions, EngineLimits, Frame, Ring, Transfer};
use crate::device::{Direction, Fence, TransferQueue, check_range};
use crate::usb::Buffer;
use crate::{Clock, DmaBuffer, DmaRequest, DmaUse, Error, Layer, PciDevice, Result};

/// The share of `MARKER_ROOM` that lies before the data and holds the head marker, if uploads may
/// overlap.
const HEAD_ROOM: usize = 128;
/// The least depth of an engine for overlapped uploads, and for downloads in parts. A download's
/// first piece is one copy, and the second up to three.
const PIPELINING_DEPTH: usize = 4;
/// The size of the completion buffer.
const COMPLETION: usize = 16;

pub(super) struct Stage {
    /// Declared first, so that it is dropped, and its transfers end, before the memory is freed.
    pub transfers: Box<dyn TransferQueue>,
    /// The staging memory.
    pub memory: DmaBuffer,
    /// `None` for an engine that cannot poll.
    pub signals: Option<DmaBuffer>,
    /// Where a polling engine writes to release a download, on a back end that needs that.
    pub completion: Option<DmaBuffer>,
    pub limits: EngineLimits,
    pub read_needs_completion: bool,
    /// Hands out the places of pieces in `memory`.
    pub ring: Ring,
    /// The most data in a frame of an upload, and of a download.
    pub frame_sizes: [usize; 2],
    /// The copies that the engine has been given. The fence reaches this value when all are done. A
    /// polling engine's downloads through a bridge are not counted, since their arrival shows that
    /// they are over.
    pub issued: u64,
    /// How many of them are known to be over.
    pub finished: u64,
    pub gates: Gates,
    /// The bytes before the data of an upload's frame. Zero if uploads never overlap.
    pub head: usize,
    /// Added to a piece's number to make its marker. It is random, so that no marker equals one
    /// that an earlier program left in the memory.
    pub marker_base: u64,
    /// The commands that the next [`submit`](Self::submit) gives to the engine.
    pub commands: Vec<Command>,
    pub counters: CopyCounters,
    pub timeout: Duration,
    /// The frames of the last `Upload` and `Download`, kept for the next.
    pub spare: [Vec<Frame>; 2],
    /// Buffers for the second and third part of a download's pieces, kept likewise.
    pub spare_parts: Vec<Buffer>,
    pub retries: Retries,
    /// Whether the engine may still hold commands of an earlier queue, which must be dropped first.
    pub needs_stopping: bool,
    pub clock: Clock,
}

impl Stage {
    pub fn new(device: &dyn PciDevice, limits: EngineLimits, options: CopyOptions) -> Result<Self> {
        let (features, clock) = (device.features(), device.clock());
        // The buffer that the driver has lent, or else a new one.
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
        let (ring, frame_sizes) = lay_out(&memory, features, limits, options.frame_size)?;
        let mut transfers = open_queue(&memory, signals.as_ref(), clock.clone())?;
        let abilities = transfers.abilities();
        // Overlap, and downloads in parts, both cut pieces at multiples of a `boundary`, which must
        // suit the engine's granule.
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
            transfers,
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
            retries: Retries::default(),
            needs_stopping: false,
            clock,
        };
        stage.zero_signals()?;
        Ok(stage)
    }

    /// Zeroes the signals and the counts. Each byte that is written costs a transfer, so bytes that
    /// are zero already are skipped.
    pub fn zero_signals(&mut self) -> Result<()> {
        (self.issued, self.finished) = (0, 0);
        self.gates.reset();
        let Some(signals) = &self.signals else { return Ok(()) };
        let mut old = vec![0; signals.len()];
        signals.read(0, &mut old)?;
        (0..old.len()).filter(|&at| old[at] != 0).try_for_each(|at| signals.zero_byte(at))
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

    /// An empty frame, with room for an upload's markers or a download's unwanted first bytes.
    pub fn new_frame(&mut self, direction: Direction) -> Frame {
        let size = self.frame_sizes[direction as usize];
        let extra =
            if direction == Direction::ToCard { MARKER_ROOM } else { self.transfers.lead() };
        let head = if direction == Direction::ToCard { self.head } else { 0 };
        Frame::empty(self.transfers.allocate((size + extra).next_multiple_of(PAGE)), head, size)
    }

    /// Adds a copy between `offset` of the staging memory and the address `card`.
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

    /// Counts the copy that was pushed last. A polling engine is also told to store that count in
    /// the fence.
    pub fn push_fence(&mut self) {
        self.issued += 1;
        if let Some(signals) = &self.signals {
            let (bus, value) = (signals.bus_address(), self.issued as u32);
            self.commands.push(Command::Store { bus, value });
        }
    }

    /// Queues the pushed commands in the engine, runs `meanwhile`, and starts the card.
    pub fn submit(
        &mut self,
        engine: &mut dyn CopyEngine,
        meanwhile: impl FnOnce(&mut dyn TransferQueue) -> Result<()>,
    ) -> Result<()> {
        let is_waited_for = !self.limits.polls_markers;
        if let Err(error) = engine.queue(&self.commands) {
            // The recovery must not wait for copies that the engine never took.
            self.issued -= if is_waited_for { self.commands.len() as u64 } else { 0 };
            return Err(error);
        }
        self.commands.clear();
        let prepared = meanwhile(&mut *self.transfers);
        // An engine that cannot poll has no way to drop a queued copy. It is started even after a
        // failure, or that copy would run together with a later one.
        if prepared.is_ok() || is_waited_for {
            self.counters.submissions += 1;
            engine.start()?;
        }
        prepared
    }

    /// The fence as the host last knew it. `None` for an engine that cannot poll.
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
                // Only the fence's lowest byte is read. A gain of 128 or more means that it is
                // behind `finished`.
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
                // A copy that has failed is neither finished, nor to be waited for again.
                engine.wait().inspect_err(|_| self.issued -= 1)?;
                self.finished += 1;
            }
        }
        let is_over = self.fence_reaches(count, self.timeout)?;
        self.fence().filter(|_| !is_over).map_or(Ok(()), |fence| Err(fence.stuck(count as u8)))
    }
}
