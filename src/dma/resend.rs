//! Keeping an overlapped upload's frames until the card has them, and sending them again.
//!
//! An arming of the busy SRAM engine may lose a piece's first sectors, and with them its head
//! marker. The card then waits for that marker, so the fence stalls and nothing wrong is copied.
//!
//! A piece is sent again with a wrong head marker, and then its first packet with the right one, so
//! that the card cannot start before all the data is there.

use std::collections::VecDeque;
use std::time::Duration;

use super::stage::Stage;
use super::upload_plan::{MARKER, PACKET, Piece};
use crate::Result;
use crate::device::Parcel;
use crate::usb::Buffer;

/// How long the fence may stall before a lost start is suspected. A copy takes under a millisecond.
pub(super) const PATIENCE: Duration = Duration::from_millis(100);
/// A card that goes on this soon after the second sending was waiting for it, and not just busy.
const PROMPTLY: Duration = Duration::from_millis(10);

/// The pieces that have gone to the lane and whose frames are not free yet, oldest first.
#[derive(Default)]
pub(super) struct Sent {
    pieces: VecDeque<Piece>,
    /// The frames of the oldest ones. The lane has the others.
    frames: VecDeque<Buffer>,
}

impl Sent {
    pub fn len(&self) -> usize {
        self.pieces.len()
    }

    pub fn push(&mut self, piece: Piece) {
        self.pieces.push_back(piece);
    }

    /// The number of the oldest piece, if the lane has given its frame back.
    pub fn oldest_returned(&self) -> Option<u64> {
        self.frames.front().map(|_| self.pieces[0].number)
    }

    /// Takes back the frames that the lane is done with, waiting for up to `wanted` of them.
    pub fn collect(&mut self, stage: &mut Stage, mut wanted: usize) -> Result<()> {
        while let Some(bytes) = stage.lane.collect(wanted > 0)? {
            self.frames.push_back(bytes);
            wanted = wanted.saturating_sub(1);
        }
        Ok(())
    }

    /// The oldest frame, if it is back and its piece is among the first `count`.
    pub fn release(&mut self, count: u64) -> Option<Buffer> {
        self.oldest_returned().filter(|&number| number <= count)?;
        self.pieces.pop_front();
        self.frames.pop_front()
    }

    /// After a stall, sends every undrained piece again under the safe rule, which harms none that
    /// was whole. Returns whether that set the card going.
    pub fn resend(&mut self, stage: &mut Stage) -> Result<bool> {
        self.collect(stage, usize::MAX)?;
        let newest = self.pieces.back().map_or(0, |piece| piece.number);
        stage.fence_reaches(newest, Duration::ZERO)?;
        let drained = stage.finished;
        let undrained = self.pieces.iter().zip(&self.frames).filter(|(it, _)| it.number > drained);
        let resent_before = stage.counters.resent;
        for (piece, bytes) in undrained {
            // The tail marker is there already, so the head marker has to come after all the data.
            let mut headless = bytes.to_vec();
            headless[..MARKER].iter_mut().for_each(|byte| *byte = !*byte);
            send_safely(stage, piece.offset, headless.into())?;
            send_safely(stage, piece.offset, bytes[..PACKET].into())?;
            stage.counters.resent += 1;
        }
        Ok(stage.counters.resent > resent_before && stage.fence_reaches(drained + 1, PROMPTLY)?)
    }
}

fn send_safely(stage: &mut Stage, offset: usize, bytes: Buffer) -> Result<()> {
    stage.lane.send(&mut [Parcel { offset, bytes, after: 0, number: 0 }].into(), 1, None)?;
    stage.lane.collect(true).map(drop)
}
