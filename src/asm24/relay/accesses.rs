//! A relayed program's reads and writes of the card, with adjacent writes joined.
//!
//! Every TLP carries one dword, so joining adjacent writes changes nothing that the card sees but
//! the time. Writes to memory are held back until the program could observe them. A write to a
//! register goes at once, since it may start the card's work.
//!
//! A *signal* is a few bytes of the card's memory that the program polls to learn that work has
//! ended. A *fence* serves the same purpose, but lies in the bridge's memory.

use std::collections::BTreeSet;

use super::bars::{Bars, Kind};
use crate::asm24::combiner::Combiner;
use crate::asm24::link::{self, memory};
use crate::asm24::protocol::{Relayed, in_pieces, mark_indeterminate, repeat};
use crate::asm24::wire::tlp::{Reply, Tlp};
use crate::pci::Address;
use crate::{ErrorKind, Layer, Result};

/// A read of memory counts as polling a signal if it is no longer than this.
const SIGNAL_LEN: usize = 8;
/// Far more 64-bit registers than a program keeps writing.
const MOST_WIDE_REGISTERS: usize = 64;
/// How often a program that polls a fence has the link checked: about once a second.
const FENCE_READS_PER_CHECK: u32 = 10_000;

/// The program's last read of a signal. `is_repeated` if the read before gave the same value, so
/// that the program is evidently waiting for it to change.
struct Wait {
    address: u64,
    value: Vec<u8>,
    is_repeated: bool,
}

#[derive(Default)]
pub(super) struct Accesses {
    bars: Bars,
    combiner: Combiner<Kind>,
    /// Whether any write is still on the host, in the combiner or held back by the driver.
    has_unsent: bool,
    /// Whether the last access was a write, so that no answer has yet shown that it went out.
    has_unconfirmed: bool,
    wait: Option<Wait>,
    /// The registers that the program last wrote by two single TLPs, lower half first.
    wide_registers: BTreeSet<u64>,
    /// The address of the last access, if that was a single write of a dword.
    last_single: Option<u64>,
    /// How often a fence has been read since the last write to the card, or `None` before any
    /// write.
    fence_reads: Option<u32>,
}

impl Accesses {
    pub fn is_holding(&self) -> bool {
        self.has_unsent
    }

    /// Carries out a single memory request, and returns the answer to a read.
    pub fn single(&mut self, driver: &mut dyn Relayed, tlp: Tlp) -> Result<Option<Reply>> {
        match (tlp.format_type.has_data(), tlp.byte_enables) {
            (false, _) => return self.read_tlp(driver, tlp).map(Some),
            (true, 0x0f) => self.write_dword(driver, tlp.address, tlp.data)?,
            (true, _) => {
                self.end_run(driver)?;
                driver.post(tlp).map_err(mark_indeterminate)?;
                self.note_write();
                self.send_to_register(driver, tlp.address)?;
            }
        }
        Ok(None)
    }

    /// Writes whole dwords.
    pub fn write(&mut self, driver: &mut dyn Relayed, address: u64, data: &[u8]) -> Result<()> {
        self.hold(driver, address, data)?;
        self.send_to_register(driver, address)
    }

    /// The lower half of a 64-bit doorbell waits for the upper half, to share its round trip.
    fn write_dword(&mut self, driver: &mut dyn Relayed, address: u64, dword: u32) -> Result<()> {
        let is_upper_half = address % 8 == 4 && self.last_single == Some(address - 4);
        // The register is listed again only if the upper half does follow. So a 32-bit write to it
        // is delayed at most once.
        let awaits_upper_half = self.wide_registers.remove(&address);
        if is_upper_half
            && self.bars.kind_at(address) == Kind::Registers
            && self.wide_registers.len() < MOST_WIDE_REGISTERS
        {
            self.wide_registers.insert(address - 4);
        }
        self.hold(driver, address, &dword.to_le_bytes())?;
        self.last_single = Some(address);
        if awaits_upper_half { Ok(()) } else { self.send_to_register(driver, address) }
    }

