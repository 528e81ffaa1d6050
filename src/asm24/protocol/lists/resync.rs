//! Bringing the command lists back in step after a USB error, so that each operation runs exactly
//! once.
//!
//! A failed transfer does not say which of its lists the firmware took. But lists are numbered, and
//! the firmware keeps the next number and a copy of each reply. So the host resets the endpoints,
//! asks for that number, reads the replies that it missed, and sends only the later lists again.

use std::time::Duration;

use super::pipeline::{Lists, take_reply};
use crate::asm24::protocol::extensions::out_of_step;
use crate::asm24::protocol::field::{LANDING_TIME, Leftover};
use crate::asm24::protocol::interface::Protocol;
use crate::asm24::protocol::repeat::repeat_within;
use crate::asm24::wire::list::{Cause, Failure, REPLY_HEADER};
use crate::asm24::wire::registers::Bank;
use crate::{Error, ErrorKind, Result};

const MOST_ERRORS: u32 = 24;
/// The pause after an error doubles up to this, to outlast a burst. The first two errors get none.
const LONGEST_PAUSE: Duration = Duration::from_millis(64);
/// A timeout takes seconds, so fewer are tolerated: a dead bridge must be reported in good time.
const MOST_TIMEOUTS: u32 = 3;
/// A limit on the whole recovery. Resetting the endpoints has retries of its own, so on a dead
/// cable each attempt takes seconds.
const LONGEST_STRUGGLE: Duration = Duration::from_secs(20);
const DRAIN_TIME: Duration = Duration::from_millis(10);

impl Lists {
    /// Calls `step` until it gets through, finding out after each error where to go on.
    /// After a failed operation, or an error, no list is left.
    pub(super) fn exactly_once(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<Option<Failure>>,
    ) -> Result<Option<Failure>> {
        let (mut errors, mut timeouts, mut first_error) = (0, 0, None);
        let mut outcome = step(self);
        while let Err(error) = outcome {
            errors += 1;
            timeouts += u32::from(error.kind() == ErrorKind::Timeout);
            self.stop_transfers(&error);
            let now = self.field.endpoints.port.clock().now();
            let is_late = now - *first_error.get_or_insert(now) > LONGEST_STRUGGLE;
            let is_exhausted = errors == MOST_ERRORS || timeouts == MOST_TIMEOUTS || is_late;
            if !error.is_transient() || is_exhausted {
                return Err(self.give_up(error));
            }
            tracing::debug!("resynchronising the command lists: {error}");
            let pause = Duration::from_millis(1 << errors >> 3).min(LONGEST_PAUSE);
            self.field.endpoints.port.clock().sleep(pause);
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
        // Resetting the SRAM engine would lose a download that the card may have started already,
        // and only the card could start it again.
        let spares_engine = self.is_engine_armed() && self.posts_beside_download;
        let leftover = if spares_engine { Leftover::Stream } else { Leftover::Anything };
        self.field.endpoints.note_leftover(leftover, Some(error));
        self.resets += 1;
    }

    /// Gives failed uploads the firmware's `error`, which says more than their own timeouts.
    fn blame_uploads(&mut self, error: &Error) {
        for (_, outcome) in self.uploaded.iter_mut().filter(|(_, outcome)| outcome.is_err()) {
            *outcome = Err(error.clone());
        }
    }

    fn give_up(&mut self, error: Error) -> Error {
        // Callers retry after a transient error. These lists may have run, so the error must not
        // look transient.
        let is_in_doubt = !self.backlog.is_empty() && error.is_transient();
        self.backlog.discard();
        self.knows_sequence = false;
        if !is_in_doubt {
            return error;
        }
        let error = error
            .context("the last accesses may be lost")
            .with_kind(ErrorKind::Indeterminate)
            .advise("check the card's state, and try a shorter cable or another port");
        self.blame_uploads(&error);
        error
    }

    /// Resets the endpoints, drops the lists that have run, and takes in their results. `was_stale`
    /// is whether a reply belonged to another list.
    fn resynchronise(&mut self, was_stale: bool) -> Result<Option<Failure>> {
        // The firmware finishes its list before it resets the endpoints, and then takes no more.
        self.field.ready()?;
        if was_stale && !self.is_engine_armed() {
            // On hardware a flush has been seen to leave a packet behind.
            self.field
                .endpoints
                .port
                .stays_silent(2 * self.field.endpoints.port.speed().bulk_packet(), DRAIN_TIME)?;
            self.field.endpoints.note_leftover(Leftover::Anything, None);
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
        // Our own reset may have interrupted a list that waited to arm the SRAM engine. That is no
        // failure: the reset undoes any arming, which callers notice by `resets`, and no later list
        // has run.
        let is_harmless = failure.is_some_and(|it| it.cause == Cause::Interrupted)
            && self.backlog.failed_in_arming(status);
        self.results.extend(results);
        self.backlog.confirm(taken);
        self.backlog.drop_uploads();
        if is_harmless {
            self.backlog.forget_failure();
        }
        Ok(failure.filter(|_| !is_harmless))
    }
}
