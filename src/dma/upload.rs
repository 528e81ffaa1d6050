//! The queue that copies data to the card's memory.
//!
//! A card behind a bridge cannot reach the host's memory. So the data is cut into *pieces*, each in
//! a [`Frame`]. The host sends a piece to the *staging memory*, which is used as a ring, and the
//! card's copy engine takes it from there. Telling the card of each piece once it has arrived would
//! stop USB each time. So an engine that can poll memory gets the commands for many pieces first,
//! and the data follows:
//!
//! ```text
//!  host   commands | send 1 | send 2 | fence >= 1?  send 3 | fence >= 2?  send 4 | ...
//!  ring            [ 1      ][ 2    ]               [ 3 in 1's place ]
//!  card            await marker 1, copy, fence = 1; await marker 2, copy, fence = 2; ...
//!
//!  a piece   | head marker | data | padding | tail marker |
//! ```
//!
//! The *tail marker* shows the card that the piece has arrived. The *fence*, the card's count of
//! its copies, shows the host that the piece's place is free again. The *head marker* is checked
//! only when uploads *overlap*: when the bridge is armed for a piece while the last is still on its
//! way. That may lose the start of the piece, which `resend.rs` then mends. An engine that cannot
//! poll needs none of the three, and is told of each piece after it has arrived.
//!
//! A piece goes through these states:
//!
//! ```text
//!  planned    it has a place in the ring and a marker       `plans`
//!  commanded  the card has the commands for it              the first `commanded` of `plans`
//!  sent       the transfer queue has been given its frame   `sent`
//!  copied     the fence has counted it                      its frame goes back to the caller
//! ```
//!
//! Its frame waits in `unsent` from when the caller submits it until it is sent. The frame is kept
//! until the piece is copied, so that after a USB error the queue can stop the card and submit it
//! anew.

use std::collections::VecDeque;
use std::time::Duration;

use super::resend::{PATIENCE, Sent};
use super::retries::Retries;
use super::stage::Stage;
use super::upload_plan::{Plan, Planner};
use super::{CopyEngine, Frame};
use crate::device::{Direction, Fence, MARKER, OutTransfer};
use crate::{Error, Result};

/// Takes filled [`Frame`]s to the card's memory in order, and gives them back empty.
///
/// There is no thread behind it: frames move during [`reap`](Self::reap) and
/// [`flush`](Self::flush), and all that have been submitted by then share one command to the
/// card. Dropping it flushes it, but only `flush` reports a failure.
pub struct UploadQueue<'a> {
    engine: &'a mut dyn CopyEngine,
    /// The staging memory, the transfer queue, and two counts of the card's copies: those `issued`
    /// to it, and those known to be `finished`. It outlives this queue.
    pub(super) stage: &'a mut Stage,
    planner: Planner,
    /// The pieces that are yet to be sent, oldest first. There are more of them than of `unsent`
    /// when further frames are certain to follow, and have been planned ahead.
    plans: VecDeque<Plan>,
    /// The frames of the first `plans`, with their markers and padding.
    unsent: VecDeque<OutTransfer>,
    /// How many of `plans` the card has commands for.
    commanded: usize,
    sent: Sent,
    /// Whether the pieces that the card has commands for are sent with overlap. The card then
    /// checks their head markers, so a fence that stalls may mean a lost start.
    overlaps: bool,
    /// Whether the firmware, and not the host, waits for the fence before a piece goes.
    defers_fence: bool,
    /// How many more bytes are certain to follow the newest frame, at the next addresses on the
    /// card. They will come in full frames, except for the last. A long `Upload` sets this.
    pub(super) coming: usize,
    /// The error that has ended this queue, which every later call returns.
    failure: Option<Error>,
}

