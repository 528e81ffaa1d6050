//! The bus addresses that are free behind an IOMMU.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::sysfs::{Node, hex};

/// Drivers take address 0 for "none", and IOMMUs translate at least 39 bits.
const USABLE: Range<u64> = 1 << 20..1 << 39;

/// A best-fit allocator whose cost is logarithmic in the number of holes.
#[derive(Default)]
pub(super) struct Iovas {
    /// The end of each hole, by its start.
    ends: BTreeMap<u64, u64>,
    by_length: BTreeSet<(u64, u64)>,
}

impl Iovas {
    /// Leaves out what the group reserves, and where BARs are: a switch would deliver a request
    /// for such an address to the BAR without asking the IOMMU.
    pub(super) fn for_group_of(node: &Node) -> Self {
        let reserved = node.read("iommu_group/reserved_regions").unwrap_or_default();
        let range = |line: &str| {
            let mut fields = line.split_whitespace().map(hex);
            Some(fields.next()??..fields.next()??.saturating_add(1))
        };
        let mut taken: Vec<_> = reserved.lines().filter_map(range).collect();

        let resources = node.host.nodes().into_iter().flat_map(|node| node.resources()).flatten();
        let (low, high): (Vec<_>, Vec<_>) = resources
            .filter(|resource| resource.is_placed_memory() && resource.range.end > USABLE.start)
            .map(|resource| resource.range)
            .partition(|range| range.start < 1 << 32);
        let hull = |a: Range<u64>, b: Range<u64>| a.start.min(b.start)..a.end.max(b.end);
        // The chipset's own registers lie between the 32-bit BARs and 4 GiB.
        taken.extend(low.into_iter().reduce(hull).map(|bars| bars.start..1 << 32));
        taken.extend(high.into_iter().reduce(hull));
        Self::without(taken)
    }

    fn without(mut taken: Vec<Range<u64>>) -> Self {
        taken.sort_by_key(|range| range.start);
        let mut iovas = Self::default();
        let mut next = USABLE.start;
        for range in taken {
            iovas.insert(next..range.start.min(USABLE.end));
            next = next.max(range.end);
        }
        iovas.insert(next..USABLE.end);
        iovas
    }

    pub(super) fn allocate(&mut self, len: u64, align: u64) -> Option<u64> {
        let fitting = |least: u64| {
            let &(length, hole) = self.by_length.range((least, 0)..).next()?;
            let start = hole.checked_next_multiple_of(align)?;
            (start.checked_add(len)? <= hole + length).then_some((hole..hole + length, start))
        };
        let (hole, start) = fitting(len).or_else(|| fitting(len.checked_add(align - 1)?))?;
        self.remove(hole.clone());
        self.insert(hole.start..start);
        self.insert(start + len..hole.end);
        Some(start)
    }

    pub(super) fn free(&mut self, Range { mut start, mut end }: Range<u64>) {
        if let Some((&before, &its_end)) = self.ends.range(..start).next_back()
            && its_end == start
        {
            self.remove(before..start);
            start = before;
        }
        if let Some(&after) = self.ends.get(&end) {
            self.remove(end..after);
            end = after;
        }
        self.insert(start..end);
    }

    fn insert(&mut self, hole: Range<u64>) {
        if !hole.is_empty() {
            self.ends.insert(hole.start, hole.end);
            self.by_length.insert((hole.end - hole.start, hole.start));
        }
    }

    fn remove(&mut self, hole: Range<u64>) {
        self.ends.remove(&hole.start);
        self.by_length.remove(&(hole.end - hole.start, hole.start));
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::Fake;
    use super::*;

    #[test]
    fn reserved_regions_and_bars_are_left_out() {
        let fake = Fake::new();
        let node = fake.function("00:02.0", 0x030000);
        let reserved = "0x0 0xffffff direct-relaxable\n0xfee00000 0xfeefffff msi\n";
        fake.file(node.path.join("iommu_group/reserved_regions"), reserved);
        node.write("resource", "0xe0000000 0xe0000fff 0x200\n0xf0000000 0xf0000fff 0x200").unwrap();
        let holes: Vec<_> = Iovas::for_group_of(&node).ends.into_iter().collect();
        assert_eq!(holes, [(1 << 24, 0xe000_0000), (1 << 32, 1 << 39)]);
    }

    #[test]
    fn allocations_never_overlap_or_leak() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut iovas = Iovas::without(Vec::new());
        let mut held: Vec<Range<u64>> = Vec::new();
        for _ in 0..2000 {
            if random.u8(..3) == 0 && !held.is_empty() {
                iovas.free(held.swap_remove(random.usize(..held.len())));
                continue;
            }
            let (len, align) = (random.u64(1..40) << 12, 1 << random.u8(12..22));
            let start = iovas.allocate(len, align).unwrap();
            assert_eq!(start % align, 0);
            assert!(held.iter().all(|other| other.end <= start || start + len <= other.start));
            held.push(start..start + len);
        }
        held.into_iter().for_each(|range| iovas.free(range));
        assert_eq!(Vec::from_iter(iovas.ends.clone()), [(USABLE.start, USABLE.end)]);
        assert_eq!(iovas.allocate(u64::MAX, 4096), None);
        assert_eq!(iovas.allocate(4096, 1 << 63), None);
    }
}
