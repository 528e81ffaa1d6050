//! Stopping the card's copy engine after a failure, so that it can start again.
//!
//! A failed upload or download leaves transfers in flight, and an engine that waits for data or a
//! gate that will never come. Either could spoil the next copy. So the host takes three steps:
//!
//! 1. It cancels the transfers.
//! 2. It has the engine drop its commands. An engine that cannot poll is waited for instead.
//! 3. It zeroes the counts of copies, on the host and in the fence.
//!
//! A queue that goes on after a USB error calls [`Stage::stop_after`] for the first two, and
//! [`Stage::count_from_zero`] for the third. One that has given up leaves all three to
//! [`Stage::close`].

use super::CopyEngine;
use super::retries::Retries;
use super::stage::Stage;
use crate::usb::Buffer;
use crate::{Error, ErrorKind, Result};

impl Stage {
    /// Begins a queue. If the last one may have left the card running, it stops the card first.
    pub fn open(&mut self, engine: &mut dyn CopyEngine) -> Result<()> {
        self.retries = Retries::default();
        if self.needs_stopping {
            self.recover(engine).map_err(|error| {
                error
                    .context("an earlier copy failed")
                    .with_kind(ErrorKind::Stale)
                    .advise("reset the card's copy engine, and make a new `Copier`")
            })?;
        }
        self.needs_stopping = true;
        Ok(())
    }

    /// Ends a queue. After a failure it stops the card at once; if that fails, the next `open`
    /// tries again.
    pub fn close(&mut self, engine: &mut dyn CopyEngine, has_succeeded: bool) {
        self.ring.clear();
        self.needs_stopping = !has_succeeded && self.recover(engine).is_err();
    }

    fn recover(&mut self, engine: &mut dyn CopyEngine) -> Result<()> {
        // The queue has reported a failure already, so a further error of its transfers is dropped.
        drop(self.cancel_transfers(engine));
        self.abort(engine)?;
        self.count_from_zero()
    }

    /// Stops the transfers and the card, if the copy may go on after `error`, which is returned
    /// otherwise. Gives the buffers that the transfer queue had. `count_from_zero` must follow.
    pub fn stop_after(&mut self, engine: &mut dyn CopyEngine, error: Error) -> Result<Vec<Buffer>> {
        self.retries.allow(error.clone(), &self.clock)?;
        let buffers = self.cancel_transfers(engine)?;
        match self.abort(engine) {
            Err(refusal) if refusal.kind() == ErrorKind::Unsupported => return Err(error),
            outcome => outcome?,
        }
        self.counters.restarts += 1;
        Ok(buffers)
    }

    fn cancel_transfers(&mut self, engine: &mut dyn CopyEngine) -> Result<Vec<Buffer>> {
        self.commands.clear();
        self.ring.clear();
        let mut outcome = Ok(());
        if !self.limits.polls_markers {
            // These copies have to end, but do not count as done: their data may be spoilt.
            for _ in self.finished..std::mem::replace(&mut self.issued, self.finished) {
                outcome = outcome.and(match engine.wait() {
                    Err(error) if error.kind() == ErrorKind::Indeterminate => Err(error),
                    _ => Ok(()),
                });
            }
        }
        outcome.and(self.transfers.cancel())
    }

    fn abort(&mut self, engine: &mut dyn CopyEngine) -> Result<()> {
        if self.limits.polls_markers { self.persist(|_| engine.abort()) } else { Ok(()) }
    }

    /// Resets the counts of copies, on the host and in the signals, once the card has stopped.
    pub fn count_from_zero(&mut self) -> Result<()> {
        // An upload's markers are made from the count. One that recurred could still lie in the
        // staging memory, and would start the card before the data had arrived.
        self.marker_base = self.marker_base.wrapping_add(self.issued);
        self.persist(Self::zero_signals)
    }

    /// Runs a `step` of the recovery until it gets through, or the attempts are used up.
    pub fn persist<T>(&mut self, mut step: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            match step(self) {
                Err(error) => self.retries.allow(error, &self.clock)?,
                outcome => return outcome,
            }
        }
    }
}
