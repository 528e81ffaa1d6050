//! A program's accesses to the card. Every TLP carries one dword, so joining adjacent writes
//! changes nothing that the card sees but the time.

use super::bars::{Bars, Kind};
use crate::asm24::link::{self, memory};
use crate::asm24::protocol::{Relayed, in_pieces, mark_indeterminate, repeat};
use crate::asm24::wire::tlp::{Reply, Tlp};
use crate::pci::Address;
use crate::{ErrorKind, Layer, Result};

/// A longer run would be cut into several streams again.
const LONGEST_RUN: usize = 256 << 10;
/// The longest read that is taken for a look at a signal.
const SIGNAL_LEN: usize = 8;
/// About a second's worth.
const FENCE_READS_PER_CHECK: u32 = 10_000;

/// A program that reads the same value from the same memory, with nothing in between.
struct Wait {
    address: u64,
    value: Vec<u8>,
    is_repeated: bool,
}

#[derive(Default)]
pub(super) struct Accesses {
    bars: Bars,
    /// The one run of ascending, adjacent writes that is held back.
    run: Vec<u8>,
    run_start: u64,
    /// Whether the firmware's protocol may be holding writes too.
    has_unsent: bool,
    has_unconfirmed: bool,
    wait: Option<Wait>,
    /// The looks at the bridge's own memory since the last write to the card, if there was one.
    fence_reads: Option<u32>,
}

impl Accesses {
    pub fn is_holding(&self) -> bool {
        self.has_unsent
    }

    /// Writes whole dwords.
    pub fn write(&mut self, driver: &mut dyn Relayed, address: u64, data: &[u8]) -> Result<()> {
        let continues = self.run_start + self.run.len() as u64 == address
            && self.bars.kind_at(self.run_start) == self.bars.kind_at(address)
            && self.run.len() < LONGEST_RUN;
        if !continues {
            self.end_run(driver)?;
        }
        if self.run.is_empty() {
            self.run_start = address;
        }
        self.run.extend_from_slice(data);
        self.note_write(driver, address)
    }

    /// Writes part of a dword.
    pub fn post(&mut self, driver: &mut dyn Relayed, tlp: Tlp) -> Result<()> {
        self.end_run(driver)?;
        driver.post(tlp).map_err(mark_indeterminate)?;
        self.note_write(driver, tlp.address)
    }

    /// A register or doorbell sets the card going, so it is not held back.
    fn note_write(&mut self, driver: &mut dyn Relayed, address: u64) -> Result<()> {
        (self.has_unsent, self.has_unconfirmed, self.wait) = (true, true, None);
        self.fence_reads = Some(0);
        if self.bars.kind_at(address) == Kind::Registers { self.send(driver) } else { Ok(()) }
    }

    /// Hands the held writes to the firmware's protocol, which keeps them ahead of what follows.
    pub fn end_run(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        let (start, run) = (self.run_start, &self.run);
        let outcome = match self.bars.kind_at(start) {
            _ if run.is_empty() => Ok(()),
            Kind::Memory => memory::write_plain(driver, start, run),
            _ => driver.write_dwords(start, run),
        };
        self.run.clear();
        outcome.map_err(mark_indeterminate)
    }

    pub fn send(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        self.has_unsent = false;
        self.end_run(driver).and_then(|()| driver.send())
    }

    /// Returns once the bridge has carried out every write.
    pub fn confirm(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        self.has_unsent = false;
        self.end_run(driver)?;
        if std::mem::take(&mut self.has_unconfirmed) { driver.confirm() } else { Ok(()) }
    }

    /// Gets ready for something that the firmware answers, and that so speaks for the writes.
    pub fn before_answer(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        (self.has_unsent, self.has_unconfirmed, self.wait) = (false, false, None);
        self.end_run(driver)
    }

    /// A fence in the bridge can be read for ever after the card that should write it has gone.
    pub fn note_fence_read(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        self.fence_reads = self.fence_reads.map(|reads| (reads + 1) % FENCE_READS_PER_CHECK);
        if self.fence_reads != Some(0) || link::is_running(driver)? {
            return Ok(());
        }
        require_link(driver).map_err(|down| down.context("waiting for the card"))
    }

    pub fn read_tlp(&mut self, driver: &mut dyn Relayed, tlp: Tlp) -> Result<Reply> {
        self.before_answer(driver)?;
        match self.bars.kind_at(tlp.address) {
            Kind::Memory => repeat(driver, |driver| driver.request(tlp)),
            _ => driver.request(tlp).map_err(mark_indeterminate),
        }
    }

    pub fn configure(
        &mut self,
        driver: &mut dyn Relayed,
        tlp: Tlp,
        (function, offset): (Address, u16),
    ) -> Result<Reply> {
        self.before_answer(driver)?;
        let is_write = tlp.format_type.has_data();
        let reply = match is_write {
            true => driver.request(tlp).map_err(mark_indeterminate),
            false => repeat(driver, |driver| driver.request(tlp)),
        }?;
        if let (Reply::Done(read), 0x0f) = (reply, tlp.byte_enables) {
            self.bars.note(function, offset, is_write, if is_write { tlp.data } else { read });
        }
        Ok(reply)
    }

    /// Reads whole dwords. Registers that do not answer read as all ones, as they do in a slot,
    /// since drivers poll a card that is resetting itself.
    pub fn read(&mut self, driver: &mut dyn Relayed, address: u64, data: &mut [u8]) -> Result<()> {
        let wait =
            self.wait.take().filter(|it| (it.address, it.value.len()) == (address, data.len()));
        self.before_answer(driver)?;
        let kind = self.bars.kind_at(address);
        let outcome = if kind == Kind::Memory {
            let waited = wait.as_ref().filter(|wait| wait.is_repeated);
            if let Some(old) = waited.and_then(|wait| wait.value.first_chunk()) {
                driver.watch(address, u32::from_le_bytes(*old));
            }
            in_pieces(driver, address, data.len(), |driver, piece| {
                memory::read_patiently(driver, address + piece.start as u64, &mut data[piece])
            })
        } else {
            driver.read_dwords(address, data).map_err(mark_indeterminate)
        };
        if let Err(error) = outcome {
            if error.layer() != Layer::Pcie {
                return Err(error);
            }
            require_link(driver).map_err(|down| down.context(error.message()))?;
            if kind == Kind::Memory || error.kind() == ErrorKind::LinkDown {
                return Err(error);
            }
            data.fill(0xff);
        }
        if data.len() <= SIGNAL_LEN {
            let is_repeated = wait.is_some_and(|wait| wait.value == data);
            self.wait = Some(Wait { address, value: data.into(), is_repeated });
        }
        Ok(())
    }
}

fn require_link(driver: &mut dyn Relayed) -> Result<()> {
    let link = link::probe(driver)?;
    link::require_up(driver, link)
}
