//! Going on after a USB error. Reading or writing the same blocks twice does no harm.

use std::ops::Range;

use crate::{ErrorKind, Layer, Result};

const ATTEMPTS: usize = 8;
/// What is copied again after an error.
const PIECE: usize = 8 << 20;

/// Runs `copy` on the pieces of `len` bytes. The `Copier` gets over spoilt transfers by itself, so
/// a piece is repeated only if an access to the drive may or may not have happened.
pub(super) fn in_pieces(
    len: usize,
    mut copy: impl FnMut(Range<usize>) -> Result<()>,
) -> Result<()> {
    (0..len).step_by(PIECE).try_for_each(|start| {
        repeat_after(&[ErrorKind::Indeterminate], || copy(start..len.min(start + PIECE)))
    })
}

/// Runs `attempt` until it ends in anything but a spoilt transfer.
pub(super) fn repeat<T>(attempt: impl FnMut() -> Result<T>) -> Result<T> {
    use ErrorKind::{Device, Indeterminate, Io, Timeout};
    repeat_after(&[Device, Indeterminate, Io, Timeout], attempt)
}

fn repeat_after<T>(kinds: &[ErrorKind], mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let (mut attempts, mut timeouts) = (1, 0);
    loop {
        match attempt() {
            Err(error)
                if error.layer() == Layer::Usb
                    && kinds.contains(&error.kind())
                    && attempts < ATTEMPTS
                    && timeouts < 2 =>
            {
                tracing::info!("trying again after: {}", error.message());
                attempts += 1;
                // Each takes seconds.
                timeouts += usize::from(error.kind() == ErrorKind::Timeout);
            }
            outcome => return outcome,
        }
    }
}
