//! Reads and writes of a card's BARs and configuration space, in program order.
//!
//! Adjacent writes to plain memory are held back, and any other access sends them first. PCIe does
//! not acknowledge writes, and some failed reads look like data. So suspicious reads and every
//! flush are followed by a check that the card still answers.

use super::mapping::Mapping;
use crate::asm24::combiner::{Combiner, RUN_LIMIT};
use crate::asm24::link::{config, memory, xdata};
use crate::asm24::protocol::{Protocol, in_pieces, mark_indeterminate};
use crate::asm24::recovery::Slot;
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::tlp::split_at_dwords;
use crate::pci::Address;
use crate::pci::registers::{COMMAND, COMMAND_BUS_MASTER};
use crate::{Caching, Error, ErrorKind, Layer, Result};

/// What the caller says about reading an address twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadEffects {
    Unknown,
    /// It is being polled, so one more read changes nothing.
    Polled,
    /// It is plain memory.
    None,
}

impl From<Caching> for ReadEffects {
    fn from(caching: Caching) -> Self {
        if caching == Caching::WriteCombining { Self::None } else { Self::Unknown }
    }
}

pub(crate) struct Traffic {
    pub slot: Slot,
    combiner: Combiner<Mapping>,
    /// The error of held-back writes that were sent when no call could return it. The next call
    /// does.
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
        effects: ReadEffects,
        offset: u64,
        data: &mut [u8],
    ) -> Result<()> {
        self.require_reachable(mapping)?;
        let (function, address) = (mapping.function, mapping.base + offset);
        let is_harmless = effects != ReadEffects::Unknown || mapping.is_prefetchable;
        let is_patient = is_harmless && !self.slot.decoding.may_be_resetting;
        let read = if is_patient { memory::read_patiently } else { memory::read };
        let protocol = &mut *self.slot.protocol;
        let outcome = match effects {
            ReadEffects::None => in_pieces(protocol, address, data.len(), |protocol, piece| {
                read(protocol, address + piece.start as u64, &mut data[piece])
            }),
            _ => read(protocol, address, data).map_err(mark_indeterminate),
        };
        let checked = match outcome {
            Ok(()) if self.slot.protocol.hides_read_errors() && ends_in_repeat(address, data) => {
                self.slot.check_route(function)
            }
            Ok(()) if ends_in_ones(data) => self.slot.check_alive(function),
            Ok(()) => return Ok(()),
            // A card in a slot reads as all ones while it resets itself, and its driver expects
            // that.
            Err(error) if error.layer() == Layer::Pcie && self.slot.wait_out_self_reset() => {
                data.fill(0xff);
                self.slot.check_alive(function)
            }
            Err(error) => {
                // The firmware may still be working through a stream that has failed.
                if error.layer() == Layer::Usb && error.kind() != ErrorKind::Disconnected {
                    self.slot.confirm_at_flush(function, None);
                }
                return Err(self.slot.investigate(error));
            }
        };
        checked.map_err(|error| {
            mark_indeterminate(error).context(format_args!("memory read at {address:#x}"))
        })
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
        self.slot.confirm_at_flush(mapping.function, combining.then_some(address));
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
            self.slot.check_alive(function)?;
        }
        Ok(())
    }

    pub fn write_config(&mut self, function: Address, offset: u16, data: &[u8]) -> Result<()> {
        self.drain()?;
        self.slot.require_well()?;
        let generation = self.slot.generation;
        let outcome =
            self.slot.ask_card(|protocol| config::write(protocol, function, offset, data));
        if self.slot.generation == generation {
            self.slot.note_config_write(function, offset, data, outcome.is_err());
        }
        outcome
    }

    /// Turns bus mastering off in a function that is being closed. The write's completion comes
    /// behind the last of the card's DMA.
    pub fn stop_dma(&mut self, function: Address) {
        if self.slot.function(Some(function)).is_err() {
            return;
        }
        self.send_or_defer();
        // Nothing is repaired for this: a card that has been reset or lost has stopped.
        let (protocol, mut command) = (&mut *self.slot.protocol, [0]);
        let outcome = config::read(protocol, function, COMMAND, &mut command).and_then(|()| {
            let stopped = [command[0] & !(COMMAND_BUS_MASTER as u8)];
            if stopped == command {
                Ok(())
            } else {
                config::write(protocol, function, COMMAND, &stopped)
            }
        });
        match outcome {
            Err(error)
                if error.layer() == Layer::Usb && error.kind() != ErrorKind::Disconnected =>
            {
                tracing::warn!("{function} may still do DMA after it was closed: {error}");
            }
            _ => {}
        }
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

    /// Returns once the card has every write, and the firmware has ended every read.
    pub fn flush(&mut self) -> Result<()> {
        self.drain()?;
        while let Some(&accesses) = self.slot.unflushed.last() {
            self.slot
                .check_arrival(accesses)
                .map_err(|error| error.context("confirming earlier accesses"))?;
            self.slot.unflushed.pop();
        }
        Ok(())
    }

    /// Puts earlier writes in front of an access to `mapping`, and checks that it will be decoded.
    pub(super) fn require_reachable(&mut self, mapping: &Mapping) -> Result<()> {
        self.drain()?;
        self.slot.require_well()?;
        let Mapping { function, bar, generation, .. } = *mapping;
        if generation != self.slot.generation {
            let message = format!(
                "BAR {bar} of {function} was mapped before the card was reset or set up anew"
            );
            return Err(Error::new(Layer::Pcie, ErrorKind::Stale, message).advise("map it again"));
        }
        self.slot.require_decoding(function, bar)
    }
}

/// Whether the last two dwords are equal, as in a TLP stream once the card has stopped answering.
fn ends_in_repeat(address: u64, data: &[u8]) -> bool {
    let [_, dwords, _] = split_at_dwords(address, data.len());
    data[dwords].last_chunk::<8>().is_some_and(|end| end[..4] == end[4..])
}

/// Whether the last dword is all ones. A dead card reads like this, but so do the blocks of a live
/// one that are powered down.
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
