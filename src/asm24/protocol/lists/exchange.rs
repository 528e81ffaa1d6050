//! Posting and running lists, each exactly once.

use super::pipeline::Lists;
use crate::Result;
use crate::asm24::protocol::field::Field;
use crate::asm24::wire::list::{Failure, THEN_CLOSE, WANTS_REPLY};
use crate::usb::Pipe;

/// Bounds the memory for lists that may have to be sent again, and the transfers in flight.
const MOST_UNCONFIRMED: usize = 256;
const MOST_HELD_BACK: usize = 4;

impl Lists {
    /// Starts the lists that have been built, without waiting for them.
    pub(super) fn post_lists(&mut self) -> Result<()> {
        if self.backlog.len() >= MOST_UNCONFIRMED {
            return self.run_lists();
        }
        let failure = self.exactly_once(|lists| {
            lists.reap_sent(false)?;
            lists.submit(lists.backlog.len()).map(|()| None)
        })?;
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Starts the lists that have been built, and waits until the firmware has them.
    pub(super) fn hand_over_lists(&mut self) -> Result<()> {
        let failure = self.exactly_once(|lists| {
            lists.submit(lists.backlog.len())?;
            lists.reap_sent(true).map(|()| None)
        })?;
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Starts the lists once a few have built up, so that the firmware works while more are made.
    pub(super) fn post_if_long(&mut self) -> Result<()> {
        if self.backlog.unsent() > MOST_HELD_BACK { self.post_lists() } else { Ok(()) }
    }

    /// Runs all lists, leaving what they read in `results`.
    pub(super) fn run_lists(&mut self) -> Result<()> {
        self.exchange()?.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// As [`run_lists`](Self::run_lists), but a failed operation is returned for the caller to
    /// examine.
    pub(super) fn exchange(&mut self) -> Result<Option<Failure>> {
        self.results.clear();
        if self.is_engine_armed() {
            return self.exactly_once(Self::run_by_status);
        }
        self.backlog.mark_last(WANTS_REPLY);
        while !self.backlog.is_empty() {
            if let Some(failure) = self.exactly_once(Self::answer_window)? {
                return Ok(Some(failure));
            }
        }
        Ok(None)
    }

    /// Hands the endpoints and the TLP engine over to the field requests.
    pub(super) fn field(&mut self) -> Result<&mut Field> {
        if self.is_open || !self.backlog.is_empty() {
            self.backlog.mark_last(THEN_CLOSE);
            self.run_lists()?;
        }
        if self.field.engine.end_landing() {
            // The next request then waits for the upload, as a list would have.
            self.field.engine.note_streaming(Pipe::BulkOut);
        }
        Ok(&mut self.field)
    }
}
