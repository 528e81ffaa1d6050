//! Reads and writes of a card's BARs and configuration space, in program order.

use std::time::Duration;

use super::combiner::RUN_LIMIT;
use super::config::{self, Root};
use super::protocol::Protocol;
use super::recovery::{in_pieces, unrepeated};
use super::session::Session;
use super::tlp::{Tlp, split_at_dwords};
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

/// A BAR, as it lay when it was mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mapping {
    pub function: Address,
    pub bar: u8,
    pub base: u64,
    /// See [`Session::generation`].
    pub generation: u64,
}

/// What is known about whether the card still decodes its BARs. Streams report no errors,
/// so what a driver may have changed is checked before an access.
#[derive(Default)]
pub(super) struct Decoding {
    /// Whether a driver's configuration write may have changed the layout.
    in_doubt: bool,
    switched_off: Vec<Address>,
    /// When a read last showed that the card decodes.
    seen_alive: Duration,
}

impl Decoding {
    pub fn is_as_assigned(&self) -> bool {
        !self.in_doubt && self.switched_off.is_empty()
    }
}

impl Session {
    pub fn read_bar(
        &mut self,
        mapping: &Mapping,
        caching: Caching,
        offset: u64,
        data: &mut [u8],
    ) -> Result<()> {
        self.admit(mapping)?;
        let address = mapping.base + offset;
        self.on_link(|protocol| match caching {
            Caching::WriteCombining => {
                in_pieces(protocol, address, data.len(), |protocol, piece| {
                    read_memory(protocol, address + piece.start as u64, &mut data[piece])
                })
            }
            Caching::Uncached => {
                read_memory(protocol, address, data).map_err(|error| unrepeated(protocol, error))
            }
        })?;

        // A card that is reset stays deaf, so a stream that fails anywhere ends in a repeat.
        let [_, dwords, tail] = split_at_dwords(address, data.len());
        let may_be_stale = self.protocol.hides_read_errors()
            && tail.is_empty()
            && data[dwords].last_chunk::<8>().is_some_and(|end| end[..4] == end[4..]);
        let now = self.protocol.port().clock().now();
        if may_be_stale
            && caching == Caching::WriteCombining
            && *data == [0; PAGE_TABLE_ENTRY]
            && now < self.decoding.seen_alive + ZEROS_BELIEVED_FOR
        {
            self.owe_proof(mapping.function);
            return Ok(());
        }
        if may_be_stale || ends_in_ones(data) {
            self.check_alive(mapping.function, true)
                .map_err(|error| unrepeated(&mut *self.protocol, error))
                .map_err(|error| error.context(format_args!("memory read at {address:#x}")))?;
        }
        self.decoding.seen_alive = now;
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
        self.admit(mapping)?;
        self.owe_proof(mapping.function);
        if combining && data.len() < RUN_LIMIT {
            self.combiner.begin(*mapping, address, data);
            return Ok(());
        }
        self.on_link(|protocol| {
            match caching {
                Caching::WriteCombining => write_through_errors(protocol, address, data),
                Caching::Uncached => write_memory(protocol, address, data),
            }
            .and_then(|()| protocol.send())
            .map_err(|error| unrepeated(protocol, error))
        })
    }

    pub fn read_config(&mut self, function: Address, offset: u16, data: &mut [u8]) -> Result<()> {
        self.drain()?;
        self.require_well()?;
        self.on_link(|protocol| config::read(protocol, function, offset, data))?;
        if ends_in_ones(data) && self.function(Some(function)).is_ok() {
            self.check_alive(function, false)?;
        }
        Ok(())
    }

    pub fn write_config(&mut self, function: Address, offset: u16, data: &[u8]) -> Result<()> {
        self.drain()?;
        self.require_well()?;
        let generation = self.generation;
        let outcome = self.on_link(|protocol| config::write(protocol, function, offset, data));
        if self.generation != generation {
            return outcome;
        }
        let is_bridge = self.function(Some(function)).is_ok_and(|found| found.class >> 8 == 0x0604);
        let decoding = &mut self.decoding;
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
        let protocol = &mut *self.protocol;
        write_through_errors(protocol, address, bytes)
            .map_err(|error| unrepeated(protocol, error).context("sending combined writes"))
    }

