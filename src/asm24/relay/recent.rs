//! Answering a read without USB, from what was read or written a moment ago.
//!
//! A program that polls memory cannot tell an old value from a card that is slow, and it polls
//! again. That spares a round trip in two places where tinygrad asks for what it already knows:
//!
//! - It resets its fence, a count in the bridge's memory, and reads it twice before an upload.
//! - It reads a signal, a count in the card's memory, makes an upload, and reads the signal again.
//!
//! The value is forgotten after any other request, or a pause.

use std::time::Duration;

use super::state::Step;
use crate::asm24::wire::field_request::Stream;

/// How long a written fence is remembered. A read by USB takes twice as long, so its answer would
/// be no fresher.
const FENCE_LIFETIME: Duration = Duration::from_micros(50);
const FENCE_READS: u8 = 2;
/// How long a signal is remembered: a little more than the longest upload takes at USB 3.
const SIGNAL_LIFETIME: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) enum Recent {
    #[default]
    Nothing,
    Fence {
        address: u16,
        byte: u8,
        reads_left: u8,
        until: Duration,
    },
    Signal {
        address: u64,
        value: Vec<u8>,
        has_uploaded: bool,
        until: Duration,
    },
}

impl Recent {
    pub fn written_fence(address: u16, byte: u8, now: Duration) -> Self {
        Self::Fence { address, byte, reads_left: FENCE_READS, until: now + FENCE_LIFETIME }
    }

    pub fn read_signal(address: u64, value: &[u8], now: Duration) -> Self {
        Self::Signal {
            address,
            value: value.into(),
            has_uploaded: false,
            until: now + SIGNAL_LIFETIME,
        }
    }

    /// Moves on by `step`, and returns its answer if that is known.
    pub fn answer(&mut self, step: Step, now: Duration) -> Option<Vec<u8>> {
        let mut answer = None;
        let stays = match (&mut *self, step) {
            (
                Self::Fence { address, byte, reads_left, until },
                Step::ReadXdata { address: at, len: 1 },
            ) if at == *address && now <= *until => {
                answer = Some(vec![*byte]);
                *reads_left -= 1;
                *reads_left > 0
            }
            (Self::Signal { .. }, Step::Accept | Step::Arm(_)) => true,
            (Self::Signal { has_uploaded, .. }, Step::Upload(_)) => {
                !std::mem::replace(has_uploaded, true)
            }
            (Self::Signal { address, value, has_uploaded: true, until }, Step::Stream(stream)) => {
                let again = Stream { is_write: false, address: *address, len: value.len() as u64 };
                answer = (stream == again && now <= *until).then(|| std::mem::take(value));
                false
            }
            _ => false,
        };
        if !stays {
            *self = Self::Nothing;
        }
        answer
    }
}
