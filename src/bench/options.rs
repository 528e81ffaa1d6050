//! What the caller chooses about a benchmark.

use std::ops::RangeInclusive;

/// What [`Options::size`] may be.
pub const SIZES: RangeInclusive<u64> = 4 << 10..=1 << 40;

/// Settings for [`run`](super::run). Start from `Options::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How much each DMA test moves; 64 MiB by default. A drive moves 1 GiB at most, and a card
    /// with less memory is gone over several times.
    pub size: u64,
    /// A BAR that is plain memory, of which 256 KiB are read and written.
    pub scratch_bar: Option<u8>,
    /// Where they start in that BAR.
    pub scratch_offset: u64,
    /// The block of an NVMe drive from which it may be written.
    pub scratch_lba: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { size: 64 << 20, scratch_bar: None, scratch_offset: 0, scratch_lba: None }
    }
}
