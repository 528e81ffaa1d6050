//! A ring allocator for data that is passing through.
//!
//! It deals only in offsets. A card needs each run of data in one place, so a grant never wraps:
//! if it does not fit before the ring's end, the rest of that lap is skipped.
//!
//! ```text
//!  | newest grant |    free    | oldest grant | grant | skipped |
//! ```

use std::collections::VecDeque;

/// How the ring of staging memory has been used. A grant is the place of one piece in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RingCounters {
    /// Bytes granted, with the padding for alignment.
    pub bytes: u64,
    /// Grants made.
    pub grants: u64,
    /// Requests that found the ring full.
    pub times_full: u64,
    /// Bytes passed over at the ring's end, because a grant did not fit there.
    pub skipped: u64,
}

/// A place in a ring of DMA memory. It stays taken until it is given back, as to
/// [`Outbox::release`](super::Outbox::release).
#[derive(Debug)]
#[must_use = "a grant holds its place until it is released"]
pub struct Grant {
    position: u64,
    offset: usize,
}

impl Grant {
    /// Where it starts in the ring.
    pub fn offset(&self) -> usize {
        self.offset
    }
}

struct Held {
    /// The start, counted in bytes over all laps.
    position: u64,
    released: bool,
}

/// Hands out contiguous ranges of offsets in order, and takes them back in order.
#[doc(hidden)]
pub struct Ring {
    capacity: u64,
    align: usize,
    /// Where the newest grant ends, counted in bytes over all laps.
    head: u64,
    held: VecDeque<Held>,
    counters: RingCounters,
}

impl Ring {
    /// A ring of `capacity` bytes whose grants start at multiples of `align`.
    pub fn new(capacity: usize, align: usize) -> Self {
        let align = align.max(1);
        let capacity = (capacity - capacity % align) as u64;
        Self { capacity, align, head: 0, held: VecDeque::new(), counters: RingCounters::default() }
    }

    /// The size of the largest grant.
    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// Whether every grant has been released.
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// The counts so far.
    pub fn counters(&self) -> RingCounters {
        self.counters
    }

    /// Grants `len` bytes, or gives `None` if the oldest grant must be released first.
    /// An empty ring grants anything up to its capacity.
    pub fn take(&mut self, len: usize) -> Option<Grant> {
        let len = len.max(1).checked_next_multiple_of(self.align)? as u64;
        if len > self.capacity {
            return None;
        }
        let to_end = self.capacity - self.head % self.capacity;
        // An empty ring starts again at offset 0, so that as much as possible fits.
        let wraps = len > to_end || self.is_empty() && to_end < self.capacity;
        let position = self.head + if wraps { to_end } else { 0 };
        if let Some(oldest) = self.held.front() {
            if position + len - oldest.position > self.capacity {
                self.counters.times_full += 1;
                return None;
            }
            self.counters.skipped += position - self.head;
        }
        self.head = position + len;
        self.held.push_back(Held { position, released: false });
        self.counters.grants += 1;
        self.counters.bytes += len;
        Some(Grant { position, offset: (position % self.capacity) as usize })
    }

    /// Takes `grant` back. Its place is free once all older grants are back too.
    pub fn release(&mut self, grant: Grant) {
        if let Ok(index) = self.held.binary_search_by_key(&grant.position, |held| held.position) {
            self.held[index].released = true;
        }
        while self.held.front().is_some_and(|held| held.released) {
            self.held.pop_front();
        }
    }

    /// Forgets every grant.
    pub(super) fn clear(&mut self) {
        self.held.clear();
    }
}
