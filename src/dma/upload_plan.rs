//! Deciding where each frame of an upload goes, possibly long before the frame exists.
//!
//! Markers count up from a random 64-bit start. The card checks 32 bits where an older marker lay,
//! and all 64 elsewhere, since data could look like one. Under the safe rule one arming covers the
//! whole ring, and the card drains its first half while the second is on the wire. No frame waits
//! for one in its own arming, so a chip that shows an arming only as a whole is merely slower.

use std::collections::VecDeque;

use super::stage::Stage;
use super::{Command, Grant};
use crate::Result;
use crate::device::Direction;

/// The bytes at the end of a transfer that tell the card that it has arrived, and the same at the
/// start of one that may overlap another.
pub(super) const MARKER: usize = 8;
/// Pieces are whole USB 3 packets. After a cut transfer the one queued behind it runs on into the
/// bridge's engine, and nobody knows what that makes of a short packet before its end.
pub(super) const PACKET: usize = 1024;
/// Keeps the fence so close to its goal that its lowest byte is enough to go by.
const MOST_UNDRAINED: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Piece {
    /// The count of copies once this one is over.
    pub number: u64,
    pub card: u64,
    pub len: usize,
    pub offset: usize,
    /// With the padding and the markers.
    pub padded_len: usize,
    /// How many copies must be over before this one's place is free.
    pub after: u64,
    pub marker: u64,
    /// Whether the marker's place holds an older marker, and not data that could be anything.
    replaces_marker: bool,
}

impl Piece {
    /// Adds this piece to the next submission.
    pub fn push_commands(&self, stage: &mut Stage, checks_head: bool) -> Result<()> {
        if stage.limits.polls_markers {
            // No marker's low half recurs, but data could equal 32 bits by chance.
            let bus = stage.memory.bus_address_at(self.offset + self.padded_len - MARKER)?;
            stage.commands.push(Command::Await { bus: bus + 4, value: self.marker as u32 });
            if !self.replaces_marker {
                stage.commands.push(Command::Await { bus, value: (self.marker >> 32) as u32 });
            }
        }
        if checks_head {
            // Half of it will do: data that equals it does harm only if this start is lost too.
            let bus = stage.memory.bus_address_at(self.offset + 4)?;
            stage.commands.push(Command::Await { bus, value: self.marker as u32 });
        }
        stage.push_copy(Direction::ToCard, self.offset + stage.head, self.card, self.len)?;
        stage.push_fence();
        Ok(())
    }
}

/// Runs the ring ahead of time: where it is full, the piece is made to wait for the oldest one.
pub(super) struct Planner {
    grants: VecDeque<Grant>,
    /// The count of copies once the newest piece is over.
    count: u64,
    /// For each packet of the ring, whether it will end in a marker.
    ends_in_marker: Vec<bool>,
}

impl Planner {
    pub fn new(stage: &Stage) -> Self {
        let ends_in_marker = vec![false; stage.ring.capacity() / PACKET];
        Self { grants: VecDeque::new(), count: stage.issued, ends_in_marker }
    }

    /// `len` fits in a frame.
    pub fn place(&mut self, stage: &mut Stage, card: u64, len: usize) -> Piece {
        let marker_len = if stage.limits.polls_markers { MARKER } else { 0 };
        let padded_len = (stage.head + len + marker_len).next_multiple_of(PACKET);
        let grant = loop {
            let has_room = self.grants.len() < MOST_UNDRAINED;
            if let Some(grant) = has_room.then(|| stage.ring.take(padded_len)).flatten() {
                break grant;
            }
            stage.ring.release(self.grants.pop_front().expect("an empty ring takes any frame"));
        };
        let (offset, after) = (grant.offset(), self.count - self.grants.len() as u64);
        self.grants.push_back(grant);
        self.count += 1;
        let packets = &mut self.ends_in_marker[offset / PACKET..][..padded_len / PACKET];
        let replaces_marker = packets[packets.len() - 1];
        packets.fill(false);
        packets[packets.len() - 1] = true;
        let marker = stage.marker_base.wrapping_add(self.count);
        Piece { number: self.count, card, len, offset, padded_len, after, marker, replaces_marker }
    }
}
