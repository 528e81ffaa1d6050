//! The fill and completion queue towards the card.

use std::collections::VecDeque;

use super::resend::{PATIENCE, Sent};
use super::stage::Stage;
use super::upload_plan::{MARKER, Piece, Planner};
use super::{CopyEngine, Frame};
use crate::device::{Direction, Fence, Parcel};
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
    sent: Sent,
    /// Whether pieces are armed early. The card then checks their heads, and they are kept until
    /// it has them.
    overlaps: bool,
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
            sent: Sent::default(),
            overlaps: false,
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
        let mut bytes = frame.into_padded(self.stage.head, piece.padded_len);
        if self.stage.limits.polls_markers {
            let low_half_last = piece.marker.rotate_left(32).to_le_bytes();
            bytes[piece.padded_len - MARKER..].copy_from_slice(&low_half_last);
            if self.stage.head > 0 {
                bytes[..MARKER].copy_from_slice(&low_half_last);
            }
        }
        self.parcels.push_back(Parcel {
            offset: piece.offset,
            bytes,
            after: piece.after as u8,
            number: piece.number as u8,
        });
        Ok(())
    }

    /// Works until `at_least` frames are free again, or all are, and adds them to `free`, oldest
    /// first. A free frame's data has left the host, but may not be in the card's memory yet.
    pub fn reap(&mut self, at_least: usize, free: &mut Vec<Frame>) -> Result<()> {
        let goal = free.len().saturating_add(at_least);
        self.guarded(|queue| {
            while free.len() < goal && queue.in_use() > 0 {
                // The wire is given its next frames before the last ones are waited for.
                let mut wanted = 0;
                if !queue.parcels.is_empty() {
                    queue.send()?;
                } else if let Some(number) = queue.sent.oldest_returned() {
                    queue.wait_for(number)?;
                } else {
                    wanted = 1;
                }
                queue.sent.collect(queue.stage, wanted)?;
                queue.release(free);
            }
            Ok(())
        })
    }

    /// Returns once everything submitted is in the card's memory, and adds the frames to `free`.
    pub fn flush(&mut self, free: &mut Vec<Frame>) -> Result<()> {
        self.guarded(|queue| {
            while !queue.parcels.is_empty() {
                queue.send()?;
                queue.sent.collect(queue.stage, 0)?;
            }
            queue.sent.collect(queue.stage, usize::MAX)?;
            let outcome = queue.wait_for(queue.stage.issued);
            queue.release(free);
            outcome
        })
    }

    fn release(&mut self, free: &mut Vec<Frame>) {
        let count = if self.overlaps { self.stage.finished } else { u64::MAX };
        while let Some(bytes) = self.sent.release(count) {
            free.push(Frame::empty(bytes, self.stage.head, self.frame_size()));
        }
    }

    /// The most bytes in one frame.
    pub fn frame_size(&self) -> usize {
        self.stage.frame_sizes[Direction::ToCard as usize]
    }

    /// Frames that were submitted and have not been reaped.
    pub(super) fn in_use(&self) -> usize {
        self.sent.len() + self.parcels.len()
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
            self.sent.push(piece);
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
        let (mut fence, unsent) = (self.stage.fence(), self.parcels.len());
        if self.overlaps {
            fence = fence.map(|fence| Fence { timeout: PATIENCE, overlap: true, ..fence });
        }
        self.stage.lane.send(&mut self.parcels, self.commanded, fence)?;
        if self.parcels.len() == unsent {
            self.mend_stall()?;
            self.stage.wait_for(self.engine, self.pieces[0].after)?;
        }
        Ok(())
    }

    /// Waits until `count` copies are over, all of which have been sent.
    fn wait_for(&mut self, count: u64) -> Result<()> {
        if self.overlaps && !self.stage.fence_reaches(count, PATIENCE)? {
            self.mend_stall()?;
        }
        self.stage.wait_for(self.engine, count)
    }

    fn mend_stall(&mut self) -> Result<()> {
        if self.sent.resend(self.stage)? {
            tracing::warn!(
                "the bridge lost the start of an overlapped upload; the piece was sent again, \
                 and uploads now take the slower, safe way"
            );
            self.stage.counters.lost_starts += 1;
            self.stage.lane.distrust_overlap();
            // Every undrained piece is whole now.
            self.overlaps = false;
        }
        Ok(())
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
        // A lone piece has nothing to overlap, and is spared the command for its head.
        let is_lone = count == 1 && self.stage.finished == self.stage.issued;
        let overlaps =
            self.stage.head > 0 && !is_lone && self.stage.lane.abilities().overlaps_uploads;
        // A piece may then bring four other commands, where the engine has allowed for three.
        let depth = self.stage.limits.depth;
        let depth = if overlaps { depth - depth.div_ceil(5) } else { depth } as u64;
        let allowed_undrained = if self.overlaps && !overlaps { 0 } else { depth - 1 };
        self.wait_for(self.stage.issued.saturating_sub(allowed_undrained))?;
        self.overlaps = overlaps && self.stage.lane.abilities().overlaps_uploads;
        self.commanded = count.min((depth - (self.stage.issued - self.stage.finished)) as usize);
        self.pieces
            .range(..self.commanded)
            .try_for_each(|piece| piece.push_commands(self.stage, self.overlaps))?;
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
