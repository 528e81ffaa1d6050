//! Which ranges of memory are mapped for DMA, who uses them, and which to give up first.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{ErrorKind, Result};

/// An address space and the first address of an entry in it.
type Key = (u64, usize);

struct Entry<P> {
    end: usize,
    users: usize,
    /// Its place in the idle queue, while it has no users.
    released: u64,
    pin: P,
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
        for (&(_, start), entry) in self.entries.range_mut(self.keys(space, &range)) {
            if start > covered {
                gaps.push(covered..start);
            }
            if entry.users == 0 {
                self.idle.remove(&entry.released);
            }
            entry.users += 1;
            covered = entry.end;
        }
        if covered < range.end {
            gaps.push(covered..range.end);
        }
        for gap in gaps {
            let pin = self
                .with_room(gap.len(), || pin(gap.clone()))
                .inspect_err(|_| self.release(space, range.clone()))?;
            let entry = Entry { end: gap.end, users: 1, released: 0, pin };
            self.entries.insert((space, gap.start), entry);
        }
        Ok(())
    }

    /// The pins that overlap `range`, in order.
    pub(crate) fn pins(&self, space: u64, range: Range<usize>) -> impl Iterator<Item = &P> {
        self.entries.range(self.keys(space, &range)).map(|(_, entry)| &entry.pin)
    }

    /// Ends one [`acquire`](Self::acquire) of `range`. Its entries stay pinned.
    pub(crate) fn release(&mut self, space: u64, range: Range<usize>) {
        for (&key, entry) in self.entries.range_mut(self.keys(space, &range)) {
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
        let keys: Vec<_> = self.entries.range(self.keys(space, &range)).map(|(k, _)| *k).collect();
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
            freed += self.entries.remove(&key).map_or(0, |entry| entry.end - key.1);
        }
        freed
    }

    /// The keys of the entries that overlap `range`.
    fn keys(&self, space: u64, range: &Range<usize>) -> Range<Key> {
        let first = match self.entries.range(..=(space, range.start)).next_back() {
            Some((&key, entry)) if key.0 == space && entry.end > range.start => key,
            _ => (space, range.start),
        };
        first..if range.is_empty() { first } else { (space, range.end) }
    }
}
