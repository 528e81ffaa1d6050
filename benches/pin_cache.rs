//! What the pin cache costs: lookups against the number of entries and, on each device that is
//! given as a selector, a hit against a fresh mapping.

#[path = "../src/dma/pin_cache.rs"]
mod pin_cache;

use std::hint::black_box;
use std::time::Instant;

use pin_cache::PinCache;
use usbpci::device::{Direction, HostMemory};
use usbpci::text::Size;
use usbpci::{ErrorKind, PciDevice, Result};

const PAGE: usize = 4096;
const ROUNDS: usize = 21;

/// The median of the nanoseconds that `round` reports.
fn median(mut round: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut times = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[ROUNDS / 2])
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
    let mut among = |count: usize| {
        median(|| nanoseconds_each(5000, || touch(random.usize(..count) * (entries / count))))
    };
    let (any, hot) = (among(entries)?, among(100)?);
    println!("{entries:>6} entries: {any:4.0} ns a lookup, {hot:4.0} ns among the same hundred");
    cache.invalidate(0, 0..usize::MAX);
    Ok(())
}

/// The memory is resident beforehand, and unmapping is not counted against the fresh mapping.
fn hit_and_miss(device: &dyn PciDevice, len: usize) -> Result<()> {
    let transfer =
        |memory: &mut _| device.transfer(memory, 0..len, Direction::ToCard, &mut |_| Ok(()));
    let resident = || HostMemory::new(len).map(|mut memory| (memory.fill(1), memory).1);
    let fresh = median(|| {
        let mut memory = resident()?;
        nanoseconds_each(1, || transfer(&mut memory))
    })?;
    let hit = median(|| {
        let mut memory = resident()?;
        transfer(&mut memory)?;
        nanoseconds_each(200, || transfer(&mut memory))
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
