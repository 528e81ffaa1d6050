//! Which ranges of host memory are *pinned*: locked in RAM and mapped for a card in this machine.
//!
//! Pinning is slow, so a range stays pinned after its last user has gone, and is then *idle*. The
//! system limits how much may be locked. When a new pin fails for that reason, the entries that
//! have been idle longest are unpinned, and the pin is tried again.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{ErrorKind, Result};

/// An address space and the last address of an entry in it, so that one search finds the first
/// entry that a range overlaps.
type Key = (u64, usize);

struct Entry<P> {
    start: usize,
    users: usize,
    /// Its place in the idle queue, while it has no users.
    released: u64,
    pin: P,
}

impl<P> Entry<P> {
    fn begins_before_end_of(&self, range: &Range<usize>) -> bool {
        !range.is_empty() && self.start < range.end
    }
}

/// Pins of disjoint ranges in any number of address spaces; dropping a `P` unpins its range.
///
/// The spaces share one idle queue because they share one limit on locked memory. An operation
/// costs the logarithm of the number of entries for each entry that it touches.
pub(crate) struct PinCache<P> {
    entries: BTreeMap<Key, Entry<P>>,
    /// Entries without users, least recently used first.
    idle: BTreeMap<u64, Key>,
    releases: u64,
}

impl<P> PinCache<P> {
    pub(crate) const fn new() -> Self {
        Self { entries: BTreeMap::new(), idle: BTreeMap::new(), releases: 0 }
    }

    /// Covers `range` with entries and adds a user to each, until [`release`](Self::release).
    /// Only the gaps between existing entries go to `pin`. A failure leaves no user behind.
    pub(crate) fn acquire(
        &mut self,
        space: u64,
        range: Range<usize>,
        mut pin: impl FnMut(Range<usize>) -> Result<P>,
    ) -> Result<()> {
        // Claim what is there first, so that making room for the gaps cannot evict it.
        let mut gaps = Vec::new();
        let mut covered = range.start;
        for (&(_, last), entry) in overlapping(&mut self.entries, space, &range) {
            if entry.start > covered {
                gaps.push(covered..entry.start);
            }
            if entry.users == 0 {
                self.idle.remove(&entry.released);
            }
            entry.users += 1;
            covered = last + 1;
        }
        if covered < range.end {
            gaps.push(covered..range.end);
        }
        for gap in gaps {
            let pin = self
                .with_room(gap.len(), || pin(gap.clone()))
                .inspect_err(|_| self.release(space, range.clone()))?;
            let entry = Entry { start: gap.start, users: 1, released: 0, pin };
            self.entries.insert((space, gap.end - 1), entry);
        }
        Ok(())
    }

    /// The pins that overlap `range`, in order.
    pub(crate) fn pins(&self, space: u64, range: Range<usize>) -> impl Iterator<Item = &P> {
        self.entries
            .range((space, range.start)..)
            .take_while(move |(key, entry)| key.0 == space && entry.begins_before_end_of(&range))
            .map(|(_, entry)| &entry.pin)
    }

    /// Ends one [`acquire`](Self::acquire) of `range`. Its entries stay pinned.
    pub(crate) fn release(&mut self, space: u64, range: Range<usize>) {
        for (&key, entry) in overlapping(&mut self.entries, space, &range) {
            entry.users -= 1;
            if entry.users == 0 {
                self.releases += 1;
                entry.released = self.releases;
                self.idle.insert(self.releases, key);
            }
        }
    }

    /// Unpins every entry that overlaps `range`. The caller owns the memory, so none is in use.
    pub(crate) fn invalidate(&mut self, space: u64, range: Range<usize>) {
        let keys: Vec<_> = overlapping(&mut self.entries, space, &range).map(|(k, _)| *k).collect();
        for entry in keys.iter().filter_map(|key| self.entries.remove(key)) {
            self.idle.remove(&entry.released);
        }
    }

    /// Runs `attempt`, which pins `len` bytes. While it runs out of memory and entries are idle,
    /// evicts at least that many bytes and tries again.
    pub(crate) fn with_room<T>(
        &mut self,
        len: usize,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            match attempt() {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && self.evict(len) > 0 => {}
                outcome => return outcome,
            }
        }
    }

    fn evict(&mut self, wanted: usize) -> usize {
        let mut freed = 0;
        while freed < wanted
            && let Some((_, key)) = self.idle.pop_first()
        {
            freed += self.entries.remove(&key).map_or(0, |entry| key.1 + 1 - entry.start);
        }
        freed
    }
}

fn overlapping<'a, P>(
    entries: &'a mut BTreeMap<Key, Entry<P>>,
    space: u64,
    range: &Range<usize>,
) -> impl Iterator<Item = (&'a Key, &'a mut Entry<P>)> {
    entries
        .range_mut((space, range.start)..)
        .take_while(move |(key, entry)| key.0 == space && entry.begins_before_end_of(range))
}
