//! Trying each [`Shortcut`] on the dock at hand, in a way that no card can notice.

use super::endpoints::{Leftover, REQUEST_TIMEOUT};
use super::firmware::Field;
use super::pairing::Pairing;
use super::sending::{Access, READ_BUFFER};
use crate::asm24::protocol::interface::Protocol;
use crate::asm24::protocol::repeat::{Connection, repeat};
use crate::asm24::protocol::sram_engine::SramEngine;
use crate::asm24::protocol::verdicts::Shortcut;
use crate::asm24::wire::field_request::{Arming, xdata_request};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::{FRONT_PAGE, SECTOR, SLOT, SRAM_SIZE};
use crate::asm24::wire::tlp::{Reply, Tlp};
use crate::pci::Address;
use crate::usb::{Pipe, Request};
use crate::{Error, ErrorKind, Layer, Result};

/// Two read-only registers of the chip's own port, which differ from each other.
const IDS: u16 = 0x00;
const CLASS: u16 = 0x08;
/// Where the last packet of a write stream stays.
const WRITE_BUFFER: u16 = 0x7000;

const OVERLAP_ROUNDS: u8 = 32;
/// The upload that keeps the engine busy while the next is armed takes 0.2 ms at this length.
const LONG_UPLOAD: usize = 128 << 10;
/// The upload that is armed early. It goes to slot 0, the only one that the host can read back, and
/// is longer than the two sectors that docks have been seen to lose.
const CHECKED_UPLOAD: Arming = Arming { is_upload: true, slot: 0, len: 4 * SECTOR };

impl Field {
    /// As [`Protocol::supports`].
    pub(super) fn try_once(&mut self, shortcut: Shortcut) -> Result<Option<bool>> {
        let known = self.journal().verdicts.get(shortcut);
        match shortcut {
            _ if self.engine.is_armed() => Ok(known),
            Shortcut::Pairing if matches!(self.pairing, Pairing::Untried) => {
                let outcome = self.try_pairing();
                self.pairing = match outcome {
                    Ok(Some(true)) => Pairing::after_passed_trial(),
                    _ => Pairing::Off,
                };
                self.record(shortcut, outcome)
            }
            Shortcut::Overlap if known.is_none() => {
                // The first page is what `usbpci sram read` shows, so it is put back.
                let mut saved = [0; CHECKED_UPLOAD.len];
                for (piece, at) in
                    saved.chunks_mut(SECTOR).zip((FRONT_PAGE.xdata..).step_by(SECTOR))
                {
                    repeat(self, |field| field.read_xdata(Bank::Main, at, piece))?;
                }
                let verdict = self.try_overlap(SRAM_SIZE)?;
                repeat(self, |field| field.upload(0, &saved)).map(|()| verdict)
            }
            _ => Ok(known),
        }
    }

    /// Arms short uploads behind long ones, and reads their starts back. It overwrites no more than
    /// the first `room` bytes of the SRAM, which must be more than a slot.
    pub fn try_overlap(&mut self, room: usize) -> Result<Option<bool>> {
        let long = Arming { is_upload: true, slot: 1, len: LONG_UPLOAD.min(room - SLOT) };
        let mut outcome = Ok(true);
        for round in 1..=OVERLAP_ROUNDS {
            let attempt = |field: &mut Self| field.keeps_start(long, round);
            outcome = repeat(self, |field| field.risking(Leftover::Anything, attempt));
            if !matches!(outcome, Ok(true)) {
                break;
            }
        }
        self.record(Shortcut::Overlap, outcome.map(Some))
    }

    fn record(
        &mut self,
        shortcut: Shortcut,
        outcome: Result<Option<bool>>,
    ) -> Result<Option<bool>> {
        match outcome {
            Ok(Some(is_supported)) => self.journal().verdicts.record(shortcut, is_supported),
            // A bad cable says nothing about the dock.
            Err(error) if error.is_transient() => return Ok(None),
            _ => {}
        }
        outcome
    }

    /// Reads read-only registers by paired streams of both kinds. The firmware sends one TLP for
    /// each dword of a write stream whatever the TLP's type, so nothing has to be written.
    fn try_pairing(&mut self) -> Result<Option<bool>> {
        let [ids, class] = [IDS, CLASS].map(|at| Tlp::config_read(Address::default(), at, 4));
        // This also shows that the engine answers. If it did not, a stream would hang.
        let Reply::Done(expected) = repeat(self, |field| field.request(ids))? else {
            return Ok(None);
        };
        let passes = repeat(self, |field| {
            let (pattern, mut read) = (fastrand::u32(..).to_le_bytes(), [0; 4]);
            let mut write = Access::Write(ids, &pattern);
            field.stream_on_trial(&mut write)?;
            if !field.has_arrived(&write)? {
                return Ok(false);
            }
            let buffers = [WRITE_BUFFER, READ_BUFFER].map(|at| xdata_request(at, 4));
            let held = field.endpoints.request_together(&mut buffers.into())?;
            if !held.starts_with(&pattern) {
                return Ok(false);
            }
            // A chip that sends its packet before the firmware has filled it gives what the buffer
            // held. So that must not be the IDs.
            if held.ends_with(&expected.to_le_bytes()) {
                field.stream_on_trial(&mut Access::Read(class, &mut read))?;
            }
            field.stream_on_trial(&mut Access::Read(ids, &mut read))?;
            Ok(read == expected.to_le_bytes())
        })?;
        if !passes {
            self.forget_tlps();
            self.endpoints.note_leftover(Leftover::Stream, None);
        }
        Ok(Some(passes))
    }

    fn stream_on_trial(&mut self, access: &mut Access<'_>) -> Result<()> {
        self.ready()?;
        self.forget_tlps();
        self.stream(access, true)?;
        self.footprint = Some(access.tlps().footprint());
        Ok(())
    }

    /// One round of the trial: whether an upload of `byte`s, armed while `long` is on its way,
    /// arrives with its start.
    fn keeps_start(&mut self, long: Arming, byte: u8) -> Result<bool> {
        self.await_idle_engine()?;
        let port = self.port();
        let mut send = || -> Result<()> {
            for (arming, byte) in [(long, 0), (CHECKED_UPLOAD, byte)] {
                port.control_out(arming.setup(), &[], REQUEST_TIMEOUT)?;
                port.start(Request::BulkOut, vec![byte; arming.len].into(), REQUEST_TIMEOUT)?;
            }
            port.finish(Pipe::BulkOut).and_then(|_| port.finish(Pipe::BulkOut)).map(drop)
        };
        send().inspect_err(|_| self.endpoints.abandon_transfers())?;
        self.engine.forget_state();
        if !self.engine.becomes_idle(&mut self.endpoints)? {
            let message = "the SRAM engine waits for more than an overlapped upload has sent";
            let cause = Error::new(Layer::Bridge, ErrorKind::Timeout, message);
            self.endpoints.note_leftover(Leftover::Anything, Some(&cause));
            return Ok(false);
        }
        let mut start = [0; 4];
        self.read_xdata(Bank::Main, FRONT_PAGE.xdata, &mut start)?;
        Ok(start == [byte; 4])
    }
}
