//! Repeating an access after a USB error where that is safe, and reporting it where it is not.

use std::ops::Range;
use std::time::Duration;

use super::journal::{Journal, RecoveryStep};
use crate::usb::Port;
use crate::{Error, ErrorKind, Result};

/// The pause before each further attempt. They grow, to outlast a burst of errors or a port's
/// resume.
const PAUSES_MS: [u64; 15] = [0, 0, 1, 1, 2, 2, 5, 5, 10, 10, 20, 20, 50, 100, 250];
/// A timeout takes seconds, so fewer are tolerated: a dead bridge must be reported in good time.
const MOST_TIMEOUTS: usize = 6;
const LONGEST_PIECE: usize = 256 << 10;

/// A bridge's USB port, with the record of the faults that were got over on it.
pub(crate) trait Connection {
    fn port(&mut self) -> &mut Port;

    fn journal(&mut self) -> &mut Journal;
}

/// Runs `attempt`, which must do no harm if it takes effect twice, until USB lets it through.
pub(crate) fn repeat<P: Connection + ?Sized, T>(
    protocol: &mut P,
    mut attempt: impl FnMut(&mut P) -> Result<T>,
) -> Result<T> {
    if protocol.journal().is_repeating {
        return attempt(protocol);
    }
    repeat_within(protocol, attempt)
}

/// As [`repeat`], but it retries even inside another `repeat`. That is for a step that must get
/// through by itself, because starting the outer attempt again would not help.
pub(crate) fn repeat_within<P: Connection + ?Sized, T>(
    protocol: &mut P,
    mut attempt: impl FnMut(&mut P) -> Result<T>,
) -> Result<T> {
    let was_repeating = std::mem::replace(&mut protocol.journal().is_repeating, true);
    let mut outcome = attempt(protocol);
    let mut timeouts = 0;
    for pause in PAUSES_MS {
        timeouts += usize::from(outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::Timeout));
        let cause = match outcome {
            Err(error) if error.is_transient() && timeouts < MOST_TIMEOUTS => error,
            _ => break,
        };
        protocol.port().clock().sleep(Duration::from_millis(pause));
        let earlier = protocol.journal().recoveries.total();
        outcome = attempt(protocol);
        let journal = protocol.journal();
        if outcome.is_ok() && journal.recoveries.total() == earlier {
            journal.record(RecoveryStep::Repeated, &cause);
        }
    }
    protocol.journal().is_repeating = was_repeating;
    outcome
}

/// [`repeat`] for `len` bytes of memory at `address`, which `access` gets as index ranges.
/// They shrink after a failure, so even an access of very many transfers gets through.
pub(crate) fn in_pieces<P: Connection + ?Sized>(
    protocol: &mut P,
    address: u64,
    len: usize,
    mut access: impl FnMut(&mut P, Range<usize>) -> Result<()>,
) -> Result<()> {
    let (mut start, mut size) = (0, LONGEST_PIECE);
    while start < len {
        start = repeat(protocol, |protocol| {
            let to_dword = (address + start as u64).wrapping_neg() as usize % 4;
            let end = len.min(start + to_dword + size);
            let outcome = access(protocol, start..end);
            size = if outcome.is_ok() { size * 2 } else { size / 16 }.clamp(4, LONGEST_PIECE);
            outcome.map(|()| end)
        })?;
    }
    Ok(())
}

/// Turns a USB error into `Indeterminate`, for an access with side effects. The transfer may have
/// failed before or after they happened.
pub(crate) fn mark_indeterminate(error: Error) -> Error {
    if !error.is_transient() {
        return error;
    }
    error.with_kind(ErrorKind::Indeterminate).advise(
        "it may have taken effect, so check before repeating it; \
         if this keeps happening, try a shorter cable or another port",
    )
}