impl<'a> UploadQueue<'a> {
    pub(super) fn open(engine: &'a mut dyn CopyEngine, stage: &'a mut Stage) -> Result<Self> {
        stage.open(engine)?;
        Ok(Self {
            engine,
            planner: Planner::new(stage),
            defers_fence: stage.transfers.abilities().defers_fence,
            stage,
            plans: VecDeque::new(),
            unsent: VecDeque::new(),
            commanded: 0,
            sent: Sent::default(),
            overlaps: false,
            coming: 0,
            failure: None,
        })
    }

    /// Makes `count` empty frames, in memory that suits this device's transfers. They may be kept
    /// for later queues.
    pub fn register(&mut self, count: usize) -> Vec<Frame> {
        (0..count).map(|_| self.stage.new_frame(Direction::ToCard)).collect()
    }

    /// Queues the contents of `frame` for the card's address `card`.
    pub fn submit(&mut self, card: u64, frame: Frame) -> Result<()> {
        self.require_unfailed()?;
        self.stage.check_frame(Direction::ToCard, card, frame.len())?;
        if self.plans.len() == self.unsent.len() {
            self.plans.push_back(self.planner.place(self.stage, card, frame.len()));
        }
        let plan = self.plans[self.unsent.len()];
        debug_assert_eq!((plan.card, plan.len), (card, frame.len()));
        let mut bytes = frame.into_padded(self.stage.head, plan.padded_len);
        if self.stage.limits.polls_markers {
            // The card always checks the marker's low half, and often only that. So it goes last.
            let low_half_last = plan.marker.rotate_left(32).to_le_bytes();
            bytes[plan.padded_len - MARKER..].copy_from_slice(&low_half_last);
            // `head` is the room before the data, which is zero if uploads never overlap.
            if self.stage.head > 0 {
                bytes[..MARKER].copy_from_slice(&low_half_last);
            }
        }
        // The piece may go once the fence has reached `after`, and its copy makes that `number`.
        // Only the fence's lowest byte is read, and no two counts in use are 128 apart.
        self.unsent.push_back(OutTransfer {
            offset: plan.offset,
            bytes,
            after: plan.after as u8,
            number: plan.number as u8,
        });
        Ok(())
    }

    /// Works until `at_least` frames are free again, or all are, and adds them to `free`, oldest
    /// first. A frame is free once its data is in the card's memory.
    pub fn reap(&mut self, at_least: usize, free: &mut Vec<Frame>) -> Result<()> {
        let goal = free.len().saturating_add(at_least);
        self.guarded(free, |queue, free| {
            while free.len() < goal && queue.in_use() > 0 {
                let mut transfers_to_await = 0;
                // Sending comes before waiting, so that USB is never idle. With nothing to send,
                // wait for the card to copy the oldest piece, or else for the next transfer to end.
                if !queue.unsent.is_empty() {
                    queue.send()?;
                } else if let Some(number) = queue.sent.oldest_returned()
                    && !queue.is_oldest_in_doubt()
                {
                    queue.wait_for(number)?;
                } else {
                    transfers_to_await = 1;
                }
                queue.sent.collect(queue.stage, transfers_to_await)?;
                queue.release(free);
            }
            Ok(())
        })
    }

    /// Returns once everything submitted is in the card's memory, and adds the frames to `free`.
    pub fn flush(&mut self, free: &mut Vec<Frame>) -> Result<()> {
        self.guarded(free, |queue, free| {
            while !queue.unsent.is_empty() {
                queue.send()?;
                queue.sent.collect(queue.stage, 0)?;
                queue.release(free);
            }
            queue.sent.collect(queue.stage, usize::MAX)?;
            let outcome = queue.wait_for(queue.stage.issued);
            queue.release(free);
            outcome
        })
    }

    /// Moves the frames of the pieces that the card has copied to `free`.
    fn release(&mut self, free: &mut Vec<Frame>) {
        while !self.is_oldest_in_doubt()
            && let Some((plan, bytes)) = self.sent.release(self.stage.finished)
        {
            self.stage.counters.uploaded += plan.len as u64;
            self.stage.retries = Retries::default();
            free.push(Frame::empty(bytes, self.stage.head, self.frame_size()));
        }
    }

