//! One attempt at an access: its request, and a stream's bulk transfer.

use std::time::Duration;

use super::endpoints::{Leftover, REQUEST_TIMEOUT};
use super::firmware::Field;
use super::footprint::{Tlps, read_address};
use super::pairing::Pairing;
use crate::asm24::protocol::repeat::Connection;
use crate::asm24::protocol::verdicts::Shortcut;
use crate::asm24::wire::field_request::{TlpMode, tlp_request};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::tlp::Tlp;
use crate::usb::{Pipe, Request};
use crate::{Error, ErrorKind, Layer, Result};

/// Where the firmware keeps the last packet of a read stream.
pub(super) const READ_BUFFER: u16 = 0x8000;
/// The firmware may still be working on a request or packet whose transfer has ended.
pub(super) const SETTLE_TIME: Duration = Duration::from_millis(1);
/// Four times the published cost of a read, the slower direction.
const STREAM_TIME_PER_DWORD: Duration = Duration::from_micros(9);
/// How much of a read stream an audit compares.
const AUDITED_BYTES: usize = 16;

/// What one TLP request (F0) does. `Write` and `Read` are streams of whole dwords, given with their
/// first TLP.
pub(super) enum Access<'a> {
    Single(Tlp),
    Write(Tlp, &'a [u8]),
    Read(Tlp, &'a mut [u8]),
}

impl Access<'_> {
    pub fn tlps(&self) -> Tlps {
        match self {
            Self::Single(tlp) => Tlps { first: *tlp, dwords: None },
            Self::Write(first, data) => Tlps { first: *first, dwords: Some(data.len() / 4) },
            Self::Read(first, data) => Tlps { first: *first, dwords: Some(data.len() / 4) },
        }
    }

    fn pipe(&self) -> Pipe {
        match self {
            Self::Single(_) => Pipe::Control,
            Self::Write(..) => Pipe::BulkOut,
            Self::Read(..) => Pipe::BulkIn,
        }
    }

    /// What a stream that goes wrong may leave on the endpoints.
    pub fn leftover(&self) -> Leftover {
        if self.pipe() == Pipe::BulkOut { Leftover::WriteStream } else { Leftover::Stream }
    }
}

impl Field {
    /// Sends `access` once. With `may_pair`, a stream takes one round trip if the dock supports
    /// that.
    pub(super) fn attempt(&mut self, access: &mut Access<'_>, may_pair: bool) -> Result<()> {
        self.ready()?;
        self.forget_tlps();
        let tlps = access.tlps();
        let is_stream = tlps.dwords.is_some();
        let is_paired = is_stream && may_pair && self.pairing.pairs_next();
        let outcome = match access {
            Access::Single(tlp) => self.issue(*tlp, TlpMode::Single, tlp.data),
            _ if is_paired => self.stream_paired(access),
            _ => self.stream(access, false),
        };
        outcome.map_err(|error| {
            self.port().clock().sleep(SETTLE_TIME);
            error.context(tlps.first)
        })?;
        self.footprint = Some(tlps.footprint());
        Ok(())
    }

    pub(super) fn issue(&mut self, tlp: Tlp, mode: TlpMode, operand: u32) -> Result<()> {
        self.start_request(tlp, mode, operand)?;
        self.finish(Pipe::Control)
    }

    pub(super) fn stream(&mut self, access: &mut Access<'_>, is_paired: bool) -> Result<()> {
        let (pipe, Tlps { first, dwords }) = (access.pipe(), access.tlps());
        let dwords = dwords.unwrap_or(0) as u32;
        let timeout = REQUEST_TIMEOUT + STREAM_TIME_PER_DWORD * dwords;
        self.risking(access.leftover(), |field| {
            let (mode, request, data) = match access {
                Access::Write(_, data) => (TlpMode::WriteStream, Request::BulkOut, *data),
                _ => {
                    (TlpMode::ReadStream, Request::BulkIn { length: 4 * dwords as usize }, &[][..])
                }
            };
            field.start_request(first, mode, dwords)?;
            if !is_paired {
                field.finish(Pipe::Control)?;
                field.endpoints.wait_out_gap();
            }
            field.port().start_with(request, data, timeout)?;
            if is_paired {
                field.finish(Pipe::Control).inspect_err(|_| field.port().abandon(pipe))?;
            }
            let Access::Read(_, data) = access else { return field.finish(pipe) };
            let outcome = field.port().finish_into(pipe, data);
            outcome.map_err(|error| field.endpoints.explain_silence(error))
        })
    }

    fn stream_paired(&mut self, access: &mut Access<'_>) -> Result<()> {
        self.stream(access, true).inspect_err(|_| self.pairing.note_failure())?;
        if !self.pairing.is_audit_due(access.pipe()) {
            return Ok(());
        }
        if self.has_arrived(access)? {
            self.pairing.note_passed_audit(access.pipe());
            return Ok(());
        }
        let pairing = std::mem::take(&mut self.pairing);
        self.journal().verdicts.record(Shortcut::Pairing, false);
        let message = format!("the bridge mishandles {}", Shortcut::Pairing);
        let error = Error::new(Layer::Usb, ErrorKind::Io, message);
        self.endpoints.note_leftover(Leftover::Stream, Some(&error));
        Err(match pairing {
            Pairing::On(audits) if audits.has_trusted => error
                .context("earlier accesses may have gone wrong")
                .with_kind(ErrorKind::Indeterminate)
                .advise("start again; this dock now gets the request first"),
            // The caller sends this one again, as after any USB error.
            _ => error,
        })
    }

    /// Whether the firmware has sent all that was written, or holds what the host has received.
    pub(super) fn has_arrived(&mut self, access: &Access<'_>) -> Result<bool> {
        if let Access::Read(_, data) = access {
            let mut held = vec![0; data.len().min(AUDITED_BYTES)];
            self.endpoints.read_xdata(Bank::Main, READ_BUFFER, &mut held)?;
            return Ok(data.starts_with(&held));
        }
        // The firmware serves a request before a packet, so the first look may come too early.
        let end = access.tlps().footprint().address;
        let clock = self.port().clock().clone();
        let look = || Ok((read_address(&mut self.endpoints)? == end).then_some(()));
        Ok(clock.poll(SETTLE_TIME, look)?.is_some())
    }

    fn start_request(&mut self, tlp: Tlp, mode: TlpMode, operand: u32) -> Result<()> {
        let (setup, payload) = tlp_request(tlp, mode, operand);
        self.port().start_control(setup, &payload, REQUEST_TIMEOUT)
    }

    /// Waits for an F0 request or a write stream's data.
    fn finish(&mut self, pipe: Pipe) -> Result<()> {
        let outcome = self.port().finish(pipe);
        self.endpoints.start_gap();
        let buffer = outcome.map_err(|error| self.endpoints.explain_silence(error))?;
        self.port().recycle(buffer);
        Ok(())
    }
}
