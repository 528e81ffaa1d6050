//! The field firmware's vendor requests.

use std::time::Duration;

use super::field_sram::Queued;
use super::sram_engine::EngineState;
use super::{Bank, Protocol, SramEngine, read_singly, write_singly};
use crate::asm24::Telemetry;
use crate::asm24::recovery::{Journal, repeat};
use crate::asm24::tlp::{FOUR_GIB, Reply, Tlp};
use crate::usb::{Operation, Port, Setup};
use crate::{Error, ErrorKind, Result};

pub(super) const VENDOR_IN: u8 = 0xc0;
pub(super) const VENDOR_OUT: u8 = 0x40;

const TELEMETRY: u8 = 0xc0;
pub(super) const READ_XDATA: u8 = 0xe4;
const WRITE_XDATA: u8 = 0xe5;
const TLP: u8 = 0xf0;
const POWER: u8 = 0xf3;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Switching on blocks the firmware for up to 2.1 s.
const POWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Early builds never answer the telemetry request.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// The longest stream, about 0.15 s of reading.
const STREAM_LIMIT: usize = 256 << 10;
/// Four times the published cost of a read, the slower direction.
const STREAM_TIME_PER_DWORD: Duration = Duration::from_micros(9);

#[derive(Clone, Copy)]
enum Mode {
    Single,
    WriteStream,
    ReadStream,
}

/// A bridge that runs the field firmware. It has one TLP engine and no tags, so every
/// exchange is finished before the next begins.
pub(crate) struct Field {
    pub(super) port: Port,
    pub(super) engine: EngineState,
    pub(super) queued: Queued,
    pub(super) gap: Duration,
    /// The time before which the firmware may still be busy with the last request.
    quiet_until: Duration,
    /// Whether an unfinished transfer may have left an endpoint or the SRAM engine armed.
    pub(super) needs_clearing: bool,
    /// The same, where it was a TLP stream and the SRAM engine had no part in it.
    pub(super) has_broken_stream: bool,
    /// The failure behind either, for the journal.
    pub(super) trouble: Option<Error>,
    pub(super) journal: Journal,
}

impl Field {
    pub fn claim(mut port: Port, gap: Duration) -> Result<Self> {
        port.perform(Operation::Claim)?;
        let mut field = Self { gap, ..Self::observe(port) };
        field.take_over()?;
        Ok(field)
    }

    /// Only XDATA reads and telemetry may be used: they are safe beside the owner's traffic.
    pub fn observe(port: Port) -> Self {
        Self {
            port,
            engine: EngineState::Unknown,
            queued: Queued::default(),
            gap: Duration::ZERO,
            quiet_until: Duration::ZERO,
            needs_clearing: false,
            has_broken_stream: false,
            trouble: None,
            journal: Journal::default(),
        }
    }

    /// The port, once the firmware is ready for another transfer.
    pub(super) fn ready(&mut self) -> Result<&mut Port> {
        self.finish_streaming()?;
        let clock = self.port.clock();
        clock.sleep(self.quiet_until.saturating_sub(clock.now()));
        if self.needs_clearing || self.has_broken_stream {
            self.clear()?;
        }
        Ok(&mut self.port)
    }

    fn keep_gap(&mut self) {
        self.quiet_until = self.port.clock().now().saturating_add(self.gap);
    }

    /// Runs a step that, if it fails, leaves the endpoints in an unknown state.
    pub(super) fn armed<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        step(self).inspect_err(|error| {
            self.needs_clearing = true;
            self.trouble = Some(error.clone());
        })
    }

    fn streaming(&mut self, stream: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.ready()?;
        stream(self).inspect_err(|error| {
            self.has_broken_stream = true;
            self.trouble = Some(error.clone());
        })
    }

    pub(super) fn command(
        &mut self,
        request: u8,
        value: u16,
        index: u16,
        data: &[u8],
    ) -> Result<()> {
        let length = data.len() as u16;
        let setup = Setup { request_type: VENDOR_OUT, request, value, index, length };
        let timeout = if request == POWER { POWER_TIMEOUT } else { REQUEST_TIMEOUT };
        self.ready()?.control_out(setup, data, timeout).map_err(|error| self.explain_silence(error))
    }

    fn query(&mut self, request: u8, value: u16, index: u16, data: &mut [u8]) -> Result<()> {
        let length = data.len() as u16;
        let setup = Setup { request_type: VENDOR_IN, request, value, index, length };
        let received = self.ready()?.control_in(setup, data, REQUEST_TIMEOUT);
        let received = received.map_err(|error| self.explain_silence(error))?;
        self.port.require_whole(received, data.len())
    }

    pub(super) fn receive(&mut self, data: &mut [u8], timeout: Duration) -> Result<()> {
        let received = self.ready()?.bulk_in(data, timeout);
        let received = received.map_err(|error| self.explain_silence(error))?;
        self.port.require_whole(received, data.len())
    }

    /// `operand` is the data of a single TLP, or the dword count of a stream.
    fn issue(&mut self, tlp: Tlp, mode: Mode, operand: u32) -> Result<()> {
        let mut payload = [0; 12];
        payload[..8].copy_from_slice(&tlp.address.to_le_bytes());
        payload[8..].copy_from_slice(&operand.to_le_bytes());
        let value = u16::from_le_bytes([tlp.format_type.byte(), tlp.byte_enables]);
        let outcome = self.command(TLP, value, mode as u16, &payload);
        self.keep_gap();
        outcome.map_err(|error| error.context(tlp))
    }

    fn write_stream(&mut self, address: u64, data: &[u8]) -> Result<()> {
        let tlp = Tlp::memory_write(address, &data[..4]);
        self.issue(tlp, Mode::WriteStream, data.len() as u32 / 4)?;
        let outcome = self.ready()?.bulk_out(data, stream_timeout(data));
        self.keep_gap();
        outcome.map_err(|error| self.explain_silence(error).context(tlp))
    }

    fn read_stream(&mut self, address: u64, data: &mut [u8]) -> Result<()> {
        let tlp = Tlp::memory_read(address, 4);
        self.issue(tlp, Mode::ReadStream, data.len() as u32 / 4)?;
        self.receive(data, stream_timeout(data)).map_err(|error| error.context(tlp))
    }
}