    /// Whether `stage.finished` may count the oldest piece too early. A piece counts as copied once
    /// a later one has been sent to its place, since that had to wait for the fence. But if the
    /// firmware does the waiting, it may be waiting still.
    fn is_oldest_in_doubt(&self) -> bool {
        self.defers_fence && self.sent.is_oldest_awaited()
    }

    /// The most bytes in one frame.
    pub fn frame_size(&self) -> usize {
        self.stage.frame_sizes[Direction::ToCard as usize]
    }

    /// Frames that were submitted and have not been reaped.
    pub(super) fn in_use(&self) -> usize {
        self.sent.len() + self.unsent.len()
    }

    pub(super) fn require_unfailed(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Runs `work`, again after each USB error, as often as `Retries` allows. Any other failure
    /// makes every later call fail too, since it is unknown how much has arrived.
    fn guarded(
        &mut self,
        free: &mut Vec<Frame>,
        work: impl Fn(&mut Self, &mut Vec<Frame>) -> Result<()>,
    ) -> Result<()> {
        self.require_unfailed()?;
        while let Err(error) = work(self, free) {
            self.restart(error, free).inspect_err(|error| self.failure = Some(error.clone()))?;
        }
        Ok(())
    }

    /// Stops the card after `error`, and submits anew every frame that it has not copied. Fails if
    /// the error is not one that a copy may go on after, or if USB has not given a frame back.
    fn restart(&mut self, error: Error, free: &mut Vec<Frame>) -> Result<()> {
        let buffers = self.stage.stop_after(self.engine, error.clone())?;
        if !self.sent.restore(buffers) {
            return Err(error);
        }
        // One last look at the fence, so that pieces which are copied are not sent again.
        let newest = self.sent.newest();
        self.stage.persist(|stage| stage.fence_reaches(newest, Duration::ZERO))?;
        self.release(free);
        self.stage.count_from_zero()?;

        let mut again = Vec::from_iter(std::iter::from_fn(|| self.sent.release(u64::MAX)));
        again.extend(self.plans.drain(..).zip(self.unsent.drain(..).map(|it| it.bytes)));
        (self.planner, self.commanded, self.overlaps) = (Planner::new(self.stage), 0, false);
        again.into_iter().try_for_each(|(Plan { card, len, .. }, bytes)| {
            self.submit(card, Frame::new(bytes, self.stage.head, len, self.frame_size()))
        })
    }

    /// Gives the transfer queue as many of `unsent` as it takes, and moves their plans to `sent`.
    fn send(&mut self) -> Result<()> {
        crate::clock::check_stop()?;
        let (first, unsent_before) = (self.plans[0], self.unsent.len());
        let outcome =
            if self.stage.limits.polls_markers { self.send_marked() } else { self.send_one(first) };
        for plan in self.plans.drain(..unsent_before - self.unsent.len()) {
            if outcome.is_ok() {
                // The transfer queue holds a piece back until the fence has reached its `after`, so
                // the host need not read the fence. But see `is_oldest_in_doubt`.
                self.stage.finished = self.stage.finished.max(plan.after);
                self.commanded -= 1;
            }
            self.sent.push(plan);
        }
        outcome.map_err(|error| error.context(format_args!("copying to {:#x}", first.card)))
    }

    /// For an engine that cannot poll: sends one piece, and then has the card copy it.
    fn send_one(&mut self, plan: Plan) -> Result<()> {
        self.stage.wait_for(self.engine, plan.after)?;
        self.stage.transfers.send(&mut self.unsent, 1, None)?;
        self.command(1)
    }

    /// For an engine that polls: gives the card commands if it needs more, and then sends pieces.
    fn send_marked(&mut self) -> Result<()> {
        if self.commanded == 0 {
            self.look_ahead();
            self.command(self.plans.len())?;
            // A transfer may have failed meanwhile. Find that out now, or the card would wait for
            // that piece, and the host for the fence, until the timeout.
            self.sent.collect(self.stage, 0)?;
        }
        let (mut fence, unsent_before) = (self.stage.fence(), self.unsent.len());
        if self.overlaps {
            fence = fence.map(|fence| Fence { timeout: PATIENCE, overlap: true, ..fence });
        }
        self.stage.transfers.send(&mut self.unsent, self.commanded, fence)?;
        // With overlap, a fence that stalls is no error: the transfer queue just takes no piece.
        if self.unsent.len() == unsent_before {
            self.mend_stall()?;
            self.stage.wait_for(self.engine, self.plans[0].after)?;
        }
        Ok(())
    }

    /// Waits until the card has finished `count` copies, all of whose pieces have been sent.
    fn wait_for(&mut self, count: u64) -> Result<()> {
        if count > self.stage.finished {
            self.sent.collect_up_to(self.stage, count)?;
        }
        if self.overlaps && !self.stage.fence_reaches(count, PATIENCE)? {
            self.mend_stall()?;
        }
        self.stage.wait_for(self.engine, count)
    }

    /// Sends the pieces that the card has not copied again. If that sets it going, the bridge had
    /// lost the start of one, and overlap is switched off.
    fn mend_stall(&mut self) -> Result<()> {
        if self.sent.resend(self.stage)? {
            tracing::warn!(
                "the bridge lost the start of an overlapped upload; the piece was sent again, \
                 and uploads now take the slower, safe way"
            );
            self.stage.counters.lost_starts += 1;
            self.stage.transfers.distrust_overlap();
            // Every piece that has been sent is whole now, so no later stall needs mending.
            self.overlaps = false;
        }
        Ok(())
    }

    /// Plans the pieces that are certain to come, so that one command to the card covers them too.
    /// Each command interrupts the flow of data.
    fn look_ahead(&mut self) {
        let newest = self.plans[self.unsent.len() - 1];
        let end = newest.card + (newest.len + self.coming) as u64;
        while self.plans.len() < self.stage.limits.depth {
            let last = self.plans[self.plans.len() - 1];
            let card = last.card + last.len as u64;
            let len = end.saturating_sub(card).min(self.frame_size() as u64) as usize;
            if len == 0 {
                break;
            }
            self.plans.push_back(self.planner.place(self.stage, card, len));
        }
    }

    /// Gives the card the commands for the first `count` of `plans`, or as many as its engine has
    /// room for, and decides whether those pieces overlap.
    fn command(&mut self, count: usize) -> Result<()> {
        // A single piece has nothing to overlap with, so the card need not check its head marker.
        let is_lone = count == 1 && self.stage.finished == self.stage.issued;
        let overlaps =
            self.stage.head > 0 && !is_lone && self.stage.transfers.abilities().overlaps_uploads;
        // The engine has room for three other commands beside each copy, and the head marker may
        // make that four. So with overlap it is given only four fifths of its depth.
        let depth = self.stage.limits.depth;
        let depth = if overlaps { depth - depth.div_ceil(5) } else { depth } as u64;
        // Wait until the engine has room for one more copy. If overlap ends here, wait for all
        // earlier pieces, since a lost start is mended only while `self.overlaps` is set.
        let allowed_uncopied = if self.overlaps && !overlaps { 0 } else { depth - 1 };
        self.wait_for(self.stage.issued.saturating_sub(allowed_uncopied))?;
        // That wait may have found a lost start, which switches overlap off.
        self.overlaps = overlaps && self.stage.transfers.abilities().overlaps_uploads;
        self.commanded = count.min((depth - (self.stage.issued - self.stage.finished)) as usize);
        self.plans
            .range(..self.commanded)
            .try_for_each(|plan| plan.push_commands(self.stage, self.overlaps))?;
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
