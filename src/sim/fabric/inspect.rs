//! What tests can see of the card and do as the card, without going through USB.

use super::access_log::CardAccess;
use super::engine::Card;
use super::function::ROM;
use super::memory::{CAPACITY, SparseMemory};
use super::state::Fabric;
use crate::sim::tlp::{Nanos, Upstream};
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

impl Fabric {
    /// How many configuration writes the host has sent.
    pub fn config_writes(&self) -> u64 {
        self.config_writes
    }

    /// Starts an empty log of the memory requests that reach the card, or ends it.
    pub fn log_accesses(&mut self, on: bool) {
        self.accesses = on.then(Vec::new);
    }

    /// Empties the log and returns it, oldest first.
    pub fn take_accesses(&mut self) -> Vec<CardAccess> {
        self.accesses.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Reads BAR memory by bus address, unseen by the card.
    pub fn peek(&mut self, address: u64, data: &mut [u8]) -> Result<()> {
        let (memory, offset) = self.memory_at(address, data.len())?;
        memory.read(offset, data);
        Ok(())
    }

    /// Writes BAR memory by bus address, unseen by the card.
    pub fn poke(&mut self, address: u64, data: &[u8]) -> Result<()> {
        let (memory, offset) = self.memory_at(address, data.len())?;
        memory.write(offset, data).then_some(()).ok_or_else(|| {
            let message = format!("the BAR at {address:#x} already holds {}", Size(CAPACITY));
            Error::new(Layer::Sim, ErrorKind::OutOfMemory, message)
        })
    }

    /// Makes the card's first endpoint read by DMA. Returns whether the request was routed.
    pub fn card_read(
        &mut self,
        at: Nanos,
        address: u64,
        data: &mut [u8],
        upstream: &mut dyn Upstream,
    ) -> bool {
        self.as_card(upstream).is_some_and(|mut card| card.dma_read(at, address, data))
    }

    /// Makes the card's first endpoint write by DMA. Returns whether the request was routed.
    pub fn card_write(
        &mut self,
        at: Nanos,
        address: u64,
        data: &[u8],
        upstream: &mut dyn Upstream,
    ) -> bool {
        self.as_card(upstream).is_some_and(|mut card| card.dma_write(at, address, data))
    }

    fn as_card<'a>(&'a mut self, upstream: &'a mut dyn Upstream) -> Option<Card<'a>> {
        let function = self.first_endpoint()?;
        Some(Card { tree: &mut self.tree, function, rules: &self.rules, upstream })
    }

    fn memory_at(&mut self, address: u64, length: usize) -> Result<(&mut SparseMemory, u64)> {
        if self.is_live() {
            return Err(Error::unsupported(Layer::Sim, "a qtest card keeps its BARs to itself"));
        }
        let decode = self.tree.route_memory(address);
        let fits = (length as u64).saturating_sub(1) <= decode.span.end() - address;
        let target = decode.target.filter(|target| fits && target.bar != ROM).ok_or_else(|| {
            let message = format!("no enabled BAR holds {length} bytes at {address:#x}");
            Error::invalid(Layer::Sim, message).advise("bring the card up first")
        })?;
        let memory = &mut self.tree.functions[target.function].memory[usize::from(target.bar)];
        Ok((memory, address - target.start))
    }
}
