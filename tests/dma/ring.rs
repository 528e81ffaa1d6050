use std::ops::Range;

use proptest::prelude::*;
use usbpci::dma::{Grant, Ring};

use crate::streams::config;

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn grants_never_overlap_and_all_space_comes_back(
        capacity in 1..5000usize,
        align in 1..600usize,
        steps in proptest::collection::vec((0..2500usize, any::<Option<usize>>()), 1..200),
    ) {
        let mut ring = Ring::new(capacity, align);
        let mut held: Vec<(Grant, Range<usize>)> = Vec::new();
        for (len, release) in steps {
            let must_fit = ring.is_empty() && len.max(1) <= ring.capacity();
            let Some(grant) = ring.take(len) else {
                prop_assert!(!must_fit);
                held.pop().into_iter().for_each(|(grant, _)| ring.release(grant));
                continue;
            };
            let new = grant.offset()..grant.offset() + len.max(1);
            prop_assert!(new.start % align == 0 && new.end <= capacity);
            prop_assert!(held.iter().all(|(_, old)| old.end <= new.start || new.end <= old.start));
            held.push((grant, new));
            if let Some(index) = release {
                ring.release(held.swap_remove(index % held.len()).0);
            }
        }
        held.into_iter().for_each(|(grant, _)| ring.release(grant));
        prop_assert!(ring.is_empty());
        prop_assert_eq!(ring.take(ring.capacity()).is_some(), align <= capacity);
    }
}

#[test]
fn an_early_release_waits_its_turn_and_a_wrap_skips_the_tail() {
    let mut ring = Ring::new(100, 10);
    let [first, second, third] = [30, 25, 30].map(|len| ring.take(len).unwrap());
    assert_eq!([first.offset(), second.offset(), third.offset()], [0, 30, 60]);
    ring.release(second);
    assert!(ring.take(20).is_none());
    ring.release(first);
    assert_eq!(ring.take(60).unwrap().offset(), 0);
    assert!(ring.take(1).is_none(), "the skipped tail lies behind the oldest grant");
    assert!(ring.take(usize::MAX).is_none());
    let counters = ring.counters();
    assert_eq!(
        [counters.bytes, counters.grants, counters.times_full, counters.skipped],
        [150, 4, 2, 10]
    );
}
