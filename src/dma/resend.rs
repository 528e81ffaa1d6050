//! Keeping an upload's frames until the card has copied them, and mending a piece that has lost its
//! start.
//!
//! Each piece of an overlapped upload has a *head marker* and a *tail marker*, and the card waits
//! for both before it copies the piece. Overlap arms the bridge's SRAM engine while that is still
//! busy, which may lose a piece's first sectors, and with them its head marker. The card then
//! copies nothing wrong, but its count of copies (the *fence*) stalls.
//!
//! The piece cannot simply be sent again: its tail marker is there already, so the card would start
//! as soon as the head marker arrived, ahead of the lost data. It goes in two transfers instead:
//!
//! ```text
//!  1.  | wrong marker | data ............................ | tail marker |
//!  2.  | head marker  | data |                              one packet
//! ```

use std::collections::VecDeque;
use std::time::Duration;

use super::stage::Stage;
use super::upload_plan::{PACKET, Plan};
use crate::Result;
use crate::device::{MARKER, OutTransfer};
use crate::usb::Buffer;

/// How long the fence may stall before a lost start is suspected. A copy takes under a millisecond.
pub(super) const PATIENCE: Duration = Duration::from_millis(100);
/// A card that goes on within this time after a resending was waiting for it. A later one was only
/// busy with other work.
const PROMPTLY: Duration = Duration::from_millis(10);

/// The pieces that have gone to the transfer queue and are not yet known to be copied.
#[derive(Default)]
pub(super) struct Sent {
    /// Oldest first.
    plans: VecDeque<Plan>,
    /// The frames of the first `plans`. The transfer queue has not yet given the others back.
    frames: VecDeque<Buffer>,
}

impl Sent {
    pub fn len(&self) -> usize {
        self.plans.len()
    }

    pub fn push(&mut self, plan: Plan) {
        self.plans.push_back(plan);
    }

    /// The number of the newest piece, or zero.
    pub fn newest(&self) -> u64 {
        self.plans.back().map_or(0, |plan| plan.number)
    }

    /// The number of the oldest piece, if the transfer queue has given its frame back.
    pub fn oldest_returned(&self) -> Option<u64> {
        self.frames.front().map(|_| self.plans[0].number)
    }

    /// Whether a transfer that waits for the card to copy the oldest piece has been sent, and none
    /// such has ended yet.
    pub fn is_oldest_awaited(&self) -> bool {
        let waiter = self.plans.iter().position(|plan| plan.after >= self.plans[0].number);
        waiter.is_some_and(|index| index >= self.frames.len())
    }

    /// Takes back the frames that the transfer queue is done with, waiting for up to `wanted` of
    /// them.
    pub fn collect(&mut self, stage: &mut Stage, mut wanted: usize) -> Result<()> {
        while let Some(bytes) = stage.transfers.collect(wanted > 0)? {
            self.frames.push_back(bytes);
            wanted = wanted.saturating_sub(1);
        }
        Ok(())
    }

    /// Takes back the frames of all pieces up to `number`, so that a failure among them shows.
    pub fn collect_up_to(&mut self, stage: &mut Stage, number: u64) -> Result<()> {
        let flying = self.plans.iter().skip(self.frames.len());
        self.collect(stage, flying.take_while(|plan| plan.number <= number).count())
    }

    /// Takes the `buffers` of a cancelled transfer queue. Returns whether every piece has its frame
    /// again.
    pub fn restore(&mut self, buffers: Vec<Buffer>) -> bool {
        // Any further buffers are the copies that `resend` has made.
        self.frames.extend(buffers.into_iter().take(self.plans.len() - self.frames.len()));
        self.frames.iter().map(|it| it.len()).eq(self.plans.iter().map(|it| it.padded_len))
    }

    /// Removes the oldest piece with its frame, if the frame is back and the piece's number is at
    /// most `count`.
    pub fn release(&mut self, count: u64) -> Option<(Plan, Buffer)> {
        self.oldest_returned().filter(|&number| number <= count)?;
        self.plans.pop_front().zip(self.frames.pop_front())
    }

    /// After a stall, sends every piece that the card has not copied again, this time without
    /// overlap. That does no harm to a piece that was whole. Returns whether it set the card going.
    pub fn resend(&mut self, stage: &mut Stage) -> Result<bool> {
        self.collect(stage, usize::MAX)?;
        stage.fence_reaches(self.newest(), Duration::ZERO)?;
        let copied = stage.finished;
        let uncopied = self.plans.iter().zip(&self.frames).filter(|(it, _)| it.number > copied);
        let resent_before = stage.counters.resent;
        for (plan, bytes) in uncopied {
            // The tail marker is there already, so the head marker has to come after all the data.
            let mut headless = bytes.to_vec();
            headless[..MARKER].iter_mut().for_each(|byte| *byte = !*byte);
            send_safely(stage, plan.offset, headless.into())?;
            send_safely(stage, plan.offset, bytes[..PACKET].into())?;
            stage.counters.resent += 1;
        }
        Ok(stage.counters.resent > resent_before && stage.fence_reaches(copied + 1, PROMPTLY)?)
    }
}

/// Writes `bytes` to the staging memory without overlap, and waits until they have arrived.
fn send_safely(stage: &mut Stage, offset: usize, bytes: Buffer) -> Result<()> {
    stage.transfers.send(
        &mut [OutTransfer { offset, bytes, after: 0, number: 0 }].into(),
        1,
        None,
    )?;
    stage.transfers.collect(true).map(drop)
}
