//! Reads, and finding out whether the card has answered them.
//!
//! A single read has a status. A stream has none: a dword that it fails to read comes back as
//! whatever the engine's data register held. A card that has stopped answering thus gives a run of
//! equal dwords, and only then is the status of the stream's last read fetched.

use super::firmware::{Field, UncheckedZeros};
use super::footprint::Answer;
use super::sending::Access;
use crate::Result;
use crate::asm24::protocol::repeat::repeat;
use crate::asm24::wire::tlp::{Reply, Tlp};

const TLP: u8 = 0xf0;
/// The last byte of a completion's record, when the firmware's poll ran out.
const NO_FLAG: u8 = 0xff;
/// A stream needs no check if its value changed within this many dwords of its end. The change
/// proves that the card answered 7 µs earlier, and the next read would show that it has stopped.
const SHORT_RUN: usize = 4;

impl Field {
    /// Sends a request that is not posted, and fetches its completion.
    pub(super) fn request_singly(&mut self, tlp: Tlp) -> Result<Reply> {
        self.carry_out(Access::Single(tlp))?;
        let footprint = self.footprint.take();
        let reply = self.fetch_completion(tlp)?.unwrap_or(Reply::Lost);
        self.footprint = footprint.filter(|_| matches!(reply, Reply::Done(_)));
        if let (Reply::Done(dword), false) = (reply, tlp.format_type.has_data()) {
            self.data_register = Some(dword);
            if tlp.is_memory() {
                self.unchecked_zeros.credit = self.unchecked_zeros.allowed;
            }
        }
        Ok(reply)
    }

    /// Reads whole dwords, and returns how the last read ended, as far as the firmware tells.
    pub(super) fn read_stream(&mut self, address: u64, data: &mut [u8]) -> Result<Reply> {
        let held = self.data_register;
        self.carry_out(Access::Read(Tlp::memory_read(address, 4), data))?;
        let dwords = data.as_chunks().0.iter().rev().map(|&dword| u32::from_le_bytes(dword));
        let last = dwords.clone().next().unwrap_or(0);
        self.data_register = Some(last);
        let run = dwords.chain(held).take(SHORT_RUN + 1).position(|dword| dword != last);
        let is_harmless = self.is_harmless();
        let zeros = &mut self.unchecked_zeros;
        if run.is_some() {
            zeros.credit = zeros.allowed;
        } else if last == 0 && is_harmless && zeros.credit > 0 {
            zeros.credit -= 1;
        } else {
            return self.check_last_read(address + data.len() as u64 - 4, last);
        }
        Ok(Reply::Done(last))
    }

    /// If the last access was a read of zeros that went unchecked, checks it now.
    pub fn check_zeros(&mut self) -> Result<()> {
        let UncheckedZeros { allowed, credit } = self.unchecked_zeros;
        let is_last = self.data_register == Some(0) && credit < allowed;
        let Some(footprint) = self.footprint.filter(|it| is_last && it.answer == Answer::Data)
        else {
            return Ok(());
        };
        let tlp = Tlp::memory_read(footprint.address.wrapping_sub(4), 4);
        tlp.take(self.check_last_read(tlp.address, 0)?, &mut [0; 4])
    }

    /// Fetches the status of a stream's last read, which gave `last`.
    fn check_last_read(&mut self, address: u64, last: u32) -> Result<Reply> {
        self.unchecked_zeros.credit = 0;
        if !self.forgets_stream_status {
            match self.fetch_completion(Tlp::memory_read(address, 4))? {
                Some(Reply::Done(dword)) if dword == last => {}
                Some(Reply::Done(_)) | None => self.forgets_stream_status = true,
                Some(failure) => {
                    self.forget_tlps();
                    return Ok(failure);
                }
            }
        }
        self.unchecked_zeros.credit = self.unchecked_zeros.allowed;
        Ok(Reply::Done(last))
    }

    /// How the engine's last request ended, or `None` if the firmware saw no flag at all.
    pub(super) fn fetch_completion(&mut self, tlp: Tlp) -> Result<Option<Reply>> {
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
}
