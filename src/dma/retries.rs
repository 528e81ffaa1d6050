//! Deciding whether an upload or download goes on after a failure.
//!
//! Copying the same bytes twice does no harm. So after a USB error the host stops the card's copy
//! engine, and starts again at the first piece that is not known to be done. The attempts are
//! counted from the last piece that got through, so a long copy survives any number of errors.

use std::time::Duration;

use crate::{Clock, Error, ErrorKind, Layer, Result};

/// The pause before each further attempt. The pauses grow, to outlast a burst of errors.
const PAUSES_MS: [u64; 11] = [0, 0, 1, 1, 5, 10, 20, 50, 100, 250, 250];
/// Each timeout takes seconds, and a card or bridge that has died must be reported in good time.
const MOST_TIMEOUTS: usize = 4;
/// No further attempt begins this long after the first failure. The layers below repeat their
/// requests too, so on a dead cable one attempt can be slow without ending in a timeout.
const LONGEST_RETRYING: Duration = Duration::from_secs(20);
/// How long a download waits for the card once one has timed out. The engine has been stopped
/// since, so no earlier work can keep it busy.
const TIMEOUT_AFTER_TIMEOUT: Duration = Duration::from_secs(1);

/// The failures since a copy last made progress.
#[derive(Default)]
pub(super) struct Retries {
    failures: usize,
    timeouts: usize,
    first_failure: Option<Duration>,
}

impl Retries {
    /// Pauses if another attempt may follow `error`, and otherwise returns the error.
    pub fn allow(&mut self, error: Error, clock: &Clock) -> Result<()> {
        if !is_repairable(&error) {
            return Err(error);
        }
        self.failures += 1;
        self.timeouts += usize::from(error.kind() == ErrorKind::Timeout);
        let now = clock.now();
        let elapsed = now - *self.first_failure.get_or_insert(now);
        let has_time = self.timeouts < MOST_TIMEOUTS && elapsed < LONGEST_RETRYING;
        let Some(&pause) = PAUSES_MS.get(self.failures - 1).filter(|_| has_time) else {
            return Err(error.context(format_args!("after {} attempts", self.failures)));
        };
        tracing::info!("the copy goes on after: {}", error.message());
        clock.sleep(Duration::from_millis(pause));
        crate::clock::check_stop()
    }

    /// How long to wait for a piece of a download, if the caller allows `timeout`.
    pub fn shorten(&self, timeout: Duration) -> Duration {
        if self.timeouts == 0 { timeout } else { timeout.min(TIMEOUT_AFTER_TIMEOUT) }
    }
}

/// Whether `error` spoilt only the copy's own transfers.
///
/// An `Indeterminate` error never counts. It may stand for the caller's earlier writes, whose loss
/// would go unreported if the copy went on.
fn is_repairable(error: &Error) -> bool {
    // In the DMA layer, these two mean that the recovery from a USB error has cancelled a download.
    let is_cancelled = matches!(error.kind(), ErrorKind::Io | ErrorKind::Stale);
    error.is_transient() || error.layer() == Layer::Dma && is_cancelled
}
