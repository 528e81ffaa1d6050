//! How much of a TLP request has reached the card, where a USB error leaves that in doubt.
//!
//! A capture shows what the host has offered, not what the bridge has taken. But after an error
//! our driver reads the TLP engine's address, and sends only what has not gone out. The same
//! reading tells the decoder where the first attempt has ended, so that no access shows twice.

use super::event::{Access, Space, Verb};
use crate::asm24::Bank;
use crate::asm24::wire::registers::{TLP_ADDRESS, TLP_COMPLETED, TLP_STATUS, tlp_address};

/// An F0 request, and what the capture has shown of its fate.
pub(super) struct Attempt {
    /// All that it asks for.
    pub access: Access,
    /// As the request gives it, which for configuration space includes the function.
    address: u64,
    is_stream: bool,
    /// How many bytes of it have become events.
    pub shown: usize,
    pub has_request_failed: bool,
    /// Whether its bulk OUT transfer has failed before it moved anything.
    pub has_data_stayed: bool,
    engine_address: Option<u64>,
    is_engine_completed: Option<bool>,
}

impl Attempt {
    pub fn new(access: Access, address: u64, is_stream: bool) -> Self {
        Self {
            shown: if is_stream { 0 } else { access.len },
            access,
            address,
            is_stream,
            has_request_failed: false,
            has_data_stayed: false,
            engine_address: None,
            is_engine_completed: None,
        }
    }

    /// Takes in an access to the bridge's registers.
    pub fn note(&mut self, read: &Access) {
        if (read.verb, read.space) != (Verb::Read, Space::Xdata(Bank::Main)) {
            return;
        }
        let from =
            |register: u16| read.data.get(u64::from(register).checked_sub(read.offset)? as usize..);
        if let Some(bytes) = from(TLP_ADDRESS).and_then(<[u8]>::first_chunk) {
            self.engine_address = Some(tlp_address(*bytes));
        } else if let Some(flags) = from(TLP_STATUS).and_then(<[u8]>::first) {
            self.is_engine_completed = Some(flags & TLP_COMPLETED != 0);
        }
    }

    /// How many of its bytes have reached the card, as far as the capture tells.
    pub fn delivered(&self) -> usize {
        let Some(engine_address) = self.engine_address else {
            // A stream's data may be queued with its request, and is cancelled if that fails.
            return if self.has_request_failed && self.has_data_stayed { 0 } else { self.shown };
        };
        let advance = engine_address.wrapping_sub(self.address);
        let Access { verb, space, len, .. } = self.access;
        // The host reads the flag only if the TLP before this one has left the same address. One
        // of the two then has a completion, and the other has none.
        let is_posted = (verb, space) == (Verb::Write, Space::Bus);
        match self.is_stream {
            _ if self.is_engine_completed == Some(is_posted) => 0,
            true if advance <= len as u64 => advance as usize,
            false if advance == 0 => len,
            _ => 0,
        }
    }
}
