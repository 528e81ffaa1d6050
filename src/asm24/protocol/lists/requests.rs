//! What the driver asks of the usbpci firmware, as lists or as field requests.

use std::ops::Range;
use std::time::Duration;

use super::pipeline::Lists;
use crate::Result;
use crate::asm24::protocol::batch_runner::BatchRunner;
use crate::asm24::protocol::extensions;
use crate::asm24::protocol::interface::Protocol;
use crate::asm24::protocol::journal::Journal;
use crate::asm24::protocol::repeat::Connection;
use crate::asm24::protocol::sram_engine::SramEngine;
use crate::asm24::protocol::verdicts::Shortcut;
use crate::asm24::wire::list::{Cause, Op};
use crate::asm24::wire::registers::{Bank, Telemetry};
use crate::asm24::wire::tlp::{Reply, Tlp};
use crate::usb::Port;

/// How much of a long access is encoded at a time.
const PIECE: usize = 64 << 10;
/// From here up, XDATA holds nothing that lists themselves change.
const UNDISTURBED: u16 = 0xa000;
/// The page in which cards keep fences.
const FENCES: Range<usize> = 0xa800..0xb000;
/// XDATA that is plain memory, so that writing it cannot upset the list that does so.
const WINDOWS: [Range<usize>; 3] = [0xa000..0xb200, 0xb800..0xc000, 0xf000..0x1_0000];

const POWER: u8 = 0xf3;
const WITHOUT_WAITING: u16 = 1;
/// The firmware restarts 10 ms after it has agreed to.
const RESTART_TIME: Duration = Duration::from_millis(20);

fn lies_in(range: &Range<usize>, address: u16, len: usize) -> bool {
    range.start <= address.into() && usize::from(address) + len <= range.end
}

impl Connection for Lists {
    fn port(&mut self) -> &mut Port {
        self.field.endpoints.port()
    }

    fn journal(&mut self) -> &mut Journal {
        self.field.journal()
    }
}

impl Protocol for Lists {
    fn read_xdata(&mut self, bank: Bank, address: u16, data: &mut [u8]) -> Result<()> {
        // A list would be answered only after all queued uploads, and the wire would then be idle
        // until the next. So a fence is read by a control request.
        if self.is_uploading() && bank == Bank::Main && lies_in(&FENCES, address, data.len()) {
            return self.read_beside_lists(address, data);
        }
        let is_disturbed = bank == Bank::Main && address < UNDISTURBED;
        if self.is_closed() || is_disturbed || self.is_engine_armed() {
            return self.field()?.read_xdata(bank, address, data);
        }
        let mut done = 0;
        while done < data.len() {
            let len = (data.len() - done).min(self.backlog.room_for_results());
            self.backlog.push(Op::ReadXdata { bank, address: address + done as u16, len }, &[]);
            done += len;
        }
        self.run_lists()?;
        data.copy_from_slice(&self.results[..data.len()]);
        Ok(())
    }

    fn write_xdata(&mut self, bank: Bank, address: u16, data: &[u8]) -> Result<()> {
        let is_memory = WINDOWS.iter().any(|window| lies_in(window, address, data.len()));
        // A download's gates are single bytes, and the lists would have to close again at once.
        let is_not_worth_it =
            self.is_closed() && data.len() == 1 || data.len() <= 4 && self.stays_closed();
        if bank != Bank::Main || !is_memory || is_not_worth_it || self.is_engine_armed() {
            return self.field()?.write_xdata(bank, address, data);
        }
        self.backlog.push_xdata_writes(address, data);
        self.run_lists()
    }

    fn post(&mut self, tlp: Tlp) -> Result<()> {
        if self.posts_by_requests() || self.stays_closed() {
            return self.field.post(tlp);
        }
        self.backlog.push_write(tlp);
        self.post_if_long()
    }

    fn request(&mut self, tlp: Tlp) -> Result<Reply> {
        if self.is_engine_armed() || self.stays_closed() {
            return self.field()?.request(tlp);
        }
        let number = self.backlog.op_count;
        let is_write = tlp.format_type.has_data();
        let op = if is_write { Op::WriteConfig(tlp) } else { Op::Read { first: tlp, dwords: 1 } };
        self.backlog.push(op, &[]);
        let Some(failure) = self.exchange()? else {
            return Ok(Reply::Done(
                self.results.first_chunk().map_or(0, |d| u32::from_le_bytes(*d)),
            ));
        };
        match failure.cause {
            Cause::Completion(reply) if failure.number == number => Ok(reply),
            _ => Err(failure.into()),
        }
    }

    fn write_dwords(&mut self, address: u64, data: &[u8]) -> Result<()> {
        if self.posts_by_requests() || data.len() == 4 && self.stays_closed() {
            return self.field.write_dwords(address, data);
        }
        data.chunks(PIECE).zip((address..).step_by(PIECE)).try_for_each(|(piece, at)| {
            self.backlog.push_writes(at, piece);
            self.post_if_long()
        })
    }

    fn read_dwords(&mut self, address: u64, data: &mut [u8]) -> Result<()> {
        if self.is_engine_armed() || data.len() == 4 && self.stays_closed() {
            return self.field()?.read_dwords(address, data);
        }
        data.chunks_mut(PIECE).zip((address..).step_by(PIECE)).try_for_each(|(piece, at)| {
            self.backlog.push_reads(at, piece.len());
            // The results begin with another dword if `Relayed::watch` came before this read.
            self.run_lists()?;
            piece.copy_from_slice(&self.results[self.results.len() - piece.len()..]);
            Ok(())
        })
    }

    fn skim_config(&mut self, first: Tlp, data: &mut [u8]) -> Result<bool> {
        if self.is_engine_armed() {
            return Ok(false);
        }
        let number = self.backlog.op_count;
        for address in (first.address..).step_by(4).take(data.len() / 4) {
            self.backlog.push(Op::Read { first: Tlp { address, ..first }, dwords: 1 }, &[]);
        }
        match self.exchange()? {
            None => data.copy_from_slice(&self.results),
            Some(failure) if failure.number >= number => return Ok(false),
            Some(failure) => return Err(failure.into()),
        }
        Ok(true)
    }

    fn supports(&mut self, shortcut: Shortcut) -> Result<Option<bool>> {
        if shortcut == Shortcut::Pairing { Ok(None) } else { self.field()?.supports(shortcut) }
    }

    fn send(&mut self) -> Result<()> {
        if self.backlog.has_unsent() { self.post_lists() } else { Ok(()) }
    }

    fn set_power(&mut self, on: bool) -> Result<()> {
        // Writes to a dead link must not stand in the way of reviving it.
        if let Err(error) = self.field() {
            tracing::warn!("writes from before the slot was switched may be lost: {error}");
        }
        self.field()?
            .ready()?
            .command(POWER, on.into(), WITHOUT_WAITING, &[])
            .map_err(|error| error.context("switching the slot"))
    }

    fn restart(&mut self) -> Result<()> {
        let port = &mut self.field()?.ready()?.port;
        extensions::restart(port).map(|()| port.clock().sleep(RESTART_TIME))
    }

    fn telemetry(&mut self) -> Result<Option<Telemetry>> {
        self.field()?.telemetry()
    }

    fn sram(&mut self) -> Option<&mut dyn SramEngine> {
        Some(self)
    }

    fn batches(&mut self) -> Option<&mut dyn BatchRunner> {
        if self.is_engine_armed() { None } else { Some(self) }
    }
}
