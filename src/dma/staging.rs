//! Allocating the staging memory, and choosing how large the pieces are that pass through it.
//!
//! The memory is used as a ring, so that one piece can be on its way over USB while the card copies
//! another. A bridge's SRAM is small, so by default its ring holds two pieces, and other rings hold
//! four. A download through a bridge has no ring: each piece may fill the whole memory.

use super::gates::PAGE;
use super::{EngineLimits, Ring};
use crate::device::Features;
use crate::{DmaBuffer, DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, Result};

/// The size where DMA memory is plentiful: one huge page.
pub(super) const USUAL_STAGING: usize = 2 << 20;
/// The bytes of an upload's piece that are kept for its markers. It is more than they need, so that
/// the data stays aligned.
pub(super) const MARKER_ROOM: usize = 256;

/// The unit in which the staging memory is handed out, given the write block that a back end
/// states.
fn staging_block(stated: Option<usize>) -> Result<usize> {
    match stated.unwrap_or(PAGE) {
        block if block.is_power_of_two() && block <= USUAL_STAGING => Ok(block.max(PAGE)),
        block => {
            let message = format!("the device's DMA memory is written in blocks of {block} bytes");
            Err(Error::unsupported(Layer::Dma, message)
                .advise("copies need a back end whose block is a power of two, up to 2 MiB"))
        }
    }
}

/// As much staging memory as can be had, up to `most` bytes. Where DMA memory is scarce every block
/// counts, so each attempt asks for one block less. Elsewhere it asks for half.
pub(crate) fn allocate_staging(
    device: &dyn PciDevice,
    most: usize,
    contiguous: bool,
) -> Result<DmaBuffer> {
    let features = device.features();
    let block = staging_block(features.dma_write_block)?;
    let mut len = features.dma_capacity.unwrap_or(most).min(most).max(block) / block * block;
    loop {
        let request = DmaRequest::new(len, DmaUse::Bidirectional);
        match device.alloc_dma(if contiguous { request } else { request.scattered() }) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && len >= 2 * block => {
                let is_scarce = features.dma_capacity.is_some();
                len = if is_scarce { len - block } else { len / 2 / block * block };
            }
            outcome => return outcome,
        }
    }
}

/// The ring over `memory`, and the most data in a piece of an upload and of a download.
/// `frame_size` is [`CopyOptions::frame_size`](super::CopyOptions::frame_size).
pub(super) fn lay_out(
    memory: &DmaBuffer,
    features: Features,
    limits: EngineLimits,
    frame_size: Option<usize>,
) -> Result<(Ring, [usize; 2])> {
    let block = staging_block(features.dma_write_block)?;
    let ring = Ring::new(memory.len(), block);
    let pieces_in_ring = if features.dma_capacity.is_some() { 2 } else { 4 };
    let place = frame_size.unwrap_or(ring.capacity() / pieces_in_ring);
    let place = (place / block * block).max(block).min(ring.capacity());
    let frame_sizes = [
        place.saturating_sub(if limits.polls_markers { MARKER_ROOM } else { 0 }),
        if features.read_needs_completion { ring.capacity() } else { place },
    ]
    .map(|room| room.min(limits.largest_copy))
    .map(|room| room - room.checked_rem(limits.granule).unwrap_or(room));
    let problem = if !memory.bus_address().is_multiple_of(block as u64) {
        Some(format!("does not start on a multiple of {block:#x}"))
    } else if memory.segments().len() > 1 && !limits.gathers {
        Some("is scattered, and the engine does not gather".into())
    } else {
        let is_unusable = frame_sizes.contains(&0) || limits.depth == 0;
        is_unusable.then(|| format!("has no room for a copy within {limits:?}"))
    };
    if let Some(problem) = problem {
        return Err(Error::invalid(Layer::Dma, format!("{memory} {problem}"))
            .advise(format!("lend one run of whole {block}-byte blocks, or none")));
    }
    Ok((ring, frame_sizes))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server states the block, and frames are padded to sectors within it.
    #[test]
    fn blocks_are_whole_pages_or_refused() {
        for (stated, block) in [(None, PAGE), (Some(64), PAGE), (Some(16 << 10), 16 << 10)] {
            assert_eq!(staging_block(stated).unwrap(), block);
        }
        for stated in [0, 100, 3 * PAGE, 1 << 31] {
            assert_eq!(staging_block(Some(stated)).unwrap_err().kind(), ErrorKind::Unsupported);
        }
    }
}
