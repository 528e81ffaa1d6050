//! The usbpci firmware's command lists.
//!
//! Accesses become operations in numbered lists, which queue on the bulk OUT endpoint. Only a list
//! that reads is answered, and its reply speaks for all lists before it. Whatever else needs the
//! bulk endpoints closes the lists first, and is left to the field requests.

mod backlog;
mod batch;
mod exchange;
pub(crate) mod requests;
mod resync;
mod uploads;
mod wire;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use self::backlog::Backlog;
use self::wire::{Cause, MOST_DWORDS, Op, TLP_HEADER, XDATA_HEADER};
use super::sram_engine::EngineState;
use super::{Bank, BatchRunner, Field, Owner, Protocol, SramEngine};
use crate::Result;
use crate::asm24::recovery::Journal;
use crate::asm24::tlp::{FOUR_GIB, Reply, Tlp};
use crate::asm24::{Options, Telemetry};
use crate::usb::{Buffer, Port};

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

/// A bridge that runs the usbpci firmware.
pub(crate) struct Lists {
    field: Field,
    backlog: Backlog,
    /// What the last exchange read.
    results: Vec<u8>,
    /// The OUT transfers in flight: lists, or a lane's data.
    sending: VecDeque<Option<Owner>>,
    uploaded: VecDeque<(Owner, Result<Buffer>)>,
    is_open: bool,
    knows_sequence: bool,
    /// Whether an upload may be on its way into the SRAM. The firmware holds lists back for it.
    is_landing: bool,
    /// How often an error has had the endpoints, and with them the SRAM engine, reset.
    resets: u64,
    self_rearm: bool,
}

impl Lists {
    pub fn new(field: Field, options: &Options) -> Self {
        Self {
            backlog: Backlog::new(field.port.speed().bulk_packet()),
            field,
            results: Vec::new(),
            sending: VecDeque::new(),
            uploaded: VecDeque::new(),
            is_open: false,
            knows_sequence: false,
            is_landing: false,
            resets: 0,
            self_rearm: options.self_rearm,
        }
    }

    /// An armed download has the IN endpoint, so no list could be answered.
    fn is_downloading(&self) -> bool {
        self.field.engine == EngineState::DownloadArmed
    }

    fn is_closed(&self) -> bool {
        !self.is_open && self.backlog.is_empty() && !self.is_landing
    }

    fn push_write(&mut self, tlp: Tlp) {
        self.backlog.push(Op::Write { first: tlp, dwords: 1 }, &tlp.data.to_le_bytes());
    }

    fn push_writes(&mut self, mut address: u64, mut data: &[u8]) {
        while let Some(dword) = data.first_chunk::<4>() {
            let first = Tlp::memory_write(address, dword);
            let run = &data[..run_len(address, data.len())];
            let mut len = run.len().min(self.backlog.room_for_data(TLP_HEADER));
            if run.len() > 4 && run.as_chunks().0.iter().all(|other| other == dword) {
                len = run.len();
                self.backlog.push(Op::Fill { first, dwords: len / 4 }, &[]);
            } else {
                self.backlog.push(Op::Write { first, dwords: len / 4 }, &run[..len]);
            }
            (address, data) = (address + len as u64, &data[len..]);
        }
    }

    fn push_reads(&mut self, mut address: u64, mut left: usize) {
        while left > 0 {
            let len = run_len(address, left).min(self.backlog.room_for_results());
            let first = Tlp::memory_read(address, 4);
            self.backlog.push(Op::Read { first, dwords: len / 4 }, &[]);
            (address, left) = (address + len as u64, left - len);
        }
    }
}

/// How much of `len` bytes one operation may carry. Its header size changes at the 4 GiB line.
fn run_len(address: u64, len: usize) -> usize {
    let to_line = if address < FOUR_GIB { FOUR_GIB - address } else { u64::MAX };
    to_line.min(len.min(4 * MOST_DWORDS) as u64) as usize
}

fn lies_in(range: &Range<usize>, address: u16, len: usize) -> bool {
    range.start <= address.into() && usize::from(address) + len <= range.end
}

impl Protocol for Lists {
    fn port(&mut self) -> &mut Port {
        &mut self.field.port
    }

    fn journal(&mut self) -> &mut Journal {
        &mut self.field.journal
    }

    fn read_xdata(&mut self, bank: Bank, address: u16, data: &mut [u8]) -> Result<()> {
        // A list would queue behind the uploads, and the wire would run dry after it.
        if self.is_uploading() && bank == Bank::Main && lies_in(&FENCES, address, data.len()) {
            return self.read_beside_uploads(address, data);
        }
        if self.is_closed() || (bank == Bank::Main && address < UNDISTURBED) {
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
        let is_not_worth_it = self.is_closed() && data.len() == 1;
        if bank != Bank::Main || !is_memory || is_not_worth_it || self.is_downloading() {
            return self.field()?.write_xdata(bank, address, data);
        }
        let mut done = 0;
        while done < data.len() {
            let len = (data.len() - done).min(self.backlog.room_for_data(XDATA_HEADER));
            let op = Op::WriteXdata { bank, address: address + done as u16, len };
            self.backlog.push(op, &data[done..done + len]);
            done += len;
        }
        self.run_lists()
    }

    fn post(&mut self, tlp: Tlp) -> Result<()> {
        if self.is_downloading() {
            return self.field.post(tlp);
        }
        self.push_write(tlp);
        self.post_if_long()
    }

    fn request(&mut self, tlp: Tlp) -> Result<Reply> {
        if self.is_downloading() {
            return self.field.request(tlp);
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
        if self.is_downloading() {
            return self.field.write_dwords(address, data);
        }
        data.chunks(PIECE).zip((address..).step_by(PIECE)).try_for_each(|(piece, at)| {
            self.push_writes(at, piece);
            self.post_if_long()
        })
    }

    fn read_dwords(&mut self, address: u64, data: &mut [u8]) -> Result<()> {
        if self.is_downloading() {
            return self.field.read_dwords(address, data);
        }
        data.chunks_mut(PIECE).zip((address..).step_by(PIECE)).try_for_each(|(piece, at)| {
            self.push_reads(at, piece.len());
            self.run_lists().map(|()| piece.copy_from_slice(&self.results))
        })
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
            .command(POWER, on.into(), WITHOUT_WAITING, &[])
            .map_err(|error| error.context("switching the slot"))
    }

    fn restart(&mut self) -> Result<()> {
        let port = self.field()?.ready()?;
        requests::restart(port).map(|()| port.clock().sleep(RESTART_TIME))
    }

    fn telemetry(&mut self) -> Result<Option<Telemetry>> {
        self.field()?.telemetry()
    }

    fn sram(&mut self) -> Option<&mut dyn SramEngine> {
        Some(self)
    }

    fn batches(&mut self) -> Option<&mut dyn BatchRunner> {
        if self.is_downloading() { None } else { Some(self) }
    }
}
