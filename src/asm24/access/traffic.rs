//! Reads and writes of a card's BARs and configuration space, in program order.

use std::time::Duration;

use super::combiner::{Combiner, RUN_LIMIT};
use super::mapping::Mapping;
use crate::asm24::link::config::{self, Root};
use crate::asm24::link::{memory, xdata};
use crate::asm24::protocol::{Protocol, in_pieces, mark_indeterminate};
use crate::asm24::recovery::{Slot, not_up};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::tlp::split_at_dwords;
use crate::pci::{self, Address};
use crate::{Caching, Error, ErrorKind, Layer, Result};

const COMMAND: u16 = 0x04;
const COMMAND_MEMORY: u8 = 1 << 1;
/// Registers from here on can move a BAR, close a window or reset the function.
const FIRST_BAR: u16 = 0x10;
/// Drivers read zero page-table entries by the hundred, and checking each would double their
/// cost. So a short read of zeros from memory is believed this long after a sign of life.
const ZEROS_BELIEVED_FOR: Duration = Duration::from_millis(25);
const PAGE_TABLE_ENTRY: usize = 8;

pub(crate) struct Traffic {
    pub slot: Slot,
    combiner: Combiner,
    /// A posted write that failed where nobody could be told.
    deferred: Option<Error>,
}

impl Traffic {
    pub fn new(slot: Slot) -> Self {
        Self { slot, combiner: Combiner::default(), deferred: None }
    }

    /// The firmware's protocol, behind all earlier writes.
    pub fn protocol(&mut self) -> Result<&mut dyn Protocol> {
        self.drain()?;
        Ok(&mut *self.slot.protocol)
    }

    pub fn read_xdata(&mut self, bank: Bank, address: u16, data: &mut [u8]) -> Result<()> {
        xdata::read(self.protocol()?, bank, address, data)
    }

    pub fn write_xdata(&mut self, bank: Bank, address: u16, data: &[u8]) -> Result<()> {
        xdata::write(self.protocol()?, bank, address, data)
    }

    pub fn read_bar(
        &mut self,
        mapping: &Mapping,
        caching: Caching,
        offset: u64,
        data: &mut [u8],
    ) -> Result<()> {
        self.require_reachable(mapping)?;
        let address = mapping.base + offset;
        self.slot.ask_card(|protocol| match caching {
            Caching::WriteCombining => {
                in_pieces(protocol, address, data.len(), |protocol, piece| {
                    memory::read(protocol, address + piece.start as u64, &mut data[piece])
                })
            }
            Caching::Uncached => memory::read(protocol, address, data).map_err(mark_indeterminate),
        })?;

        // A card that is reset stays deaf, so a stream that fails anywhere ends in a repeat.
        let [_, dwords, tail] = split_at_dwords(address, data.len());
        let may_be_stale = self.slot.protocol.hides_read_errors()
            && tail.is_empty()
            && data[dwords].last_chunk::<8>().is_some_and(|end| end[..4] == end[4..]);
        let now = self.slot.protocol.port().clock().now();
        if may_be_stale
            && caching == Caching::WriteCombining
            && *data == [0; PAGE_TABLE_ENTRY]
            && now < self.slot.decoding.seen_alive + ZEROS_BELIEVED_FOR
        {
            self.slot.confirm_at_flush(mapping.function);
            return Ok(());
        }
        if may_be_stale || ends_in_ones(data) {
            self.check_alive(mapping.function, true)
                .map_err(mark_indeterminate)
                .map_err(|error| error.context(format_args!("memory read at {address:#x}")))?;
        }
        self.slot.decoding.seen_alive = now;
        Ok(())
    }

    #[inline]
    pub fn write_bar(
        &mut self,
        mapping: &Mapping,
        caching: Caching,
        offset: u64,
        data: &[u8],
    ) -> Result<()> {
        let address = mapping.base + offset;
        let combining = caching == Caching::WriteCombining;
        // Whatever could void the mapping has drained the run, so a continuation needs no check.
        if combining && self.combiner.try_append(mapping, address, data) {
            return Ok(());
        }
        self.require_reachable(mapping)?;
        self.slot.confirm_at_flush(mapping.function);
        if combining && data.len() < RUN_LIMIT {
            self.combiner.begin(*mapping, address, data);
            return Ok(());
        }
        self.slot.ask_card(|protocol| {
            match caching {
                Caching::WriteCombining => memory::write_plain(protocol, address, data),
                Caching::Uncached => memory::write(protocol, address, data),
            }
            .and_then(|()| protocol.send())
            .map_err(mark_indeterminate)
        })
    }

    pub fn read_config(&mut self, function: Address, offset: u16, data: &mut [u8]) -> Result<()> {
        self.drain()?;
        self.slot.require_well()?;
        self.slot.ask_card(|protocol| config::read(protocol, function, offset, data))?;
        if ends_in_ones(data) && self.slot.function(Some(function)).is_ok() {
            self.check_alive(function, false)?;
        }
        Ok(())
    }

