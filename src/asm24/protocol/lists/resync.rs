//! After a USB error: asking what ran, so that every operation runs exactly once.

use std::time::Duration;

use super::pipeline::{Lists, take_reply};
use crate::asm24::protocol::extensions::out_of_step;
use crate::asm24::protocol::field::Leftover;
use crate::asm24::protocol::interface::Protocol;
use crate::asm24::protocol::repeat::repeat_within;
use crate::asm24::wire::list::{Failure, REPLY_HEADER};
use crate::asm24::wire::registers::Bank;
use crate::{Error, ErrorKind, Result};

const MOST_ERRORS: u32 = 12;
/// Each takes seconds, and a bridge that has died must be reported in good time.
const MOST_TIMEOUTS: u32 = 3;
/// Resetting the endpoints would lose the end of an upload that has only just left the wire.
const LANDING_TIME: Duration = Duration::from_millis(5);
const DRAIN_TIME: Duration = Duration::from_millis(10);

impl Lists {
    /// Calls `step` until it gets through, finding out after each error where to go on.
    /// After a failed operation, or an error, no list is left.
    pub(super) fn exactly_once(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<Option<Failure>>,
    ) -> Result<Option<Failure>> {
        let (mut errors, mut timeouts) = (0, 0);
        let mut outcome = step(self);
        while let Err(error) = outcome {
            errors += 1;
            timeouts += u32::from(error.kind() == ErrorKind::Timeout);
            self.stop_transfers(&error);
            if !error.is_transient() || errors == MOST_ERRORS || timeouts == MOST_TIMEOUTS {
                return Err(self.give_up(error));
            }
            tracing::debug!("resynchronising the command lists: {error}");
            outcome = match self.resynchronise(error.kind() == ErrorKind::Protocol) {
                Ok(None) => step(self),
                ended => ended,
            };
        }
        if let Ok(Some(failure)) = outcome {
            self.backlog.discard();
            self.blame_uploads(&failure.into());
        }
        outcome
    }

    fn stop_transfers(&mut self, error: &Error) {
        if self.is_fetching() {
            self.field.engine.fail_queued(&mut self.field.endpoints, error);
        } else if self.is_open {
            self.field.endpoints.abandon_transfers();
        }
        let owners = self.sending.drain(..).flatten();
        self.uploaded.extend(owners.map(|owner| (owner, Err(error.clone()))));
        if self.field.engine.end_landing() {
            self.field.endpoints.port.clock().sleep(LANDING_TIME);
        }
        self.is_open = false;
        // Only the card can release a download, so one that it may have released is spared.
        let spares_engine = self.is_downloading() && self.posts_beside_download;
        let leftover = if spares_engine { Leftover::Stream } else { Leftover::Anything };
        self.field.endpoints.spoil(leftover, Some(error));
        self.resets += 1;
    }

    /// What the firmware says is a better reason than the transfer that then timed out.
    fn blame_uploads(&mut self, error: &Error) {
        for (_, outcome) in self.uploaded.iter_mut().filter(|(_, outcome)| outcome.is_err()) {
            *outcome = Err(error.clone());
        }
    }

    fn give_up(&mut self, error: Error) -> Error {
        // Callers repeat what fails as a spoilt transfer, which must not happen to these lists.
        let is_in_doubt = !self.backlog.is_empty() && error.is_transient();
        self.backlog.discard();
        self.knows_sequence = false;
        if !is_in_doubt {
            return error;
        }
        error.context("the last accesses may be lost").with_kind(ErrorKind::Indeterminate)
    }

    fn resynchronise(&mut self, was_stale: bool) -> Result<Option<Failure>> {
        // The firmware finishes its list before it resets the endpoints, and then takes no more.
        self.field.ready()?;
        if was_stale && !self.is_downloading() {
            // On hardware a flush has been seen to leave a packet behind.
            self.field
                .endpoints
                .port
                .stays_silent(2 * self.field.endpoints.port.speed().bulk_packet(), DRAIN_TIME)?;
            self.field.endpoints.spoil(Leftover::Anything, None);
        }
        if !self.knows_sequence {
            return Ok(None);
        }
        let status = self.status()?;
        let taken = self.backlog.sent_before(status.sequence).ok_or_else(|| {
            out_of_step("a sequence number that it was never given")
                .with_kind(ErrorKind::Indeterminate)
        })?;
        let mut results = Vec::new();
        for (sequence, list) in self.backlog.numbered(taken).filter(|(_, l)| l.result_len > 0) {
            let mut reply = vec![0; REPLY_HEADER + list.result_len];
            repeat_within(&mut self.field, |field| {
                field.read_xdata(Bank::Main, self.backlog.copies.place(sequence), &mut reply)
            })?;
            take_reply(&reply, sequence, list.result_len, &mut results)
                .ok_or_else(|| out_of_step("the copy of another list's reply"))?;
        }
        let failure = if taken == 0 { Ok(None) } else { self.backlog.failure(status) };
        let failure = failure.map_err(|()| out_of_step("the failure of an unknown operation"))?;
        self.results.extend(results);
        self.backlog.confirm(taken);
        self.backlog.drop_uploads();
        Ok(failure)
    }
}
