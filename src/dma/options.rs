//! A [`Copier`](super::Copier)'s settings and counts.

use std::time::Duration;

use super::{Crossover, RingCounters};
use crate::{DmaBuffer, Region};

/// Settings for [`Copier::new`](super::Copier::new). Start from `CopyOptions::default()`.
///
/// A driver that has allocated the DMA memory itself lends [views](DmaBuffer::view) of it.
#[derive(Debug)]
#[non_exhaustive]
pub struct CopyOptions {
    /// [`Bidirectional`](crate::DmaUse::Bidirectional) memory for data to pass through. Copies
    /// leave its contents unspecified. By default all that is free on a bridge, and 2 MiB
    /// elsewhere.
    pub staging: Option<DmaBuffer>,
    /// For an engine that polls markers: 16 bytes of [`Polled`](crate::DmaUse::Polled) memory, by
    /// which host and card keep in step. The card counts its copies in the first four. With only 12
    /// bytes, downloads are slower. Allocated by default.
    pub signals: Option<DmaBuffer>,
    /// For an engine that polls markers: 16 bytes of the [`Completion`](crate::DmaUse::Completion)
    /// buffer. Allocated by default, where the back end needs one.
    pub completion: Option<DmaBuffer>,
    /// A BAR that shows the card's memory from address 0, for copies too small for DMA.
    pub aperture: Option<Region>,
    /// What is too small for DMA, if not what the back end's figures say.
    pub crossover: Option<Crossover>,
    /// The most staging memory that one frame of an upload takes. By default half on a bridge.
    pub frame_size: Option<usize>,
    /// Whether the bridge's SRAM engine is armed for the next piece while the last is still in
    /// flight, which keeps USB busy. That has been reported to lose the start of a piece, so the
    /// card checks a marker there too, and a piece without it is sent again. On by default, for an
    /// engine that polls markers, until a bridge has lost a start.
    ///
    /// The copy engine needs a depth of at least 4, and a granule that divides 128. It is then
    /// given four fifths of its depth in copies, which leaves room for the extra `Await`.
    pub overlap: bool,
    /// How long the card may go without progress; 10 s by default.
    pub timeout: Duration,
}

impl Default for CopyOptions {
    fn default() -> Self {
        Self {
            staging: None,
            signals: None,
            completion: None,
            aperture: None,
            crossover: None,
            frame_size: None,
            overlap: true,
            timeout: Duration::from_secs(10),
        }
    }
}

/// What a [`Copier`](super::Copier) has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyCounters {
    /// Bytes sent by DMA.
    pub uploaded: u64,
    /// Bytes fetched by DMA.
    pub downloaded: u64,
    /// Bytes that went through the aperture, either way.
    pub direct: u64,
    /// Copies given to the engine.
    pub copies: u64,
    /// Times that the engine was started.
    pub submissions: u64,
    /// Pieces of uploads that were sent again, because the card seemed to wait for them.
    pub resent: u64,
    /// Times that sending again set the card going, so the bridge had lost the start of a piece.
    /// Uploads to that bridge then no longer [overlap](CopyOptions::overlap).
    pub lost_starts: u64,
    /// Times that the engine was stopped after a USB error, and a copy went on from there.
    pub restarts: u64,
    /// The use of the staging memory.
    pub ring: RingCounters,
}
