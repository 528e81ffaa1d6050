//! How pages of this process get bus addresses, and the cache that lets them keep those.
//!
//! Between transfers, safe code borrows the pages of a `HostMemory`, and a card that is late must
//! not change them then. So behind an IOMMU the cache holds only mappings for reading, and one for
//! writing ends with its piece.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustix::param::page_size;

use super::physical::{Locked, Pagemap};
use super::sysfs::Host;
use super::vfio::{Group, Mapping};
use super::vfio_ioctl::Rights;
use crate::device::volatile::barrier;
use crate::device::{Direction, HostMemory, Piece, PinHolder, Segment};
use crate::dma::pin_cache::PinCache;
use crate::sync::lock;
use crate::{ErrorKind, Result};

/// One for the process, like the limit on locked memory that it works within.
static CACHE: Mutex<PinCache<Pin>> = Mutex::new(PinCache::new());

enum Translation {
    Physical(Pagemap),
    Iommu(Arc<Group>),
}

/// The bus addresses of one or more cards.
pub(super) struct BusSpace {
    /// Its key in the cache, which is never used again.
    id: u64,
    translation: Translation,
}

impl BusSpace {
    /// The space that all untranslated cards share, so that none unlocks another's pages.
    pub(super) fn physical(host: &Host) -> Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<BusSpace>>> = Mutex::new(None);
        match &mut *lock(&SHARED) {
            Some(space) => Ok(space.clone()),
            none => Ok(none.insert(Self::new(Translation::Physical(Pagemap::open(host)?))).clone()),
        }
    }

    pub(super) fn iommu(group: Arc<Group>) -> Arc<Self> {
        Self::new(Translation::Iommu(group))
    }

    fn new(translation: Translation) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), translation })
    }

    /// The group whose IOMMU translates this space.
    pub(super) fn group(&self) -> Option<&Arc<Group>> {
        match &self.translation {
            Translation::Physical(_) => None,
            Translation::Iommu(group) => Some(group),
        }
    }

    /// Pins whole pages outside the cache, at the expense of idle entries if need be.
    /// Only an IOMMU can heed `align`.
    pub(super) fn pin(&self, pages: Range<usize>, align: usize) -> Result<Pin> {
        lock(&CACHE)
            .with_room(pages.len(), || self.try_pin(pages.clone(), align, Rights::ReadAndWrite))
    }

    /// Only an IOMMU can heed `rights`.
    fn try_pin(&self, pages: Range<usize>, align: usize, rights: Rights) -> Result<Pin> {
        match &self.translation {
            Translation::Iommu(group) => {
                let mapping = group.map(pages.clone(), align, rights)?;
                let runs = vec![Run { addresses: pages, bus_address: mapping.iovas.start }];
                Ok(Pin { runs, _mapping: Some(mapping), _lock: None })
            }
            Translation::Physical(pagemap) => {
                let locked = Locked::new(pages.clone())?;
                let runs = runs(pages.start, &pagemap.addresses(&locked)?);
                Ok(Pin { runs, _mapping: None, _lock: Some(locked) })
            }
        }
    }

    /// Lends `range` of `memory` to the card in place, in pieces if it cannot all be locked.
    pub(super) fn transfer(
        self: &Arc<Self>,
        memory: &mut HostMemory,
        range: Range<usize>,
        direction: Direction,
        run: &mut dyn FnMut(&Piece<'_>) -> Result<()>,
    ) -> Result<()> {
        memory.add_holder(Arc::<Self>::downgrade(self));
        let (base, page) = (memory.as_mut_ptr().expose_provenance(), page_size());
        let (mut start, mut most) = (range.start, usize::MAX);
        while start < range.end {
            let first_page = start / page * page;
            let end = range.end.min(first_page.saturating_add(most));
            let pages = base + first_page..base + end.next_multiple_of(page);
            let bytes = base + start..base + end;
            let lease = match (direction, self.group()) {
                (Direction::FromCard, Some(_)) => self.lease_for_writing(pages.clone(), bytes),
                _ => self.lease_from_cache(memory, pages.clone(), bytes),
            };
            match lease {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && pages.len() > page => {
                    most = pages.len().next_power_of_two() / 2;
                }
                lease => {
                    let lease = lease?;
                    barrier();
                    run(&Piece::new(start..end, &lease.segments))?;
                    barrier();
                    start = end;
                }
            }
        }
        Ok(())
    }

    fn lease_for_writing(&self, pages: Range<usize>, bytes: Range<usize>) -> Result<Lease> {
        let (pin, mut segments) = (self.pin(pages, 1)?, Vec::new());
        pin.add_segments(bytes, &mut segments);
        Ok(Lease { space: self.id, cached: 0..0, _pin: Some(pin), segments })
    }

    fn lease_from_cache(
        &self,
        memory: &mut HostMemory,
        pages: Range<usize>,
        bytes: Range<usize>,
    ) -> Result<Lease> {
        let (mut cache, base) = (lock(&CACHE), memory.as_ptr().addr());
        cache.acquire(self.id, pages.clone(), |gap| {
            // A page that was never written is the kernel's shared page of zeros. Before Linux 6.2,
            // a mapping for reading stays on that one when the process writes to its own.
            for at in gap.clone().step_by(page_size()) {
                memory[at - base] = std::hint::black_box(memory[at - base]);
            }
            self.try_pin(gap, 1, Rights::Read)
        })?;
        let mut segments = Vec::new();
        for pin in cache.pins(self.id, pages.clone()) {
            pin.add_segments(bytes.clone(), &mut segments);
        }
        Ok(Lease { space: self.id, cached: pages, _pin: None, segments })
    }
}

