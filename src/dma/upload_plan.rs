//! Deciding where each piece of an upload goes in the ring of staging memory.
//!
//! The card is given its commands ahead of the data, so each piece's place and marker must be known
//! early, possibly before its data exists. Places are handed out in order. When the ring is full,
//! a piece is planned into the place of the oldest, and may be sent only once the *fence*, the
//! card's count of its copies, shows that one to be copied:
//!
//! ```text
//!  piece          1        2        3        4        5
//!  place          first    second   first    second   first     half of the ring
//!  sent at fence  0        0        1        2        3         `Plan::after`
//! ```
//!
//! A *marker* is the value at the end of a piece that the card waits for before it copies. Markers
//! count up from a random 64-bit start, so that neither data nor an old marker passes for a new
//! one.
//!
//! Without overlap, the bridge is armed once for all adjacent pieces, and the card copies the first
//! half of the ring while the second is on its way. No piece has to wait for another of the same
//! arming. So a chip that shows the card nothing until a whole arming has arrived is only slower.

use std::collections::VecDeque;

use super::stage::Stage;
use super::{Command, Grant};
use crate::Result;
use crate::device::{Direction, MARKER};

/// Pieces are padded to whole USB 3 packets. If a transfer is cut short, the bridge takes the next
/// one as the rest of it, and nobody knows what it would make of a short packet there.
pub(super) const PACKET: usize = 1024;
/// The most pieces that the card may have yet to copy. The host reads only the lowest byte of the
/// card's count of copies, so that must stay well within 128 of the host's own.
const MOST_UNCOPIED: usize = 64;

/// Where one piece goes, and how the card will know that it is there.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// The card's count of finished copies once it has copied this piece.
    pub number: u64,
    /// Where the data goes in the card's memory.
    pub card: u64,
    pub len: usize,
    /// Where the piece starts in the staging memory.
    pub offset: usize,
    /// The length of the data together with the markers and the padding.
    pub padded_len: usize,
    /// The count of finished copies from which this piece's place in the ring is free.
    pub after: u64,
    pub marker: u64,
    /// Whether the marker's place holds an older marker, and not data that could be anything.
    replaces_marker: bool,
}

impl Plan {
    /// Adds the commands that wait for this piece, copy it and count it. With `checks_head`, the
    /// card also waits for the copy of the marker at the piece's start, which overlap may lose.
    pub fn push_commands(&self, stage: &mut Stage, checks_head: bool) -> Result<()> {
        if stage.limits.polls_markers {
            // Where an older marker lay, the low 32 bits tell the new one from it. Data could equal
            // those by chance, so elsewhere the card checks all 64.
            let bus = stage.memory.bus_address_at(self.offset + self.padded_len - MARKER)?;
            stage.commands.push(Command::Await { bus: bus + 4, value: self.marker as u32 });
            if !self.replaces_marker {
                stage.commands.push(Command::Await { bus, value: (self.marker >> 32) as u32 });
            }
        }
        if checks_head {
            // Checking 32 of the head marker's 64 bits is enough. A false match matters only if the
            // bridge has also lost this piece's first bytes.
            let bus = stage.memory.bus_address_at(self.offset + 4)?;
            stage.commands.push(Command::Await { bus, value: self.marker as u32 });
        }
        stage.push_copy(Direction::ToCard, self.offset + stage.head, self.card, self.len)?;
        stage.push_fence();
        Ok(())
    }
}

/// Hands out places in the ring ahead of time. If the ring will be full by then, the new piece
/// takes the place of the oldest, and must wait until the card has copied that.
pub(super) struct Planner {
    /// The places of the newest pieces, oldest first. The planner releases one as soon as it needs
    /// the room, which may be long before the card has copied that piece.
    grants: VecDeque<Grant>,
    /// The number of the newest piece.
    count: u64,
    /// For each packet of the ring, whether the last piece that was planned there ends in it.
    ends_in_marker: Vec<bool>,
}

impl Planner {
    pub fn new(stage: &Stage) -> Self {
        let ends_in_marker = vec![false; stage.ring.capacity() / PACKET];
        Self { grants: VecDeque::new(), count: stage.issued, ends_in_marker }
    }

    /// Plans a piece of `len` bytes for the address `card`. `len` must fit in a frame.
    pub fn place(&mut self, stage: &mut Stage, card: u64, len: usize) -> Plan {
        let marker_len = if stage.limits.polls_markers { MARKER } else { 0 };
        let padded_len = (stage.head + len + marker_len).next_multiple_of(PACKET);
        let grant = loop {
            let has_room = self.grants.len() < MOST_UNCOPIED;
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
        Plan { number: self.count, card, len, offset, padded_len, after, marker, replaces_marker }
    }
}
