//! The queue that copies data from the card's memory.
//!
//! The data is cut into *pieces*. The card's copy engine writes each to the *staging memory*, and
//! the host fetches it from there into a [`Frame`]. The card must not overwrite a piece that the
//! host has yet to fetch, and there are two ways to see to that:
//!
//! - **Round the ring**, where the host can read any part of the staging memory at any time. Each
//!   piece gets its own place, and the card runs ahead as far as there is room.
//! - **In turns**, on a bridge. That sends only from the start of its SRAM, only after the host has
//!   armed it, and only once the card has then written to the *completion page*. So all pieces use
//!   the same place, one after the other.
//!
//! Giving the card one turn at a time would leave USB idle in between. So an engine that can poll
//! memory gets the commands for many turns at once. Before each it waits at a *gate*, a byte that
//! the host writes when the place is free:
//!
//! ```text
//!  host   arm, open gate 1 | receive piece 1      | arm, open gate 2 | receive piece 2 ...
//!  card   await gate 1, copy, write the completion; await gate 2, copy, write the completion ...
//! ```
//!
//! A large piece comes in up to three *parts* with a gate each, as [`gates`](super::gates) shows.
//!
//! A piece moves from `wanted` to `commanded` when the card gets its commands, and to `incoming`
//! when its transfers start. It is then handed out. After a USB error the queue stops the card, and
//! puts every piece that it has not handed out back into `wanted`.

use std::collections::VecDeque;
use std::ops::Range;

use super::gates::Openings;
use super::retries::Retries;
use super::stage::Stage;
use super::{Command, CopyEngine, Frame, Grant};
use crate::device::{Direction, InTransfer};
use crate::usb::Buffer;
use crate::{Error, Result};

/// The offset of the dword in the completion page whose write is known to release a read.
const TRIGGER: u64 = 12;
/// The most pieces that the card is given ahead. A download that is dropped early must still fetch
/// them all, or the card would wait for ever.
const LOOK_AHEAD: usize = 64;

/// What the host must do before it can fetch a piece that the card has commands for.
enum Step {
    /// In turns: open these gates, if there are any.
    OpenGates(Openings),
    /// Round the ring: wait until the card has finished this many copies. The piece is then at this
    /// place.
    WaitForCopy(u64, Grant),
}

/// A piece whose transfers have been started.
struct Incoming {
    len: usize,
    /// How many transfers it comes in.
    parts: usize,
    /// The parts that have arrived. The first is in the frame's own buffer.
    received: [Option<Buffer>; 3],
}

