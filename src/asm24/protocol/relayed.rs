//! What a relay for another program's requests needs of a firmware, beyond [`Protocol`].

use std::time::Duration;

use super::field::{Field, Leftover};
use super::interface::Protocol;
use super::repeat::{Connection, repeat};
use crate::asm24::wire::field_request::{Arming, xdata_writes};
use crate::asm24::wire::registers::Bank;
use crate::usb::Port;
use crate::{Error, Result};

/// The field firmware takes up to 0.3 ms over the last packet of a stream.
const STREAM_TAIL: Duration = Duration::from_micros(300);
/// As many bytes as tinygrad clears of its fence before an upload.
const MOST_HELD_XDATA: usize = 8;

pub(crate) trait Relayed: Protocol {
    /// Ends whatever is under way, so that the field requests may follow.
    fn field(&mut self) -> Result<&mut Field>;

    /// Returns once the accesses so far have been carried out, as far as the firmware tells.
    /// `ends_in_write` is whether the last of them was posted.
    fn confirm(&mut self, ends_in_write: bool) -> Result<()>;

    /// Returns once the firmware has all that was sent.
    fn await_sent(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether command lists are open, so that a short write to the memory that the card shares
    /// takes no round trip.
    fn has_open_lists(&self) -> bool {
        false
    }

    /// Writes to that memory behind the earlier accesses. It may be held back as a posted write is.
    fn post_xdata(&mut self, address: u16, data: &[u8]) -> Result<()>;

    /// Reads a fence ahead of a long run of writes to the card, and returns whether there was one.
    /// A program cannot tell that from a card that is slow to act on them.
    fn read_fence_early(&mut self, _address: u16, _data: &mut [u8]) -> Result<bool> {
        Ok(false)
    }

    /// Arms an upload behind the earlier writes. `None` if the caller is to send the field request
    /// instead.
    fn arm_upload_in_order(&mut self, _arming: Arming) -> Option<Result<()>> {
        None
    }

    /// Arms a download behind the earlier writes. With `when_idle`, also behind the last upload.
    fn arm_download_in_order(&mut self, arming: Arming, when_idle: bool) -> Result<()>;

    /// Readies the IN endpoint for the armed download's data.
    fn before_download(&mut self) -> Result<()>;

    /// Notes that no download is armed any more.
    fn after_download(&mut self);

    /// Has the next read wait a little for the dword at `address` to differ from `old`, if the
    /// firmware can.
    fn watch(&mut self, _address: u64, _old: u32) {}
}

impl Relayed for Field {
    fn field(&mut self) -> Result<&mut Field> {
        Ok(self)
    }

    fn confirm(&mut self, ends_in_write: bool) -> Result<()> {
        self.send_held_xdata()?;
        if ends_in_write {
            self.port().clock().sleep(STREAM_TAIL);
        }
        self.check_zeros()
    }

    fn post_xdata(&mut self, address: u16, data: &[u8]) -> Result<()> {
        if !self.may_hold_xdata {
            return repeat(self, |field| field.write_xdata(Bank::Main, address, data));
        }
        if self.held_xdata.len() >= MOST_HELD_XDATA {
            self.send_held_xdata()?;
        }
        self.held_xdata.extend(xdata_writes(Bank::Main, address, data));
        Ok(())
    }

    fn arm_download_in_order(&mut self, arming: Arming, when_idle: bool) -> Result<()> {
        self.arm_for_program(arming, when_idle)
    }

    fn before_download(&mut self) -> Result<()> {
        repeat(self, |field| field.ready().map(drop))
    }

    fn after_download(&mut self) {
        self.engine.forget_state();
    }
}

impl Field {
    /// Lends the port out for a transfer of the program's, once the endpoints are ready for it.
    pub fn lend(&mut self) -> Result<&mut Port> {
        repeat(self, |field| field.ready().map(drop))?;
        Ok(self.port())
    }

    /// Lets `count` reads of zeros in a row from plain memory go without a check that the card
    /// answered. [`Relayed::confirm`] checks the last of them.
    pub fn allow_unchecked_zeros(&mut self, count: u32) {
        self.unchecked_zeros.allowed = count;
    }

    /// Notes an arming of the SRAM engine that is made on the lent port.
    pub fn note_arming(&mut self, arming: Arming) {
        match arming.is_upload {
            true => self.engine.note_armed_upload(),
            false => self.engine.note_armed_download(),
        }
    }

    /// Notes that the armed upload's data is about to be sent on the lent port.
    pub fn note_upload_sent(&mut self) {
        self.engine.forget_state();
    }

    /// Makes a program's arming, in one round trip with its held XDATA writes. Whether a failed one
    /// took effect is unknown, so the engine is reset.
    pub fn arm_for_program(&mut self, arming: Arming, when_idle: bool) -> Result<()> {
        let mut requests = std::mem::take(&mut self.held_xdata);
        requests.push_back(arming.setup());
        let outcome = repeat(self, |field| {
            field.risking(Leftover::Anything, |field| {
                if when_idle {
                    field.await_idle_engine()?;
                }
                field.ready()?.request_together(&mut requests)
            })
        });
        // After a failure the caller may try again, so the writes that are left stay held.
        requests.pop_back();
        self.held_xdata = requests;
        outcome.map(|_| self.note_arming(arming))
    }

    pub fn await_idle_engine(&mut self) -> Result<()> {
        self.ready()?;
        self.engine.wait_until_idle(&mut self.endpoints)
    }

    /// Has the endpoints and the SRAM engine reset before their next use.
    pub fn reset_after(&mut self, cause: &Error) {
        self.engine.forget_state();
        self.endpoints.note_leftover(Leftover::Anything, Some(cause));
    }
}
