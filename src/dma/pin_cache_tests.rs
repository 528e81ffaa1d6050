//! The pin cache against a model of a kernel with a lock limit.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::pin_cache::PinCache;
use crate::{Error, ErrorKind, Layer, Result};

/// Counts in pages, and refuses to lock one twice, as `mlock` cannot count.
struct Kernel {
    locked: RefCell<BTreeSet<(u64, usize)>>,
    calls: RefCell<Vec<Range<usize>>>,
    limit: usize,
}

struct Pin<'a>(&'a Kernel, u64, Range<usize>);

impl Kernel {
    fn new(limit: usize) -> Self {
        Self { locked: RefCell::default(), calls: RefCell::default(), limit }
    }

    fn pin(&self, space: u64, range: Range<usize>) -> Result<Pin<'_>> {
        self.calls.borrow_mut().push(range.clone());
        let mut locked = self.locked.borrow_mut();
        if locked.len() + range.len() > self.limit {
            return Err(Error::new(Layer::Dma, ErrorKind::OutOfMemory, "over the limit"));
        }
        assert!(range.clone().all(|page| locked.insert((space, page))));
        Ok(Pin(self, space, range))
    }

    fn holds(&self, space: u64, page: usize) -> bool {
        self.locked.borrow().contains(&(space, page))
    }

    fn touch<'a>(&'a self, cache: &mut PinCache<Pin<'a>>, range: Range<usize>) {
        cache.acquire(0, range.clone(), |gap| self.pin(0, gap)).unwrap();
        cache.release(0, range);
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        self.0
            .locked
            .borrow_mut()
            .retain(|(space, page)| *space != self.1 || !self.2.contains(page));
    }
}

#[test]
fn only_the_gaps_of_a_partial_overlap_are_pinned() {
    let kernel = Kernel::new(100);
    let mut cache = PinCache::new();
    for range in [2..4, 6..9, 0..7, 1..9, 3..12] {
        kernel.touch(&mut cache, range);
    }
    assert_eq!(*kernel.calls.borrow(), [2..4, 6..9, 0..2, 4..6, 9..12]);
}

#[test]
fn the_least_recently_used_entry_goes_first() {
    let kernel = Kernel::new(3);
    let mut cache = PinCache::new();
    for page in [0, 1, 2, 0, 3] {
        kernel.touch(&mut cache, page..page + 1);
    }
    assert_eq!([0, 1, 2, 3].map(|page| kernel.holds(0, page)), [true, false, true, true]);
}

#[test]
fn other_failures_evict_nothing() {
    let kernel = Kernel::new(3);
    let mut cache = PinCache::new();
    kernel.touch(&mut cache, 0..1);
    assert!(cache.acquire(0, 1..2, |_| Err(Error::invalid(Layer::Dma, "no"))).is_err());
    assert!(kernel.holds(0, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn used_pages_stay_pinned_and_nothing_leaks(
        limit in 1..60usize,
        steps in prop::collection::vec((0..5u8, 0..2u64, 0..40usize, 0..12usize), 0..60),
    ) {
        let kernel = Kernel::new(limit);
        let mut cache = PinCache::new();
        let mut held: Vec<(u64, Range<usize>)> = Vec::new();
        for (action, space, start, len) in steps {
            let range = start..start + len;
            match action {
                0 | 1 => match cache.acquire(space, range.clone(), |gap| kernel.pin(space, gap)) {
                    Ok(()) => held.push((space, range)),
                    Err(_) => prop_assert!(kernel.locked.borrow().len() + len > limit),
                },
                2 | 3 if !held.is_empty() => {
                    let (space, range) = held.swap_remove(start % held.len());
                    cache.release(space, range);
                }
                _ if held.iter().all(|(used, _)| *used != space) => {
                    cache.invalidate(space, range.clone());
                    prop_assert!(range.into_iter().all(|page| !kernel.holds(space, page)));
                }
                _ => {}
            }
            for (space, range) in &held {
                let pages = cache.pins(*space, range.clone()).flat_map(|pin| pin.2.clone());
                prop_assert!(pages.filter(|page| range.contains(page)).eq(range.clone()));
                prop_assert!(range.clone().all(|page| kernel.holds(*space, page)));
            }
        }
        for (space, range) in held {
            cache.release(space, range);
        }
        // This fits only if every entry has become idle.
        prop_assert!(cache.acquire(2, 0..limit, |gap| kernel.pin(2, gap)).is_ok());
    }
}