    /// Sends everything that is held back, keeping a failure for the next call.
    pub fn send_or_defer(&mut self) {
        self.deferred = self.drain().and_then(|()| self.protocol.send()).err();
    }

    /// A read cannot overtake posted writes to the same function, so its answer proves them.
    pub fn flush(&mut self) -> Result<()> {
        self.drain()?;
        while let Some(&function) = self.unflushed.last() {
            self.check_alive(function, true)
                .map_err(|error| error.context("confirming earlier accesses"))?;
            self.unflushed.pop();
        }
        Ok(())
    }

    /// Has the next flush look at `function`.
    pub fn owe_proof(&mut self, function: Address) {
        if !self.unflushed.contains(&function) {
            self.unflushed.push(function);
        }
    }

    /// The command register shows both a dead function and, if it `has_bars`, a reset one.
    pub fn check_alive(&mut self, function: Address, has_bars: bool) -> Result<()> {
        let must_decode = has_bars && self.decoding.is_as_assigned();
        self.on_link(|protocol| {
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
    pub(super) fn admit(&mut self, mapping: &Mapping) -> Result<()> {
        self.drain()?;
        self.require_well()?;
        let Mapping { function, bar, .. } = mapping;
        let refuse = |kind, problem, advice| {
            Err(Error::new(Layer::Pcie, kind, format!("BAR {bar} of {function} {problem}"))
                .advise(advice))
        };
        if mapping.generation != self.generation {
            let problem = "was mapped before the card was reset or set up anew";
            return refuse(ErrorKind::Stale, problem, "map it again");
        }
        if self.decoding.switched_off.contains(function) {
            let advice = "set bit 1 of the command register, at config offset 4";
            return refuse(ErrorKind::Device, "is not enabled", advice);
        }
        if self.decoding.in_doubt {
            let layout = self.layout.as_ref().ok_or_else(super::session::not_up)?;
            if !pci::confirm(&mut Root::new(&mut *self.protocol), layout)? {
                let problem = "is not routed as assigned since a config write";
                return refuse(ErrorKind::Stale, problem, "undo it, or bring the card up again");
            }
            self.decoding.in_doubt = false;
        }
        Ok(())
    }

    /// Runs requests that the card must answer, and finds out why if it does not.
    pub fn on_link<T>(&mut self, run: impl FnOnce(&mut dyn Protocol) -> Result<T>) -> Result<T> {
        run(&mut *self.protocol).map_err(|error| self.investigate(error))
    }
}

/// A dead card reads like this, but so do the blocks of a live one that are powered down.
pub(super) fn ends_in_ones(data: &[u8]) -> bool {
    !data.is_empty() && data.iter().rev().take(4).all(|&byte| byte == 0xff)
}

/// Only for write-combining regions, which the caller has declared to be plain memory.
fn write_through_errors(protocol: &mut dyn Protocol, address: u64, data: &[u8]) -> Result<()> {
    in_pieces(protocol, address, data.len(), |protocol, piece| {
        write_memory(protocol, address + piece.start as u64, &data[piece])
    })
}

fn write_memory(protocol: &mut dyn Protocol, address: u64, data: &[u8]) -> Result<()> {
    for piece in split_at_dwords(address, data.len()) {
        let at = address + piece.start as u64;
        match piece.len() {
            0 => {}
            1..4 => protocol.post(Tlp::memory_write(at, &data[piece]))?,
            _ => protocol.write_dwords(at, &data[piece])?,
        }
    }
    Ok(())
}

fn read_memory(protocol: &mut dyn Protocol, address: u64, data: &mut [u8]) -> Result<()> {
    for piece in split_at_dwords(address, data.len()) {
        let at = address + piece.start as u64;
        match piece.len() {
            0 => {}
            len @ 1..4 => {
                let tlp = Tlp::memory_read(at, len);
                tlp.take(protocol.request(tlp)?, &mut data[piece])?;
            }
            _ => protocol.read_dwords(at, &mut data[piece])?,
        }
    }
    Ok(())
}
