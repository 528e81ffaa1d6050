//! Going on after a USB error. Reading or writing the same blocks twice does no harm.

use std::ops::Range;

use crate::{ErrorKind, Layer, Result};

const ATTEMPTS: usize = 8;
/// What is done again after an error: a few hundred transfers at most, and at least one command.
const LARGEST_PIECE: usize = 8 << 20;
const SMALLEST_PIECE: usize = 128 << 10;

/// Repeats `copy` over the pieces of `len` bytes. They shrink after an error, so that one fits
/// between two errors of a bad cable, and grow again.
pub(super) fn in_pieces(
    len: usize,
    mut copy: impl FnMut(Range<usize>) -> Result<()>,
) -> Result<()> {
    let (mut done, mut size) = (0, LARGEST_PIECE);
    while done < len {
        done = repeat(|| {
            let end = len.min(done + size);
            copy(done..end).map(|()| end).inspect_err(|_| size = SMALLEST_PIECE)
        })?;
        size = LARGEST_PIECE.min(2 * size);
    }
    Ok(())
}

/// Runs `attempt` until it ends in anything but a spoilt transfer.
pub(super) fn repeat<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    use ErrorKind::{Device, Indeterminate, Io, Timeout};
    let (mut attempts, mut timeouts) = (1, 0);
    loop {
        match attempt() {
            Err(error)
                if error.layer() == Layer::Usb
                    && matches!(error.kind(), Device | Indeterminate | Io | Timeout)
                    && attempts < ATTEMPTS
                    && timeouts < 2 =>
            {
                tracing::info!("trying again after: {}", error.message());
                attempts += 1;
                // Each takes seconds.
                timeouts += usize::from(error.kind() == Timeout);
            }
            outcome => return outcome,
        }
    }
}
