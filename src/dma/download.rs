//! The fill and completion queue from the card.
//!
//! Where reads need a completion, only the start of the staging memory can be fetched, so copies
//! take turns there. An engine that polls markers still gets many at once, each held back by
//! [gates](super::gates) that the host opens with one byte.

use std::collections::VecDeque;
use std::ops::Range;

use super::gates::Openings;
use super::stage::Stage;
use super::{Command, CopyEngine, Frame, Grant};
use crate::device::{Direction, Part};
use crate::usb::Buffer;
use crate::{Error, Result};

/// The dword of the completion page that is known to release a read.
const TRIGGER: u64 = 12;
/// The most pieces that the card is given ahead. A download that is dropped must sit them out.
const LOOK_AHEAD: usize = 64;

/// What is left to do before a piece that the card knows of can be fetched.
enum Step {
    Open(Openings),
    /// Wait until this many copies are over.
    Drain(u64, Grant),
}

/// A piece that the lane has been asked for.
struct Fetch {
    len: usize,
    parts: usize,
    /// The frame's own buffer, and then those of the later parts, as far as they have come.
    received: [Option<Buffer>; 3],
}

/// Takes empty [`Frame`]s, and gives them back in order, filled from the card's memory.
///
/// There is no thread behind it: frames move during [`reap`](Self::reap), which leaves the next
/// one on its way.
pub struct DownloadQueue<'a> {
    engine: &'a mut dyn CopyEngine,
    pub(super) stage: &'a mut Stage,
    /// What the card has yet to hear of. A range may take many frames.
    pub(super) wanted: VecDeque<Range<u64>>,
    /// The lengths of the pieces that it has heard of.
    commanded: VecDeque<(usize, Step)>,
    pub(super) empty: VecDeque<Frame>,
    fetching: Option<Fetch>,
    /// The next fetch's transfers.
    parts: VecDeque<Part>,
    failure: Option<Error>,
}

impl<'a> DownloadQueue<'a> {
    pub(super) fn open(engine: &'a mut dyn CopyEngine, stage: &'a mut Stage) -> Result<Self> {
        stage.open(engine)?;
        Ok(Self {
            engine,
            stage,
            wanted: VecDeque::new(),
            commanded: VecDeque::new(),
            empty: VecDeque::new(),
            fetching: None,
            parts: VecDeque::new(),
            failure: None,
        })
    }

    /// Registers `count` empty frames, which may be kept for later queues.
    pub fn register(&mut self, count: usize) -> Vec<Frame> {
        (0..count).map(|_| self.stage.new_frame(Direction::FromCard)).collect()
    }

