//! Where logic on a card, such as a copy engine, plugs into a function.

use super::memory::SparseMemory;
use super::rules::Rules;
use super::tree::Tree;
use crate::sim::tlp::{Nanos, Upstream};

/// Registers that lie over part of a function's BARs, and the work that they start.
pub(crate) trait Engine: Send {
    /// The dword at `offset` of a BAR, if it is one of the engine's registers.
    fn read(&mut self, at: Nanos, bar: u8, offset: u64) -> Option<u32>;
    /// Called once the host's write to the dword at `offset` is in the BAR's memory.
    fn written(&mut self, at: Nanos, bar: u8, offset: u64, card: &mut Card<'_>);
    /// When the engine next has work to do.
    fn next_event(&self) -> Option<Nanos>;
    /// Does the work that is due at `at`, so that the next event lies later.
    fn run(&mut self, at: Nanos, card: &mut Card<'_>);
    /// The function was reset.
    fn reset(&mut self);
}

/// A function's view of its own memory and, by DMA, of the chip's.
pub(crate) struct Card<'a> {
    pub(super) tree: &'a mut Tree,
    pub(super) function: usize,
    pub(super) rules: &'a Rules,
    pub(super) upstream: &'a mut dyn Upstream,
}

impl Card<'_> {
    /// The contents of BAR 0 to 5.
    pub fn memory(&mut self, bar: u8) -> &mut SparseMemory {
        &mut self.tree.functions[self.function].memory[usize::from(bar)]
    }

    /// Reads the chip's memory, or records a violation and returns false if no route leads there.
    pub fn dma_read(&mut self, at: Nanos, address: u64, data: &mut [u8]) -> bool {
        let routed = self.is_routed(address, data.len());
        if routed {
            self.upstream.read(at, address, data);
        }
        routed
    }

    /// Writes the chip's memory, or records a violation and returns false if no route leads there.
    pub fn dma_write(&mut self, at: Nanos, address: u64, data: &[u8]) -> bool {
        let routed = self.is_routed(address, data.len());
        if routed {
            self.upstream.write(at, address, data);
        }
        routed
    }

    fn is_routed(&self, address: u64, length: usize) -> bool {
        let range = address..=address.saturating_add(length.saturating_sub(1) as u64);
        let Some(obstacle) = self.tree.dma_obstacle(self.function, &range) else { return true };
        self.rules.forbidden("dma-not-routed", format_args!("DMA at {address:#x}: {obstacle}"));
        false
    }
}
