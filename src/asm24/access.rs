//! Reads and writes of a card's BARs and configuration space, in program order.

use super::combiner::RUN_LIMIT;
use super::config::{self, Root};
use super::link;
use super::protocol::Protocol;
use super::session::Session;
use super::tlp::{Tlp, split_at_dwords};
use crate::pci::{self, Address};
use crate::{Caching, Error, ErrorKind, Layer, Result};

const COMMAND: u16 = 0x04;
const COMMAND_MEMORY: u8 = 1 << 1;
/// Registers from here on can move a BAR, close a window or reset the function.
const FIRST_BAR: u16 = 0x10;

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
/// so this is checked before an access and not after.
#[derive(Default)]
pub(super) struct Decoding {
    /// Whether a driver's configuration write may have changed the layout.
    in_doubt: bool,
    switched_off: Vec<Address>,
}

impl Session {
    pub fn read_bar(&mut self, mapping: &Mapping, offset: u64, data: &mut [u8]) -> Result<()> {
        self.admit(mapping)?;
        self.on_link(|protocol| read_memory(protocol, mapping.base + offset, data))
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
        if !self.unflushed.contains(&mapping.function) {
            self.unflushed.push(mapping.function);
        }
        if combining && data.len() < RUN_LIMIT {
            self.combiner.begin(*mapping, address, data);
            return Ok(());
        }
        write_memory(&mut *self.protocol, address, data)?;
        self.protocol.send()
    }

    pub fn read_config(&mut self, function: Address, offset: u16, data: &mut [u8]) -> Result<()> {
        self.drain()?;
        self.on_link(|protocol| config::read(protocol, function, offset, data))
    }

    pub fn write_config(&mut self, function: Address, offset: u16, data: &[u8]) -> Result<()> {
        self.drain()?;
        let outcome = self.on_link(|protocol| config::write(protocol, function, offset, data));
        let is_bridge = self.function(Some(function)).is_ok_and(|found| found.class >> 8 == 0x0604);
        let decoding = &mut self.decoding;
        decoding.in_doubt |=
            outcome.is_err() || is_bridge || offset + data.len() as u16 > FIRST_BAR;
        if let Some(command) = COMMAND.checked_sub(offset).and_then(|at| data.get(usize::from(at)))
        {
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
        write_memory(&mut *self.protocol, address, bytes)
            .map_err(|error| error.context("sending combined writes"))
    }

    /// Sends everything that is held back, keeping a failure for the next call.
    pub fn send_or_defer(&mut self) {
        self.deferred = self.drain().and_then(|()| self.protocol.send()).err();
    }

    /// A read cannot overtake posted writes to the same function, so its answer proves them.
    pub fn flush(&mut self) -> Result<()> {
        self.drain()?;
        while let Some(function) = self.unflushed.pop() {
            self.read_config(function, 0, &mut [0; 4])
                .map_err(|error| error.context("confirming posted writes"))?;
        }
        Ok(())
    }

    /// Puts earlier writes in front of an access to `mapping`, and checks that it will be decoded.
    pub(super) fn admit(&mut self, mapping: &Mapping) -> Result<()> {
        self.drain()?;
        let Mapping { function, bar, .. } = mapping;
        let refuse = |kind, problem, advice| {
            Err(Error::new(Layer::Pcie, kind, format!("BAR {bar} of {function} {problem}"))
                .advise(advice))
        };
        if mapping.generation != self.generation {
            let problem = "was mapped before the card was set up anew";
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

    /// Runs requests that the card must answer, and names the link if that is why it does not.
    pub fn on_link<T>(&mut self, run: impl FnOnce(&mut dyn Protocol) -> Result<T>) -> Result<T> {
        run(&mut *self.protocol).map_err(|error| link::blame(&mut *self.protocol, error))
    }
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