impl PinHolder for BusSpace {
    fn invalidate(&self, addresses: Range<usize>) {
        lock(&CACHE).invalidate(self.id, addresses);
    }
}

impl Drop for BusSpace {
    fn drop(&mut self) {
        self.invalidate(0..usize::MAX);
    }
}

/// Keeps a piece within the card's reach, by cache entries or by a pin of its own.
struct Lease {
    space: u64,
    cached: Range<usize>,
    _pin: Option<Pin>,
    segments: Vec<Segment>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&CACHE).release(self.space, self.cached.clone());
    }
}

/// Pages that are consecutive both in this process and on the bus.
struct Run {
    addresses: Range<usize>,
    bus_address: u64,
}

fn runs(mut start: usize, bus_addresses: &[u64]) -> Vec<Run> {
    let run = |pages: &[u64]| {
        let addresses = start..start + pages.len() * page_size();
        start = addresses.end;
        Run { addresses, bus_address: pages[0] }
    };
    bus_addresses.chunk_by(|a, b| a + page_size() as u64 == *b).map(run).collect()
}

/// Pages that keep their bus addresses until this is dropped.
pub(super) struct Pin {
    runs: Vec<Run>,
    _mapping: Option<Mapping>,
    _lock: Option<Locked>,
}

impl Pin {
    /// Appends where the card finds its share of `bytes`, merging with the last segment.
    pub(super) fn add_segments(&self, bytes: Range<usize>, segments: &mut Vec<Segment>) {
        let first = self.runs.partition_point(|run| run.addresses.end <= bytes.start);
        for run in self.runs[first..].iter().take_while(|run| run.addresses.start < bytes.end) {
            let start = bytes.start.max(run.addresses.start);
            let len = bytes.end.min(run.addresses.end) - start;
            let address = run.bus_address + (start - run.addresses.start) as u64;
            match segments.last_mut() {
                Some(last) if last.address + last.len as u64 == address => last.len += len,
                _ => segments.push(Segment { address, len }),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_are_merged_and_cut_to_the_bytes() {
        let page = page_size();
        let frames = [7, 8, 3, 9, 10].map(|frame| frame * page as u64);
        let pin = Pin { runs: runs(page, &frames), _mapping: None, _lock: None };
        let mut segments = Vec::new();
        pin.add_segments(page + 5..4 * page + 1, &mut segments);
        let expected = [(frames[0] + 5, 2 * page - 5), (frames[2], page), (frames[3], 1)];
        assert_eq!(segments, expected.map(|(address, len)| Segment { address, len }));
    }
}
