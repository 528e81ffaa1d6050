//! Where a card's copy engine has its registers and its FIFO.

use super::spec::FunctionSpec;

/// The registers and the FIFO take the last mebibyte of the BAR at its power-on size.
const WINDOW: u64 = 1 << 20;
const SMALLEST_BAR: u64 = 16 << 20;

/// The BAR that a function's engine works on, and where its window starts there.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub bar: u8,
    pub window: u64,
}

impl Location {
    pub fn of(spec: &FunctionSpec) -> Option<Self> {
        let bar = spec.bars.iter().max_by_key(|bar| bar.size)?;
        let fits = spec.class >> 16 == 0x03 && (SMALLEST_BAR..=1 << 40).contains(&bar.size);
        fits.then(|| Self { bar: bar.index, window: bar.size - WINDOW })
    }
}
