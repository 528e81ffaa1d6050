//! TLPs, streams and the slot, by the field firmware's requests.

use std::time::Duration;

use super::endpoints::{Leftover, POWER, REQUEST_TIMEOUT, VENDOR_IN};
use super::firmware::Field;
use crate::asm24::protocol::interface::{Protocol, read_singly, write_singly};
use crate::asm24::protocol::repeat::{Connection, repeat};
use crate::asm24::protocol::sram_engine::SramEngine;
use crate::asm24::wire::field_request::tlp_payload;
use crate::asm24::wire::registers::{Bank, Telemetry};
use crate::asm24::wire::tlp::{FOUR_GIB, Reply, Tlp};
use crate::usb::Setup;
use crate::{ErrorKind, Result};

const TELEMETRY: u8 = 0xc0;
const TLP: u8 = 0xf0;
/// The last byte of a completion's record, when the firmware's poll ran out.
const NO_FLAG: u8 = 0xff;

/// Early builds never answer the telemetry request.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// The time given to a completion that nobody will fetch.
const COMPLETION_TIME: Duration = Duration::from_millis(1);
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

impl Field {
    fn streaming(&mut self, stream: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.ready()?;
        self.risking(Leftover::Stream, stream)
    }

    /// `operand` is the data of a single TLP, or the dword count of a stream.
    fn issue(&mut self, tlp: Tlp, mode: Mode, operand: u32) -> Result<()> {
        let payload = tlp_payload(tlp.address, operand);
        let value = u16::from_le_bytes([tlp.format_type.byte(), tlp.byte_enables]);
        let outcome = self.ready()?.command(TLP, value, mode as u16, &payload);
        self.endpoints.start_gap();
        outcome.map_err(|error| error.context(tlp))
    }

    fn write_stream(&mut self, address: u64, data: &[u8]) -> Result<()> {
        let tlp = Tlp::memory_write(address, &data[..4]);
        self.issue(tlp, Mode::WriteStream, data.len() as u32 / 4)?;
        let outcome = self.ready()?.port.bulk_out(data, stream_timeout(data));
        self.endpoints.start_gap();
        outcome.map_err(|error| self.endpoints.explain_silence(error).context(tlp))
    }

    fn read_stream(&mut self, first: Tlp, data: &mut [u8]) -> Result<()> {
        self.issue(first, Mode::ReadStream, data.len() as u32 / 4)?;
        self.ready()?.receive(data, stream_timeout(data)).map_err(|error| error.context(first))
    }

    /// How the engine's last request ended, or `None` if the firmware saw no flag at all.
    fn fetch_completion(&mut self, tlp: Tlp) -> Result<Option<Reply>> {
        let (mut answer, mut fetches) = ([0; 8], 0);
        repeat(self, |field| {
            fetches += 1;
            field.ready()?.query(TLP, 0, 0, &mut answer)
        })
        .map_err(|error| error.context(tlp))?;
        Ok(match answer {
            [d0, d1, d2, d3, status, _, _, 0] => {
                Some(Reply::from_completion(status, u32::from_le_bytes([d0, d1, d2, d3])))
            }
            // A good completion can be fetched twice, but the first fetch clears the error flag.
            [.., NO_FLAG] if fetches == 1 => None,
            _ => Some(Reply::Lost),
        })
    }

    /// A dword that a stream fails to read comes back as a copy of the one before. A card that has
    /// stopped answering stays deaf, so such a stream ends in a repeat, and its last read has failed.
    fn check_stream(&mut self, address: u64, data: &[u8]) -> Result<()> {
        let is_repeat = data.last_chunk::<8>().is_none_or(|end| end[..4] == end[4..]);
        if !is_repeat || self.forgets_stream_status {
            return Ok(());
        }
        let last = Tlp::memory_read(address + data.len() as u64 - 4, 4);
        match self.fetch_completion(last)? {
            Some(Reply::Done(dword)) if data.ends_with(&dword.to_le_bytes()) => {}
            Some(Reply::Done(_)) | None => self.forgets_stream_status = true,
            Some(failure) => last.take(failure, &mut [])?,
        }
        Ok(())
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
    fn read_xdata(&mut self, bank: Bank, address: u16, data: &mut [u8]) -> Result<()> {
        self.ready()?.read_xdata(bank, address, data)
    }

    fn write_xdata(&mut self, bank: Bank, address: u16, data: &[u8]) -> Result<()> {
        self.ready()?.write_xdata(bank, address, data)
    }

    fn post(&mut self, tlp: Tlp) -> Result<()> {
        self.issue(tlp, Mode::Single, tlp.data)
    }

    fn request(&mut self, tlp: Tlp) -> Result<Reply> {
        // A request that reports failure may have been sent, and the engine takes one at a time.
        self.issue(tlp, Mode::Single, tlp.data)
            .inspect_err(|_| self.port().clock().sleep(COMPLETION_TIME))?;
        Ok(self.fetch_completion(tlp)?.unwrap_or(Reply::Lost))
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
        while data.len() > 4 && !self.engine.is_download_armed() {
            let (piece, rest) = data.split_at_mut(stream_len(address, data.len()));
            self.streaming(|field| field.read_stream(Tlp::memory_read(address, 4), piece))?;
            self.check_stream(address, piece)?;
            (address, data) = (address + piece.len() as u64, rest);
        }
        read_singly(self, address, data)
    }

    fn skim_config(&mut self, first: Tlp, data: &mut [u8]) -> Result<bool> {
        if self.engine.is_download_armed() {
            return Ok(false);
        }
        self.streaming(|field| field.read_stream(first, data)).map(|()| true)
    }

    fn hides_read_errors(&self) -> bool {
        self.forgets_stream_status
    }

    fn set_power(&mut self, on: bool) -> Result<()> {
        self.ready()?
            .command(POWER, on.into(), 0, &[])
            .map_err(|error| error.context("switching the slot"))
    }

    fn telemetry(&mut self) -> Result<Option<Telemetry>> {
        let may_be_silent = self.port().info().product == "custom v0.1";
        let timeout = if may_be_silent { PROBE_TIMEOUT } else { REQUEST_TIMEOUT };
        let mut record = [0; 5];
        let setup =
            Setup { request_type: VENDOR_IN, request: TELEMETRY, value: 0, index: 0, length: 5 };
        match self.ready()?.port.control_in(setup, &mut record, timeout) {
            Ok(received) => {
                // Early records lack the last byte.
                self.port().require_whole(received, received.max(record.len() - 1))?;
                Ok(Telemetry::decode(&record[..received]))
            }
            Err(error) if may_be_silent && error.kind() == ErrorKind::Timeout => Ok(None),
            Err(error) => {
                Err(self.endpoints.explain_silence(error).context("reading the power monitor"))
            }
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
