//! The fill and completion queue from the card.
//!
//! Where reads need a completion, only the start of the staging memory can be fetched, so copies
//! take turns there. An engine that polls markers still gets many at once, each held back by two
//! gates that the host opens with one byte: the first lets it copy while the host prepares the
//! read, and the second lets it write the completion.

use std::collections::VecDeque;
use std::ops::Range;

use super::stage::Stage;
use super::{Command, CopyEngine, Frame, Grant};
use crate::device::Direction;
use crate::{Error, Result};

/// Offsets in the signals.
const COPY_GATE: usize = 4;
const COMPLETION_GATE: usize = 8;
/// The dword of the completion page that is known to release a read.
const TRIGGER: u64 = 12;
/// The most copies that the card is given ahead. A download that is dropped must sit them out.
const LOOK_AHEAD: usize = 32;

/// What is left to do before a copy that the card knows of can be fetched.
enum Step {
    Nothing,
    OpenGates(u8),
    /// Wait until this many copies are over.
    Drain(u64, Grant),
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
    /// The lengths of the copies that it has heard of.
    commanded: VecDeque<(usize, Step)>,
    pub(super) empty: VecDeque<Frame>,
    /// The length of the copy that the lane is fetching.
    fetching: Option<usize>,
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
            self.start_fetch()?;
        }
        let Some(len) = self.fetching.take() else { return Ok(None) };
        let bytes = self.stage.lane.collect(true)?;
        self.stage.counters.downloaded += len as u64;
        self.start_fetch()?;
        Ok(bytes.map(|bytes| Frame::new(bytes, self.stage.lane.lead(), len, self.frame_size())))
    }

    fn start_fetch(&mut self) -> Result<()> {
        if self.empty.is_empty() {
            return Ok(());
        }
        if !self.stage.read_needs_completion {
            self.command_round_the_ring()?;
        } else if self.commanded.is_empty() {
            self.command_in_turns()?;
        }
        let Some((len, step)) = self.commanded.pop_front() else { return Ok(()) };
        let mut offset = 0;
        match (step, &self.stage.signals) {
            (Step::OpenGates(value), Some(signals)) => {
                signals.write(COPY_GATE, &[value])?;
                self.stage.lane.prepare(0, len)?;
                signals.write(COMPLETION_GATE, &[value])?;
            }
            (Step::Drain(count, grant), _) => {
                self.stage.wait_for(self.engine, count)?;
                offset = grant.offset();
                // Such a fetch is over when it returns, so the place is not reused too soon.
                self.stage.ring.release(grant);
            }
            _ => {}
        }
        if let Some(frame) = self.empty.pop_front() {
            self.stage.lane.fetch(offset, len, frame.bytes, self.stage.timeout)?;
            self.fetching = Some(len);
        }
        Ok(())
    }

    /// The length of the next copy.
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

    /// The first copy runs at once. Those that follow it wait at their gates.
    fn command_in_turns(&mut self) -> Result<()> {
        let Some(first) = self.peek() else { return Ok(()) };
        self.push_copy(0, first)?;
        self.commanded.push_back((first, Step::Nothing));
        let addresses = self.stage.signals.as_ref().zip(self.stage.completion.as_ref());
        let Some((signals, completion)) =
            addresses.map(|(s, c)| (s.bus_address(), c.bus_address()))
        else {
            self.stage.submit(self.engine, |lane| lane.prepare(0, first))?;
            self.stage.push_fence();
            return self.stage.wait_for(self.engine, self.stage.issued);
        };
        let trigger = Command::Store { bus: completion + TRIGGER, value: 0 };
        self.stage.commands.push(trigger);
        while self.commanded.len() < self.stage.limits.depth.min(LOOK_AHEAD)
            && let Some(len) = self.peek()
        {
            self.stage.gate = self.stage.gate.wrapping_add(1);
            let value = self.stage.gate;
            let gate = |at: usize| Command::Await { bus: signals + at as u64, value: value.into() };
            self.stage.commands.push(gate(COPY_GATE));
            self.push_copy(0, len)?;
            self.stage.commands.extend([gate(COMPLETION_GATE), trigger]);
            self.commanded.push_back((len, Step::OpenGates(value)));
        }
        self.stage.submit(self.engine, |lane| lane.prepare(0, first))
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
