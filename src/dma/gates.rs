//! The gates at which the card waits for the host during a download through a bridge.
//!
//! A download is cut into *pieces*, which all pass through the same staging memory. So the card
//! must not write the next before the host has the last. It waits at a *gate*: a byte that it
//! polls, and that the host opens by writing the next value of a count.
//!
//! With one gate for a whole piece, USB would be idle while the card copies. So a piece is fetched
//! in up to three *parts*, and the card refills each as soon as the host has it:
//!
//! ```text
//!  USB    | part 1     | part 2 | part 3 |       | part 1 of the next piece ...
//!  host                ^ early  ^ early  ^ arm the bridge, and open the last gate
//!  card                | copy 1 | copy 2 | copy 3, write the completion
//! ```
//!
//! The card's write to the completion page has the bridge send the piece, and counts only if the
//! bridge is armed by then. So every piece after the first has the *last* gate, which opens after
//! the arming. The two *early* gates are only for speed.

use std::ops::Range;

use super::Command;
use crate::device::Gate;

/// The offsets of the two early gates and of the last one in the *signals*, a few bytes of polled
/// memory. The first four of those hold the fence.
const EARLY: [u64; 2] = [4, 12];
const LAST: u64 = 8;
/// The size of the signals with one early gate, and with both.
pub(super) const SIGNALS: std::ops::RangeInclusive<usize> = 12..=16;
/// Where the first two parts end, in hundredths of a piece. The card then hardly waits at a gate,
/// if it copies 2.4 times as fast as USB and a gate opens 100 µs after its part has arrived.
const CUTS: [usize; 2] = [52, 75];
/// Parts end on multiples of this, and so on whole USB packets.
pub(super) const PAGE: usize = 4096;
/// A smaller piece has arrived whole before its first gate could be opened.
const SMALLEST_CUT_PIECE: usize = 128 << 10;

/// The gates that the host must open for one piece.
#[derive(Clone, Copy, Default)]
pub(super) struct Openings {
    /// To be opened once the first part, and the second, of the piece before have arrived.
    pub early: [Option<Gate>; 2],
    /// To be opened once the bridge is armed. `None` if it was armed before the card was started.
    pub last: Option<Gate>,
}

/// Cuts pieces into parts, and counts the openings of each gate.
pub(super) struct Gates {
    /// The bus address of the signals.
    signals: u64,
    /// Where the first two parts of a piece end. `usize::MAX` if pieces come whole.
    cuts: [usize; 2],
    /// The values that the gates were last given. Each has its own count, so its next value always
    /// differs from the one that it holds.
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

/// The next opening of the gate at `address`: what the host writes, and the card's wait for it.
fn next(address: u64, count: &mut u8) -> (Gate, Command) {
    *count = count.wrapping_add(1);
    (Gate { address, value: *count }, Command::Await { bus: address, value: (*count).into() })
}
