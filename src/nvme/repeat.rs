//! Going on after a USB error. Reading or writing the same blocks twice does no harm.

use crate::{ErrorKind, Layer, Result};

const ATTEMPTS: usize = 8;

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
