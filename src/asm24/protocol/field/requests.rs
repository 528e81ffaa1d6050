//! TLPs, streams and the slot, by the field firmware's requests.

use std::time::Duration;

use super::endpoints::{POWER, REQUEST_TIMEOUT};
use super::firmware::Field;
use super::footprint::Tlps;
use super::sending::Access;
use crate::asm24::protocol::interface::{Protocol, read_singly, write_singly};
use crate::asm24::protocol::repeat::Connection;
use crate::asm24::protocol::sram_engine::SramEngine;
use crate::asm24::protocol::verdicts::Shortcut;
use crate::asm24::wire::field_request::VENDOR_IN;
use crate::asm24::wire::registers::{Bank, Telemetry};
use crate::asm24::wire::sram_map::is_in_window;
use crate::asm24::wire::tlp::{FOUR_GIB, Reply, Tlp};
use crate::usb::Setup;
use crate::{ErrorKind, Result};

const TELEMETRY: u8 = 0xc0;

/// Early builds never answer the telemetry request.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// The longest stream, about 0.15 s of reading.
const STREAM_LIMIT: usize = 256 << 10;

impl Field {
    /// Whether to send `tlp` as a stream of one dword. After an error it could not be told from the
    /// last access, which had the same address. A stream leaves the address 4 higher, which spares
    /// the extra request of `make_distinct`.
    fn repeats_as_stream(&mut self, tlp: Tlp) -> bool {
        tlp.is_memory()
            && tlp.byte_enables == 0x0f
            && self.data_register.is_some()
            && self.would_hide(Tlps { first: tlp, dwords: None })
    }

    fn write_stream(&mut self, address: u64, data: &[u8]) -> Result<()> {
        self.carry_out(Access::Write(Tlp::memory_write(address, &data[..4]), data))?;
        self.data_register = data.last_chunk().map(|&dword| u32::from_le_bytes(dword));
        Ok(())
    }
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
        if !is_in_window(address) {
            self.forget_tlps();
        }
        self.ready()?.write_xdata(bank, address, data)
    }

    fn post(&mut self, tlp: Tlp) -> Result<()> {
        if !self.engine.is_upload_armed() && self.repeats_as_stream(tlp) {
            return self.write_stream(tlp.address, &tlp.data.to_le_bytes());
        }
        self.carry_out(Access::Single(tlp))?;
        self.data_register = Some(tlp.data);
        Ok(())
    }

    fn request(&mut self, tlp: Tlp) -> Result<Reply> {
        if !self.engine.is_armed() && !self.forgets_stream_status && self.repeats_as_stream(tlp) {
            return self.read_stream(tlp.address, &mut [0; 4]);
        }
        self.request_singly(tlp)
    }

    fn write_dwords(&mut self, mut address: u64, mut data: &[u8]) -> Result<()> {
        while data.len() > 4 && !self.engine.is_upload_armed() {
            let (piece, rest) = data.split_at(stream_len(address, data.len()));
            self.write_stream(address, piece)?;
            (address, data) = (address + piece.len() as u64, rest);
        }
        write_singly(self, address, data)
    }

    fn read_dwords(&mut self, mut address: u64, mut data: &mut [u8]) -> Result<()> {
        // The firmware keeps only one packet, so only that much can be fetched again.
        let most = if self.is_harmless() { usize::MAX } else { self.port().speed().bulk_packet() };
        while data.len() > 4 && !self.engine.is_armed() {
            let (piece, rest) = data.split_at_mut(stream_len(address, data.len().min(most)));
            let reply = self.read_stream(address, piece)?;
            (address, data) = (address + piece.len() as u64, rest);
            Tlp::memory_read(address - 4, 4).take(reply, &mut [0; 4])?;
        }
        read_singly(self, address, data)
    }

    fn skim_config(&mut self, first: Tlp, data: &mut [u8]) -> Result<bool> {
        if self.engine.is_armed() {
            return Ok(false);
        }
        self.attempt(&mut Access::Read(first, data), false).map(|()| true)
    }

    fn supports(&mut self, shortcut: Shortcut) -> Result<Option<bool>> {
        self.try_once(shortcut)
    }

    fn send(&mut self) -> Result<()> {
        self.send_held_xdata()
    }

    fn hides_read_errors(&self) -> bool {
        self.forgets_stream_status
    }

    fn set_power(&mut self, on: bool) -> Result<()> {
        self.forget_tlps();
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