/// Takes empty [`Frame`]s, and gives them back in order, filled from the card's memory.
///
/// There is no thread behind it: frames move during [`reap`](Self::reap), which leaves the next
/// one on its way.
pub struct DownloadQueue<'a> {
    engine: &'a mut dyn CopyEngine,
    pub(super) stage: &'a mut Stage,
    /// The addresses in the card's memory that the card has no commands for yet. One range may make
    /// many pieces.
    pub(super) wanted: VecDeque<Range<u64>>,
    /// The pieces that the card has commands for and whose transfers have not started, with their
    /// lengths.
    commanded: VecDeque<(usize, Step)>,
    /// The card's addresses of all pieces that have left `wanted` and have not been handed out.
    undelivered: VecDeque<Range<u64>>,
    /// The frames that are waiting to be filled.
    pub(super) empty: VecDeque<Frame>,
    /// How many frames have gone from `empty` to the transfer queue. A failure loses them, so as
    /// many new ones are made.
    lent: usize,
    incoming: Option<Incoming>,
    /// The transfers of the piece that is being started. It is a field only to save an allocation.
    parts: VecDeque<InTransfer>,
    /// The error that has ended this queue, which every later call returns.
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
            undelivered: VecDeque::new(),
            empty: VecDeque::new(),
            lent: 0,
            incoming: None,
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

    /// The next filled frame, or `None` if nothing is wanted or no frame is empty.
    pub(super) fn next(&mut self) -> Result<Option<Frame>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        loop {
            let error = match self.advance() {
                Err(error) => error,
                outcome => return outcome,
            };
            self.restart(error).inspect_err(|error| self.failure = Some(error.clone()))?;
        }
    }

    /// Stops the card after `error`, and goes back to the first piece that has not been handed out.
    /// Fails if the error is not one that a copy may go on after.
    fn restart(&mut self, error: Error) -> Result<()> {
        self.stage.stop_after(self.engine, error)?;
        self.stage.count_from_zero()?;
        self.commanded.clear();
        self.parts.clear();
        self.incoming = None;
        self.undelivered.drain(..).rev().for_each(|piece| self.wanted.push_front(piece));
        let lost = std::mem::take(&mut self.lent);
        self.empty.extend((0..lost).map(|_| self.stage.new_frame(Direction::FromCard)));
        Ok(())
    }

    /// Receives one piece. It starts the next one first, so that USB is busy while the caller works
    /// on this one.
    fn advance(&mut self) -> Result<Option<Frame>> {
        crate::clock::check_stop()?;
        if self.incoming.is_none() {
            self.start_fetch(None)?;
        }
        let Some(mut piece) = self.incoming.take() else { return Ok(None) };
        self.start_fetch(Some(&mut piece))?;
        self.receive(Some(&mut piece), usize::MAX)?;
        self.stage.counters.downloaded += piece.len as u64;
        self.stage.retries = Retries::default();
        self.undelivered.pop_front();
        self.lent -= 1;
        let [Some(mut bytes), later @ ..] = piece.received else { return Ok(None) };
        for part in later.into_iter().flatten() {
            bytes.extend_from_slice(&part);
            self.stage.spare_parts.push(part);
        }
        Ok(Some(Frame::new(bytes, self.stage.transfers.lead(), piece.len, self.frame_size())))
    }

    /// Waits for the first `count` parts of `piece`.
    fn receive(&mut self, piece: Option<&mut Incoming>, count: usize) -> Result<()> {
        let Some(Incoming { parts, received, .. }) = piece else { return Ok(()) };
        for place in received.iter_mut().take(count.min(*parts)).filter(|place| place.is_none()) {
            *place = self.stage.transfers.collect(true)?;
        }
        Ok(())
    }

    /// Starts the transfers of the next piece. `before` is the piece that is on its way. This waits
    /// for as much of that as must have arrived before the card may go on.
    fn start_fetch(&mut self, mut before: Option<&mut Incoming>) -> Result<()> {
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
            Step::OpenGates(Openings { early, last }) => {
                for (index, gate) in early.into_iter().flatten().enumerate() {
                    self.receive(before.as_deref_mut(), index + 1)?;
                    self.stage.transfers.open_gate(gate)?;
                }
                (0, last)
            }
            Step::WaitForCopy(count, grant) => {
                self.stage.wait_for(self.engine, count)?;
                let offset = grant.offset();
                // Releasing the place before it is read is safe: on these back ends `fetch` blocks,
                // and the card gets no further command until it has returned.
                self.stage.ring.release(grant);
                (offset, None)
            }
        };
        let mut first = self.empty.pop_front().map(|frame| frame.bytes);
        self.lent += 1;
        for part in self.stage.gates.parts(len).into_iter().filter(|part| !part.is_empty()) {
            let spare = first.take().or_else(|| self.stage.spare_parts.pop());
            let into =
                spare.unwrap_or_else(|| self.stage.transfers.allocate(self.frame_size() / 4));
            self.parts.push_back(InTransfer { len: part.len(), into });
        }
        let (parts, timeout) = (self.parts.len(), self.stage.retries.shorten(self.stage.timeout));
        self.stage.transfers.fetch(offset, &mut self.parts, last_gate, timeout)?;
        self.incoming = Some(Incoming { len, parts, received: Default::default() });
        Ok(())
    }

    /// The length of the next piece.
    fn peek(&self) -> Option<usize> {
        let range = self.wanted.front()?;
        Some((range.end - range.start).min(self.frame_size() as u64) as usize)
    }

    /// Takes the next piece, of `len` bytes, from what is wanted. Returns its address on the card.
    fn take(&mut self, len: usize) -> u64 {
        let card = self.wanted[0].start;
        self.wanted[0].start += len as u64;
        if self.wanted[0].is_empty() {
            self.wanted.pop_front();
        }
        self.undelivered.push_back(card..card + len as u64);
        card
    }

    fn push_copy(&mut self, card: u64, place: Range<usize>) -> Result<()> {
        self.stage.push_copy(Direction::FromCard, place.start, card, place.len())
    }

    /// Gives the card as many pieces as the ring and its engine have room for.
    fn command_round_the_ring(&mut self) -> Result<()> {
        while self.commanded.len() < self.stage.limits.depth.min(LOOK_AHEAD)
            && let Some(len) = self.peek()
            && let Some(grant) = self.stage.ring.take(len)
        {
            let (card, offset) = (self.take(len), grant.offset());
            self.push_copy(card, offset..offset + len)?;
            self.stage.push_fence();
            self.commanded.push_back((len, Step::WaitForCopy(self.stage.issued, grant)));
            self.stage.submit(self.engine, |transfers| transfers.prepare(offset, len))?;
        }
        Ok(())
    }

    /// Gives the card a run of pieces that take turns. The staging memory is free now, so the card
    /// copies the first at once. It waits at gates before each later one.
    fn command_in_turns(&mut self) -> Result<()> {
        let Some(first) = self.peek() else { return Ok(()) };
        let card = self.take(first);
        self.push_copy(card, 0..first)?;
        // Only an engine that polls has a completion buffer here. Any other gets one piece at a
        // time, and writes the completion by itself.
        let Some(completion) = self.stage.completion.as_ref().map(|it| it.bus_address()) else {
            self.commanded.push_back((first, Step::OpenGates(Openings::default())));
            self.stage.push_fence();
            self.stage.submit(self.engine, |transfers| transfers.prepare(0, first))?;
            return self.stage.wait_for(self.engine, self.stage.issued);
        };
        let trigger = Command::Store { bus: completion + TRIGGER, value: 0 };
        // The bridge must be armed before the card writes the first completion. Either the card
        // waits at a gate for that, or the host arms the bridge before it starts the card.
        let is_gated = self.stage.transfers.abilities().prefers_gates;
        let (last, wait) = is_gated.then(|| self.stage.gates.next_last()).unzip();
        self.stage.commands.extend(wait.into_iter().chain([trigger]));
        self.commanded
            .push_back((first, Step::OpenGates(Openings { last, ..Openings::default() })));
        let mut copies = 1;
        while self.commanded.len() < LOOK_AHEAD
            && let Some(len) = self.peek()
        {
            let parts = self.stage.gates.parts(len);
            copies += parts.iter().filter(|part| !part.is_empty()).count();
            if copies > self.stage.limits.depth {
                break;
            }
            let card = self.take(len);
            let openings = self.push_gated_copies(card, parts)?;
            self.stage.commands.push(trigger);
            self.commanded.push_back((len, Step::OpenGates(openings)));
        }
        self.stage.submit(
            self.engine,
            |transfers| if is_gated { Ok(()) } else { transfers.prepare(0, first) },
        )
    }

    /// Adds the commands that copy one piece part by part, each behind its gate. The last gate is
    /// there even if the last part is empty, since it also holds back the completion.
    fn push_gated_copies(
        &mut self,
        card: u64,
        [first, second, last]: [Range<usize>; 3],
    ) -> Result<Openings> {
        let mut openings = Openings::default();
        for (index, part) in [first, second].into_iter().filter(|it| !it.is_empty()).enumerate() {
            let (gate, wait) = self.stage.gates.next_early(index);
            openings.early[index] = Some(gate);
            self.stage.commands.push(wait);
            self.push_copy(card + part.start as u64, part)?;
        }
        let (gate, wait) = self.stage.gates.next_last();
        self.stage.commands.push(wait);
        if !last.is_empty() {
            self.push_copy(card + last.start as u64, last)?;
        }
        Ok(Openings { last: Some(gate), ..openings })
    }
}

impl Drop for DownloadQueue<'_> {
    fn drop(&mut self) {
        self.wanted.clear();
        // The card waits at the gates of the pieces that it has commands for, so fetch those.
        while self.failure.is_none() && (self.incoming.is_some() || !self.commanded.is_empty()) {
            if self.empty.is_empty() && self.incoming.is_none() {
                self.empty.push_back(self.stage.new_frame(Direction::FromCard));
            }
            // Nobody wants these pieces, so they are not fetched again after an error.
            match self.advance() {
                Ok(frame) => self.empty.extend(frame),
                Err(error) => {
                    tracing::warn!("the end of a dropped download has failed: {error}");
                    self.failure = Some(error);
                }
            }
        }
        let spare = &mut self.stage.spare[Direction::FromCard as usize];
        spare.extend(self.empty.drain(..).take(2usize.saturating_sub(spare.len())));
        self.stage.close(self.engine, self.failure.is_none());
    }
}
