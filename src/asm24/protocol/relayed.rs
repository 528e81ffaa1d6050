//! What a relay for another program's requests needs of a firmware, beyond [`Protocol`].

use std::time::Duration;

use super::field::{Field, Leftover, REQUEST_TIMEOUT};
use super::interface::Protocol;
use super::repeat::Connection;
use crate::usb::{Port, Setup};
use crate::{Error, Result};

/// The field firmware takes up to 0.3 ms over the last packet of a stream.
const STREAM_TAIL: Duration = Duration::from_micros(300);

pub(crate) trait Relayed: Protocol {
    /// Ends whatever is under way, so that the field requests may follow.
    fn field(&mut self) -> Result<&mut Field>;

    /// Returns once the posted writes have been carried out, as far as the firmware tells.
    fn confirm(&mut self) -> Result<()>;

    /// Arms a download of `len` bytes, if the firmware has a better way to than the request.
    fn arm_download_in_order(&mut self, _len: usize) -> Option<Result<()>> {
        None
    }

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

    fn confirm(&mut self) -> Result<()> {
        self.port().clock().sleep(STREAM_TAIL);
        Ok(())
    }

    fn before_download(&mut self) -> Result<()> {
        self.ready().map(drop)
    }

    fn after_download(&mut self) {
        self.engine.forget_state();
    }
}

impl Field {
    /// The port, for a transfer that the driver will hear nothing of.
    pub fn lend(&mut self) -> Result<&mut Port> {
        Ok(&mut self.ready()?.port)
    }

    /// Notes an arming of the SRAM engine that is made on the lent port.
    pub fn note_arming(&mut self, is_upload: bool) {
        if is_upload { self.engine.forget_state() } else { self.engine.note_armed_download() }
    }

    /// Makes such an arming again, once the engine is idle.
    pub fn rearm(&mut self, setup: Setup, is_upload: bool) -> Result<()> {
        self.risking(Leftover::Anything, |field| {
            field.await_idle_engine()?;
            field.note_arming(is_upload);
            field.port().control_out(setup, &[], REQUEST_TIMEOUT)
        })
    }

    pub fn await_idle_engine(&mut self) -> Result<()> {
        self.ready()?;
        self.engine.wait_until_idle(&mut self.endpoints)
    }

    /// Has the endpoints and the SRAM engine reset before their next use.
    pub fn reset_after(&mut self, cause: &Error) {
        self.endpoints.spoil(Leftover::Anything, Some(cause));
    }
}
