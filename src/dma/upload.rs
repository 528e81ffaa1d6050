//! The fill and completion queue towards the card.

use std::collections::VecDeque;

use super::stage::Stage;
use super::upload_plan::{MARKER, Piece, Planner};
use super::{CopyEngine, Frame};
use crate::device::{Direction, Parcel};
use crate::{Error, Result};

/// Takes filled [`Frame`]s to the card's memory in order, and gives them back empty.
///
/// There is no thread behind it: frames move during [`reap`](Self::reap) and
/// [`flush`](Self::flush), and all that have been submitted by then share one command to the
/// card. Dropping it flushes it, but only `flush` reports a failure.
pub struct UploadQueue<'a> {
    engine: &'a mut dyn CopyEngine,
    pub(super) stage: &'a mut Stage,
    planner: Planner,
    /// What is yet to be sent. It runs ahead of `parcels` when more is certain to follow.
    pieces: VecDeque<Piece>,
    parcels: VecDeque<Parcel>,
    /// How many of `pieces` the card is waiting for.
    commanded: usize,
    /// Frames that the lane has.
    flying: usize,
    /// The bytes that are certain to follow the newest frame in the card's memory. They come in
    /// full frames, but for the last.
    pub(super) coming: usize,
    failure: Option<Error>,
}

impl<'a> UploadQueue<'a> {
    pub(super) fn open(engine: &'a mut dyn CopyEngine, stage: &'a mut Stage) -> Result<Self> {
        stage.open(engine)?;
        Ok(Self {
            engine,
            planner: Planner::new(stage),
            stage,
            pieces: VecDeque::new(),
            parcels: VecDeque::new(),
            commanded: 0,
            flying: 0,
            coming: 0,
            failure: None,
        })
    }

    /// Registers `count` empty frames, which may be kept for later queues.
    pub fn register(&mut self, count: usize) -> Vec<Frame> {
        (0..count).map(|_| self.stage.new_frame(Direction::ToCard)).collect()
    }

    /// Queues the contents of `frame` for the card's address `card`.
    pub fn submit(&mut self, card: u64, frame: Frame) -> Result<()> {
        self.require_unfailed()?;
        self.stage.check_frame(Direction::ToCard, card, frame.len())?;
        if self.pieces.len() == self.parcels.len() {
            self.pieces.push_back(self.planner.place(self.stage, card, frame.len()));
        }
        let piece = self.pieces[self.parcels.len()];
        debug_assert_eq!((piece.card, piece.len), (card, frame.len()));
        let mut bytes = frame.into_padded(piece.padded_len);
        if self.stage.limits.polls_markers {
            let low_half_last = piece.marker.rotate_left(32).to_le_bytes();
            bytes[piece.padded_len - MARKER..].copy_from_slice(&low_half_last);
        }
        self.parcels.push_back(Parcel { offset: piece.offset, bytes, after: piece.after as u8 });
        Ok(())
    }

    /// Works until `at_least` frames are free again, or all are, and adds them to `free`, oldest
    /// first. A free frame's data has left the host, but may not be in the card's memory yet.
    pub fn reap(&mut self, at_least: usize, free: &mut Vec<Frame>) -> Result<()> {
        let goal = free.len().saturating_add(at_least);
        self.guarded(|queue| {
            while free.len() < goal && queue.in_use() > 0 {
                // The wire is given its next frames before the last ones are waited for.
                let has_more = !queue.parcels.is_empty();
                if has_more {
                    queue.send()?;
                }
                let mut wait = !has_more;
                while let Some(bytes) = queue.stage.lane.collect(std::mem::take(&mut wait))? {
                    queue.flying -= 1;
                    free.push(Frame::new(bytes, 0, 0, queue.frame_size()));
                }
            }
            Ok(())
        })
    }

    /// Returns once everything submitted is in the card's memory, and adds the frames to `free`.
    pub fn flush(&mut self, free: &mut Vec<Frame>) -> Result<()> {
        self.reap(usize::MAX, free)?;
        self.guarded(|queue| queue.stage.wait_for(queue.engine, queue.stage.issued))
    }

    /// The most bytes in one frame.
    pub fn frame_size(&self) -> usize {
        self.stage.frame_sizes[Direction::ToCard as usize]
    }

    /// Frames that were submitted and have not been reaped.
    pub(super) fn in_use(&self) -> usize {
        self.flying + self.parcels.len()
    }

    pub(super) fn require_unfailed(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// After one failure nothing is known of what arrived, so every later call fails too.
    fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.require_unfailed()?;
        work(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn send(&mut self) -> Result<()> {
        crate::clock::check_stop()?;
        let (first, unsent) = (self.pieces[0], self.parcels.len());
        let outcome =
            if self.stage.limits.polls_markers { self.send_marked() } else { self.send_one(first) };
        outcome.map_err(|error| error.context(format_args!("copying to {:#x}", first.card)))?;
        for piece in self.pieces.drain(..unsent - self.parcels.len()) {
            self.stage.finished = self.stage.finished.max(piece.after);
            self.stage.counters.uploaded += piece.len as u64;
            self.commanded -= 1;
            self.flying += 1;
        }
        Ok(())
    }

    /// The card hears of the piece once it has arrived, and copies it while the next is sent.
    fn send_one(&mut self, piece: Piece) -> Result<()> {
        self.stage.wait_for(self.engine, piece.after)?;
        self.stage.lane.send(&mut self.parcels, 1, None)?;
        self.command(1)
    }

    fn send_marked(&mut self) -> Result<()> {
        if self.commanded == 0 {
            self.look_ahead();
            self.command(self.pieces.len())?;
        }
        let fence = self.stage.fence();
        self.stage.lane.send(&mut self.parcels, self.commanded, fence)
    }

    /// Plans the pieces that are certain to come, since a command to the card stops the wire.
    fn look_ahead(&mut self) {
        let newest = self.pieces[self.parcels.len() - 1];
        let end = newest.card + (newest.len + self.coming) as u64;
        while self.pieces.len() < self.stage.limits.depth {
            let last = self.pieces[self.pieces.len() - 1];
            let card = last.card + last.len as u64;
            let len = end.saturating_sub(card).min(self.frame_size() as u64) as usize;
            if len == 0 {
                break;
            }
            self.pieces.push_back(self.planner.place(self.stage, card, len));
        }
    }

    /// Tells the card of up to `count` pieces.
    fn command(&mut self, count: usize) -> Result<()> {
        self.commanded = count.min(self.stage.wait_for_room(self.engine)?);
        self.pieces
            .range(..self.commanded)
            .try_for_each(|piece| piece.push_commands(self.stage))?;
        self.stage.submit(self.engine, |_| Ok(()))
    }
}

impl Drop for UploadQueue<'_> {
    fn drop(&mut self) {
        if self.failure.is_none()
            && let Err(error) = self.flush(&mut Vec::new())
        {
            tracing::warn!("an upload that was not flushed has failed: {error}");
        }
        self.stage.close(self.engine, self.failure.is_none());
    }
}