fn stream_timeout(data: &[u8]) -> Duration {
    REQUEST_TIMEOUT + STREAM_TIME_PER_DWORD * (data.len() as u32 / 4)
}

/// How much of `len` bytes at `address` one stream may carry. Its header size is fixed, so it
/// must not cross the 4 GiB line.
fn stream_len(address: u64, len: usize) -> usize {
    let to_line = FOUR_GIB.checked_sub(address).filter(|&room| room > 0).unwrap_or(u64::MAX);
    (len.min(STREAM_LIMIT) as u64).min(to_line) as usize
}

impl Protocol for Field {
    fn port(&mut self) -> &mut Port {
        &mut self.port
    }

    fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }

    fn read_xdata(&mut self, bank: Bank, address: u16, data: &mut [u8]) -> Result<()> {
        // More than one packet gets no terminator, and 255 is the most seen on hardware.
        let limit = if self.port.speed().is_super() { 255 } else { 64 };
        for (index, piece) in data.chunks_mut(limit).enumerate() {
            let at = address + (index * limit) as u16;
            self.query(READ_XDATA, at, (bank as u16) << 8, piece)
                .map_err(|error| error.context(format_args!("reading XDATA {at:#06x}")))?;
        }
        Ok(())
    }

    fn write_xdata(&mut self, bank: Bank, address: u16, data: &[u8]) -> Result<()> {
        for (&byte, at) in data.iter().zip(address..=u16::MAX) {
            self.command(WRITE_XDATA, at, u16::from_le_bytes([byte, bank as u8]), &[])
                .map_err(|error| error.context(format_args!("writing XDATA {at:#06x}")))?;
        }
        Ok(())
    }

    fn post(&mut self, tlp: Tlp) -> Result<()> {
        self.issue(tlp, Mode::Single, tlp.data)
    }

    fn request(&mut self, tlp: Tlp) -> Result<Reply> {
        self.issue(tlp, Mode::Single, tlp.data)?;
        let mut answer = [0; 8];
        // A good completion can be fetched twice. The error flag cannot, but the second fetch
        // then runs out, which reads as lost all the same.
        repeat(self, |field| field.query(TLP, 0, 0, &mut answer))
            .map_err(|error| error.context(tlp))?;
        Ok(match answer {
            [d0, d1, d2, d3, status, _, _, 0] => {
                Reply::from_completion(status, u32::from_le_bytes([d0, d1, d2, d3]))
            }
            _ => Reply::Lost,
        })
    }

    fn write_dwords(&mut self, mut address: u64, mut data: &[u8]) -> Result<()> {
        while data.len() > 4 {
            let (piece, rest) = data.split_at(stream_len(address, data.len()));
            self.streaming(|field| field.write_stream(address, piece))?;
            (address, data) = (address + piece.len() as u64, rest);
        }
        write_singly(self, address, data)
    }

    fn read_dwords(&mut self, mut address: u64, mut data: &mut [u8]) -> Result<()> {
        // An armed download owns the IN endpoint.
        while data.len() > 4 && self.engine != EngineState::DownloadArmed {
            let (piece, rest) = data.split_at_mut(stream_len(address, data.len()));
            self.streaming(|field| field.read_stream(address, piece))?;
            (address, data) = (address + piece.len() as u64, rest);
        }
        read_singly(self, address, data)
    }

    fn hides_read_errors(&self) -> bool {
        true
    }

    fn set_power(&mut self, on: bool) -> Result<()> {
        self.command(POWER, on.into(), 0, &[]).map_err(|error| error.context("switching the slot"))
    }

    fn telemetry(&mut self) -> Result<Option<Telemetry>> {
        let may_be_silent = self.port.info().product == "custom v0.1";
        let timeout = if may_be_silent { PROBE_TIMEOUT } else { REQUEST_TIMEOUT };
        let mut record = [0; 5];
        let setup =
            Setup { request_type: VENDOR_IN, request: TELEMETRY, value: 0, index: 0, length: 5 };
        match self.ready()?.control_in(setup, &mut record, timeout) {
            Ok(received) => {
                // Early records lack the last byte.
                self.port.require_whole(received, received.max(record.len() - 1))?;
                Ok(Telemetry::decode(&record[..received]))
            }
            Err(error) if may_be_silent && error.kind() == ErrorKind::Timeout => Ok(None),
            Err(error) => Err(self.explain_silence(error).context("reading the power monitor")),
        }
    }

    fn sram(&mut self) -> Option<&mut dyn SramEngine> {
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_are_bounded_and_stop_at_the_4_gib_line() {
        assert_eq!(stream_len(0x1000_0000, 1 << 20), STREAM_LIMIT);
        assert_eq!(stream_len(FOUR_GIB - 8, 64), 8);
        assert_eq!(stream_len(FOUR_GIB, 64), 64);
    }
}
