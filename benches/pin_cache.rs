//! What the pin cache costs: lookups against the number of entries and, on each device that is
//! given as a selector, a hit against a fresh mapping.
//!
//! The second part runs in the guest, whose processor is emulated, so only its ratios count:
//!
//! ```sh
//! tools/guest/run --pci --module vfio-pci --module vfio_iommu_type1 sh -c \
//!     "target/debug/usbpci bind vfio:02:00.0 && $BENCH_BINARY pci:03:00.0 vfio:02:00.0"
//! ```

#[path = "../src/dma/pin_cache.rs"]
mod pin_cache;

use std::hint::black_box;
use std::time::Instant;

use pin_cache::PinCache;
use usbpci::device::{Direction, HostMemory};
use usbpci::text::Size;
use usbpci::{ErrorKind, PciDevice, Result};

const PAGE: usize = 4096;
/// Many short rounds, so that the median is one that nothing interrupted.
const ROUNDS: usize = 201;

/// The medians of the two times that `round` reports. Taking them in turn evens out the load.
fn medians(mut round: impl FnMut() -> Result<[f64; 2]>) -> Result<[f64; 2]> {
    let mut rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok([0, 1].map(|which| {
        rounds.sort_by(|a, b| a[which].total_cmp(&b[which]));
        rounds[ROUNDS / 2][which]
    }))
}

fn nanoseconds_each(count: u32, mut operation: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..count).try_for_each(|_| operation())?;
    Ok(start.elapsed().as_nanos() as f64 / f64::from(count))
}

/// Finds, claims and releases random entries: all of them, or always the same hundred, which
/// shows the cost of the search without that of the processor's cache misses.
fn lookups(entries: usize) -> Result<()> {
    let mut cache = PinCache::new();
    let mut touch = |entry: usize| {
        let range = entry * PAGE..(entry + 1) * PAGE;
        cache.acquire(0, range.clone(), |_| Ok(entry))?;
        black_box(cache.pins(0, range.clone()).next());
        cache.release(0, range);
        Ok(())
    };
    (0..entries).try_for_each(&mut touch)?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut among =
        |count: usize| nanoseconds_each(100, || touch(random.usize(..count) * (entries / count)));
    let [any, hot] = medians(|| Ok([among(entries)?, among(100).and(among(100))?]))?;
    println!("{entries:>6} entries: {any:4.0} ns a lookup, {hot:4.0} ns among the same hundred");
    cache.invalidate(0, 0..usize::MAX);
    Ok(())
}

/// The memory is resident beforehand, and unmapping is not counted against the fresh mapping.
fn hit_and_miss(device: &dyn PciDevice, len: usize) -> Result<()> {
    let transfer =
        |memory: &mut _| device.transfer(memory, 0..len, Direction::ToCard, &mut |_| Ok(()));
    let [fresh, hit] = medians(|| {
        let mut memory = HostMemory::new(len)?;
        memory.fill(1);
        let fresh = nanoseconds_each(1, || transfer(&mut memory))?;
        Ok([fresh, nanoseconds_each(10, || transfer(&mut memory))?])
    })?;
    let (location, size) = (&device.identity().location, Size(len as u64));
    let (fresh, hit) = (fresh / 1e3, hit / 1e3);
    println!(
        "{location} {size:>6}: fresh {fresh:6.1} µs, hit {hit:4.1} µs, ratio {:.0}",
        fresh / hit
    );
    Ok(())
}

fn main() -> Result<()> {
    [100, 1000, 10_000, 100_000].into_iter().try_for_each(lookups)?;
    for selector in std::env::args().skip(1).filter(|argument| !argument.starts_with('-')) {
        let device = usbpci::open(&selector)?;
        [PAGE, 64 << 10, 1 << 20].into_iter().try_for_each(|len| hit_and_miss(&*device, len))?;
    }
    Ok(())
}