    pub fn write_config(&mut self, function: Address, offset: u16, data: &[u8]) -> Result<()> {
        self.drain()?;
        self.slot.require_well()?;
        let generation = self.slot.generation;
        let outcome =
            self.slot.ask_card(|protocol| config::write(protocol, function, offset, data));
        if self.slot.generation != generation {
            return outcome;
        }
        let is_bridge =
            self.slot.function(Some(function)).is_ok_and(|found| found.class >> 8 == 0x0604);
        let decoding = &mut self.slot.decoding;
        decoding.in_doubt |= is_bridge || offset + data.len() as u16 > FIRST_BAR;
        if let Some(command) = COMMAND.checked_sub(offset).and_then(|at| data.get(usize::from(at)))
        {
            decoding.in_doubt |= outcome.is_err();
            decoding.switched_off.retain(|other| *other != function);
            decoding.switched_off.extend((command & COMMAND_MEMORY == 0).then_some(function));
        }
        outcome
    }

    /// Hands the combined writes to the firmware's protocol, after reporting an earlier failure.
    pub fn drain(&mut self) -> Result<()> {
        if let Some(error) = self.deferred.take() {
            return Err(error);
        }
        let Some((address, bytes)) = self.combiner.drain() else { return Ok(()) };
        let protocol = &mut *self.slot.protocol;
        memory::write_plain(protocol, address, bytes)
            .map_err(|error| mark_indeterminate(error).context("sending combined writes"))
    }

    /// Sends everything that is held back, keeping a failure for the next call.
    pub fn send_or_defer(&mut self) {
        self.deferred = self.drain().and_then(|()| self.slot.protocol.send()).err();
    }

    /// A read cannot overtake posted writes to the same function, so its answer proves them.
    pub fn flush(&mut self) -> Result<()> {
        self.drain()?;
        while let Some(&function) = self.slot.unflushed.last() {
            self.check_alive(function, true)
                .map_err(|error| error.context("confirming earlier accesses"))?;
            self.slot.unflushed.pop();
        }
        Ok(())
    }

    /// The command register shows both a dead function and, if it `has_bars`, a reset one.
    pub fn check_alive(&mut self, function: Address, has_bars: bool) -> Result<()> {
        let must_decode = has_bars && self.slot.decoding.is_as_assigned();
        self.slot.ask_card(|protocol| {
            let mut command = [0; 2];
            config::read(protocol, function, COMMAND, &mut command)?;
            let (kind, problem) = match command {
                [0xff, 0xff] => (ErrorKind::Device, "does not answer"),
                [low, _] if must_decode && low & COMMAND_MEMORY == 0 => {
                    (ErrorKind::Stale, "no longer decodes its BARs")
                }
                _ => return Ok(()),
            };
            Err(Error::new(Layer::Pcie, kind, format!("{function} {problem}"))
                .advise("run `usbpci reset bus`"))
        })
    }

    /// Puts earlier writes in front of an access to `mapping`, and checks that it will be decoded.
    pub(super) fn require_reachable(&mut self, mapping: &Mapping) -> Result<()> {
        self.drain()?;
        self.slot.require_well()?;
        let Mapping { function, bar, .. } = mapping;
        let refuse = |kind, problem, advice| {
            Err(Error::new(Layer::Pcie, kind, format!("BAR {bar} of {function} {problem}"))
                .advise(advice))
        };
        if mapping.generation != self.slot.generation {
            let problem = "was mapped before the card was reset or set up anew";
            return refuse(ErrorKind::Stale, problem, "map it again");
        }
        if self.slot.decoding.switched_off.contains(function) {
            let advice = "set bit 1 of the command register, at config offset 4";
            return refuse(ErrorKind::Device, "is not enabled", advice);
        }
        if self.slot.decoding.in_doubt {
            let layout = self.slot.layout.as_ref().ok_or_else(not_up)?;
            if !pci::confirm(&mut Root::new(&mut *self.slot.protocol), layout)? {
                let problem = "is not routed as assigned since a config write";
                return refuse(ErrorKind::Stale, problem, "undo it, or bring the card up again");
            }
            self.slot.decoding.in_doubt = false;
        }
        Ok(())
    }
}

/// A dead card reads like this, but so do the blocks of a live one that are powered down.
pub(super) fn ends_in_ones(data: &[u8]) -> bool {
    !data.is_empty() && data.iter().rev().take(4).all(|&byte| byte == 0xff)
}

impl Drop for Traffic {
    fn drop(&mut self) {
        // The next owner's first request would cancel a stream that the firmware is still writing.
        if let Err(error) = self.flush() {
            tracing::warn!("writes may be lost at close: {error}");
        }
    }
}