    /// Queues `frame` to be filled with the `len` bytes at the card's address `card`.
    pub fn submit(&mut self, card: u64, len: usize, frame: Frame) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.stage.check_frame(Direction::FromCard, card, len)?;
        self.wanted.push_back(card..card + len as u64);
        self.empty.push_back(frame);
        Ok(())
    }

    /// Works until `count` frames are filled, or all are, and adds them to `filled`.
    pub fn reap(&mut self, count: usize, filled: &mut Vec<Frame>) -> Result<()> {
        for _ in 0..count {
            let Some(frame) = self.next()? else { break };
            filled.push(frame);
        }
        Ok(())
    }

    /// The most bytes in one frame.
    pub fn frame_size(&self) -> usize {
        self.stage.frame_sizes[Direction::FromCard as usize]
    }

    pub(super) fn next(&mut self) -> Result<Option<Frame>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.advance().inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn advance(&mut self) -> Result<Option<Frame>> {
        crate::clock::check_stop()?;
        if self.fetching.is_none() {
            self.start_fetch(None)?;
        }
        let Some(mut fetch) = self.fetching.take() else { return Ok(None) };
        self.start_fetch(Some(&mut fetch))?;
        self.receive(Some(&mut fetch), usize::MAX)?;
        self.stage.counters.downloaded += fetch.len as u64;
        let [Some(mut bytes), later @ ..] = fetch.received else { return Ok(None) };
        for part in later.into_iter().flatten() {
            bytes.extend_from_slice(&part);
            self.stage.spare_parts.push(part);
        }
        Ok(Some(Frame::new(bytes, self.stage.lane.lead(), fetch.len, self.frame_size())))
    }

    /// Waits for the first `count` parts of `fetch`.
    fn receive(&mut self, fetch: Option<&mut Fetch>, count: usize) -> Result<()> {
        let Some(Fetch { parts, received, .. }) = fetch else { return Ok(()) };
        for place in received.iter_mut().take(count.min(*parts)).filter(|place| place.is_none()) {
            *place = self.stage.lane.collect(true)?;
        }
        Ok(())
    }

    /// Starts the next piece, as early as the one `before` allows.
    fn start_fetch(&mut self, mut before: Option<&mut Fetch>) -> Result<()> {
        if self.empty.is_empty() {
            return Ok(());
        }
        if !self.stage.read_needs_completion {
            self.receive(before.take(), usize::MAX)?;
            self.command_round_the_ring()?;
        } else if self.commanded.is_empty() {
            self.receive(before.take(), usize::MAX)?;
            self.command_in_turns()?;
        }
        let Some((len, step)) = self.commanded.pop_front() else { return Ok(()) };
        let (offset, last_gate) = match step {
            Step::Open(Openings { early, last }) => {
                for (index, gate) in early.into_iter().flatten().enumerate() {
                    self.receive(before.as_deref_mut(), index + 1)?;
                    self.stage.lane.open_gate(gate)?;
                }
                (0, last)
            }
            Step::Drain(count, grant) => {
                self.stage.wait_for(self.engine, count)?;
                let offset = grant.offset();
                // Such a fetch is over when it returns, so the place is not reused too soon.
                self.stage.ring.release(grant);
                (offset, None)
            }
        };
        let mut first = self.empty.pop_front().map(|frame| frame.bytes);
        for part in self.stage.gates.parts(len).into_iter().filter(|part| !part.is_empty()) {
            let spare = first.take().or_else(|| self.stage.spare_parts.pop());
            let into = spare.unwrap_or_else(|| self.stage.lane.allocate(self.frame_size() / 4));
            self.parts.push_back(Part { len: part.len(), into });
        }
        let parts = self.parts.len();
        self.stage.lane.fetch(offset, &mut self.parts, last_gate, self.stage.timeout)?;
        self.fetching = Some(Fetch { len, parts, received: Default::default() });
        Ok(())
    }

    /// The length of the next piece.
    fn peek(&self) -> Option<usize> {
        let range = self.wanted.front()?;
        Some((range.end - range.start).min(self.frame_size() as u64) as usize)
    }

    fn push_copy(&mut self, offset: usize, len: usize) -> Result<()> {
        let card = self.wanted[0].start;
        self.wanted[0].start += len as u64;
        if self.wanted[0].is_empty() {
            self.wanted.pop_front();
        }
        self.stage.push_copy(Direction::FromCard, offset, card, len)
    }

    /// Fills whatever room the ring and the engine have.
    fn command_round_the_ring(&mut self) -> Result<()> {
        while self.commanded.len() < self.stage.limits.depth.min(LOOK_AHEAD)
            && let Some(len) = self.peek()
            && let Some(grant) = self.stage.ring.take(len)
        {
            self.push_copy(grant.offset(), len)?;
            self.stage.push_fence();
            let offset = grant.offset();
            self.commanded.push_back((len, Step::Drain(self.stage.issued, grant)));
            self.stage.submit(self.engine, |lane| lane.prepare(offset, len))?;
        }
        Ok(())
    }

    /// The first piece is copied at once. Those that follow it wait at their gates.
    fn command_in_turns(&mut self) -> Result<()> {
        let Some(first) = self.peek() else { return Ok(()) };
        self.push_copy(0, first)?;
        let Some(completion) = self.stage.completion.as_ref().map(|it| it.bus_address()) else {
            self.commanded.push_back((first, Step::Open(Openings::default())));
            self.stage.submit(self.engine, |lane| lane.prepare(0, first))?;
            self.stage.push_fence();
            return self.stage.wait_for(self.engine, self.stage.issued);
        };
        let trigger = Command::Store { bus: completion + TRIGGER, value: 0 };
        let is_gated = self.stage.lane.abilities().prefers_gates;
        let (last, wait) = is_gated.then(|| self.stage.gates.next_last()).unzip();
        self.stage.commands.extend(wait.into_iter().chain([trigger]));
        self.commanded.push_back((first, Step::Open(Openings { last, ..Openings::default() })));
        let mut copies = 1;
        while self.commanded.len() < LOOK_AHEAD
            && let Some(len) = self.peek()
        {
            let parts = self.stage.gates.parts(len);
            copies += parts.iter().filter(|part| !part.is_empty()).count();
            if copies > self.stage.limits.depth {
                break;
            }
            let openings = self.push_gated_copies(parts)?;
            self.stage.commands.push(trigger);
            self.commanded.push_back((len, Step::Open(openings)));
        }
        self.stage
            .submit(self.engine, |lane| if is_gated { Ok(()) } else { lane.prepare(0, first) })
    }

    fn push_gated_copies(&mut self, [first, second, last]: [Range<usize>; 3]) -> Result<Openings> {
        let mut openings = Openings::default();
        for (index, part) in [first, second].into_iter().filter(|it| !it.is_empty()).enumerate() {
            let (gate, wait) = self.stage.gates.next_early(index);
            openings.early[index] = Some(gate);
            self.stage.commands.push(wait);
            self.push_copy(part.start, part.len())?;
        }
        let (gate, wait) = self.stage.gates.next_last();
        self.stage.commands.push(wait);
        if !last.is_empty() {
            self.push_copy(last.start, last.len())?;
        }
        Ok(Openings { last: Some(gate), ..openings })
    }
}

impl Drop for DownloadQueue<'_> {
    fn drop(&mut self) {
        self.wanted.clear();
        while self.failure.is_none() && (self.fetching.is_some() || !self.commanded.is_empty()) {
            if self.empty.is_empty() && self.fetching.is_none() {
                self.empty.push_back(self.stage.new_frame(Direction::FromCard));
            }
            match self.next() {
                Ok(frame) => self.empty.extend(frame),
                Err(error) => tracing::warn!("the end of a dropped download has failed: {error}"),
            }
        }
        let spare = &mut self.stage.spare[Direction::FromCard as usize];
        spare.extend(self.empty.drain(..).take(2usize.saturating_sub(spare.len())));
        self.stage.close(self.engine, self.failure.is_none());
    }
}
