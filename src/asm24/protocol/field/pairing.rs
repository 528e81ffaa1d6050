//! When a TLP stream's data is submitted together with its request, which halves its time.
//!
//! The bulk endpoint should hold the data off until the firmware has armed it. A chip that takes it
//! regardless would lose or misplace it without any error. So a dock must first pass a trial, and
//! even then some of its streams are *audited*, that is compared with the chip's registers: the
//! first each way, the first after any error, and every 256th.

use crate::usb::Pipe;

const AUDIT_INTERVAL: u32 = 256;
/// So many failures in a row are more likely the pairing's fault than the cable's.
const MOST_FAILURES: u32 = 4;
/// How many streams then go unpaired.
const REST: u32 = 1000;
/// So many streams go unpaired at first. A program that makes no more would lose more time by the
/// audits than it gains.
const FIRST_UNPAIRED: u32 = 2;

#[derive(Default)]
pub(super) enum Pairing {
    #[default]
    Off,
    Untried,
    On(Audits),
}

#[derive(Default)]
pub(super) struct Audits {
    /// For writes and for reads, how many streams may still go without an audit.
    credit: [u32; 2],
    /// Whether any stream has gone without one.
    pub has_trusted: bool,
    failures_in_a_row: u32,
    /// How many more streams go unpaired.
    rest: u32,
}

impl Pairing {
    pub fn after_remembered_trial() -> Self {
        Self::On(Audits { rest: FIRST_UNPAIRED, ..Audits::default() })
    }

    pub fn after_passed_trial() -> Self {
        Self::On(Audits { credit: [AUDIT_INTERVAL; 2], ..Audits::default() })
    }

    /// Whether to pair the next stream.
    pub fn pairs_next(&mut self) -> bool {
        let Self::On(audits) = self else { return false };
        let is_resting = audits.rest > 0;
        audits.rest = audits.rest.saturating_sub(1);
        !is_resting
    }

    /// Counts a paired stream whose transfers have succeeded, and says whether to audit it.
    pub fn is_audit_due(&mut self, pipe: Pipe) -> bool {
        let Self::On(audits) = self else { return false };
        let credit = &mut audits.credit[usize::from(pipe == Pipe::BulkIn)];
        let is_due = *credit == 0;
        *credit = credit.saturating_sub(1);
        audits.has_trusted |= !is_due;
        audits.failures_in_a_row = 0;
        is_due
    }

    pub fn note_passed_audit(&mut self, pipe: Pipe) {
        let Self::On(audits) = self else { return };
        audits.credit[usize::from(pipe == Pipe::BulkIn)] = AUDIT_INTERVAL;
    }

    /// Counts a paired stream with a failed transfer.
    pub fn note_failure(&mut self) {
        let Self::On(audits) = self else { return };
        (audits.credit, audits.failures_in_a_row) = ([0; 2], audits.failures_in_a_row + 1);
        if audits.failures_in_a_row >= MOST_FAILURES {
            audits.rest = REST;
        }
    }
}
