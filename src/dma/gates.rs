//! The words at which the card waits for the host during a download that goes in turns.
//!
//! A piece is fetched in up to three parts. The card refills each as soon as the host has it,
//! while the later ones are on the wire. Only the last is copied after the arming, and the card
//! then writes the completion. So it never overwrites a byte that has yet to be received.

use std::ops::Range;

use super::Command;
use crate::device::Gate;

/// Offsets in the signals: of the gates that come before the arming, and of the one after it.
const EARLY: [u64; 2] = [4, 12];
const LAST: u64 = 8;
/// What the signals take with one early gate, and with both. They start with the drain fence.
pub(super) const SIGNALS: std::ops::RangeInclusive<usize> = 12..=16;
/// Where the first two parts end, in hundredths. With a card that copies 2.4 times as fast as the
/// wire, and 100 µs from a part's end to its gate, the card waits for none of the gates.
const CUTS: [usize; 2] = [52, 75];
/// Cuts lie on pages, and so on packets.
pub(super) const PAGE: usize = 4096;
/// A smaller piece is over before its first gate could be opened.
const SMALLEST_CUT_PIECE: usize = 128 << 10;

/// What the host has to open for one piece.
#[derive(Clone, Copy, Default)]
pub(super) struct Openings {
    /// Each once that part of the piece before has been received.
    pub early: [Option<Gate>; 2],
    /// Once the read has been prepared. Without it, that was done before the card started.
    pub last: Option<Gate>,
}

pub(super) struct Gates {
    signals: u64,
    cuts: [usize; 2],
    /// The values that they were last given. Each counts alone, so that none meets its old value.
    early: [u8; 2],
    last: u8,
}

impl Gates {
    /// `cut_piece` is the size of a full piece, if pieces may be fetched in parts.
    pub fn new(signals: u64, cut_piece: Option<usize>) -> Self {
        let cuts = match cut_piece.filter(|&size| size >= SMALLEST_CUT_PIECE) {
            Some(size) => CUTS.map(|share| size * share / 100 / PAGE * PAGE),
            None => [usize::MAX; 2],
        };
        Self { signals, cuts, early: [0; 2], last: 0 }
    }

    /// Notes that the signals have been zeroed.
    pub fn reset(&mut self) {
        (self.early, self.last) = ([0; 2], 0);
    }

    /// The parts of a piece of `len` bytes. The later ones may be empty.
    pub fn parts(&self, len: usize) -> [Range<usize>; 3] {
        let [first, second] = self.cuts.map(|cut| cut.min(len));
        [0..first, first..second, second..len]
    }

    pub fn next_early(&mut self, index: usize) -> (Gate, Command) {
        next(self.signals + EARLY[index], &mut self.early[index])
    }

    pub fn next_last(&mut self) -> (Gate, Command) {
        next(self.signals + LAST, &mut self.last)
    }
}

fn next(address: u64, count: &mut u8) -> (Gate, Command) {
    *count = count.wrapping_add(1);
    (Gate { address, value: *count }, Command::Await { bus: address, value: (*count).into() })
}