    fn hold(&mut self, driver: &mut dyn Relayed, address: u64, data: &[u8]) -> Result<()> {
        let kind = self.bars.kind_at(address);
        if !self.combiner.try_append(&kind, address, data) {
            self.end_run(driver)?;
            self.combiner.begin(kind, address, data);
        }
        self.note_write();
        Ok(())
    }

    fn note_write(&mut self) {
        (self.has_unsent, self.has_unconfirmed, self.wait) = (true, true, None);
        (self.fence_reads, self.last_single) = (Some(0), None);
    }

    /// A register or doorbell sets the card going, so it is not held back.
    fn send_to_register(&mut self, driver: &mut dyn Relayed, address: u64) -> Result<()> {
        if self.bars.kind_at(address) == Kind::Registers { self.send(driver) } else { Ok(()) }
    }

    /// Hands the held writes to the firmware's protocol, which keeps them ahead of what follows.
    pub fn end_run(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        let Some((start, run)) = self.combiner.drain() else { return Ok(()) };
        let outcome = match self.bars.kind_at(start) {
            // Longer data is simply repeated after a USB error. A single word must arrive exactly
            // once: the card may wait for it and then clear it, and a second write would set it
            // again.
            Kind::Memory if run.len() > SIGNAL_LEN => memory::write_plain(driver, start, run),
            _ => driver.write_dwords(start, run),
        };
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
        driver.confirm(std::mem::take(&mut self.has_unconfirmed))
    }

    /// Writes to the memory that the bridge shares with the card.
    pub fn write_xdata(
        &mut self,
        driver: &mut dyn Relayed,
        address: u16,
        data: &[u8],
    ) -> Result<()> {
        self.end_run(driver)?;
        (self.has_unsent, self.has_unconfirmed) = (true, true);
        (self.wait, self.last_single) = (None, None);
        driver.post_xdata(address, data)
    }

    /// Call this before any request that the firmware answers. The answer comes behind the earlier
    /// writes, so it confirms them.
    pub fn before_answer(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        (self.has_unsent, self.has_unconfirmed, self.wait) = (false, false, None);
        self.last_single = None;
        self.end_run(driver)
    }

    /// Tries to answer the first read of a fence since a write without waiting for that write.
    pub fn read_fence_early(
        &mut self,
        driver: &mut dyn Relayed,
        address: u16,
        data: &mut [u8],
    ) -> Result<bool> {
        self.end_run(driver)?;
        Ok(self.fence_reads == Some(0) && driver.read_fence_early(address, data)?)
    }

    /// Checks the link now and then. The bridge answers reads of a fence even when the card has
    /// gone, so the program would poll for ever.
    pub fn note_fence_read(&mut self, driver: &mut dyn Relayed) -> Result<()> {
        self.fence_reads = self.fence_reads.map(|reads| (reads + 1) % FENCE_READS_PER_CHECK);
        if self.fence_reads != Some(0) || link::is_running(driver)? {
            return Ok(());
        }
        require_link(driver).map_err(|down| down.context("waiting for the card"))
    }

    fn read_tlp(&mut self, driver: &mut dyn Relayed, tlp: Tlp) -> Result<Reply> {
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

    /// Reads whole dwords, and returns whether they may be a signal. Registers that do not answer
    /// read as all ones, as they do in a slot, since drivers poll a card that is resetting itself.
    pub fn read(
        &mut self,
        driver: &mut dyn Relayed,
        address: u64,
        data: &mut [u8],
    ) -> Result<bool> {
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
        Ok(kind == Kind::Memory && data.len() <= SIGNAL_LEN)
    }
}

fn require_link(driver: &mut dyn Relayed) -> Result<()> {
    let link = link::probe(driver)?;
    link::require_up(driver, link)
}
