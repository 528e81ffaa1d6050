//! Giving the peer's BARs addresses of its own, where its RAM and ECAM cannot hide them.

use std::ops::Range;

use super::survey::{ECAM, ROOT_PORT, Remote};
use super::wire::Wire;
use crate::sim::fabric::config_space as reg;
use crate::sim::fabric::spec::BarKind;
use crate::sim::fabric::tree::{CHIP_DOWNSTREAM, FIRST_ON_CARD, Tree};
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

const WINDOW_UNIT: u64 = 1 << 20;

/// Programs the peer's bus numbers, BARs and windows for the BAR sizes in `tree`.
pub(super) fn place(wire: &mut Wire, tree: &Tree, remotes: &mut [Remote], ram: u64) -> Result<()> {
    let low = ram.clamp(0x1000_0000, ECAM)..ECAM;
    let mut placer = Placer { wire, tree, remotes, free: [low, 0x8_0000_0000..1 << 52] };
    placer.place_below(CHIP_DOWNSTREAM, ROOT_PORT)?;
    let command = ROOT_PORT + u64::from(reg::COMMAND);
    wire.write_lanes(command, reg::MEMORY_ENABLE | reg::BUS_MASTER, 0xffff)
}

struct Placer<'a> {
    wire: &'a mut Wire,
    tree: &'a Tree,
    remotes: &'a mut [Remote],
    /// Below 4 GiB, and for 64-bit prefetchable BARs.
    free: [Range<u64>; 2],
}

impl Placer<'_> {
    fn place_below(&mut self, bridge: usize, config: u64) -> Result<()> {
        let [low_start, high_start] = self.start_window();
        for &child in &self.tree.functions[bridge].children {
            self.place_function(child)?;
        }
        let [low_end, high_end] = self.start_window();
        // An empty window comes out with its limit below its base, which closes it.
        let window = |start: u64, end: u64| (start as u32) >> 16 | (end - 1) as u32 & 0xfff0_0000;
        for (offset, value) in [
            (reg::MEMORY_WINDOW, window(low_start, low_end)),
            (reg::PREFETCHABLE_WINDOW, window(high_start, high_end)),
            (reg::PREFETCHABLE_BASE_HIGH, (high_start >> 32) as u32),
            (reg::PREFETCHABLE_LIMIT_HIGH, ((high_end - 1) >> 32) as u32),
        ] {
            self.wire.write(config + u64::from(offset), value)?;
        }
        Ok(())
    }

    fn start_window(&mut self) -> [u64; 2] {
        self.free.each_mut().map(|free| {
            free.start = free.start.next_multiple_of(WINDOW_UNIT);
            free.start
        })
    }

    fn place_function(&mut self, index: usize) -> Result<()> {
        let function = &self.tree.functions[index];
        let remote = &mut self.remotes[index - FIRST_ON_CARD];
        for bar in function.spec.bars.iter().filter(|bar| bar.kind != BarKind::Io) {
            let (_, size) = function.config.bar(bar);
            let free = &mut self.free[usize::from(bar.kind == BarKind::Mem64Pref)];
            let address = free.start.next_multiple_of(size);
            if size > free.end.saturating_sub(address) {
                let (index, size) = (bar.index, Size(size));
                let message =
                    format!("the qtest peer has no room for BAR {index} ({size}) of {function}");
                return Err(Error::new(Layer::Sim, ErrorKind::OutOfMemory, message)
                    .advise("give it less RAM, or make the BAR 64-bit and prefetchable"));
            }
            free.start = address + size;
            remote.bars[usize::from(bar.index)] = address;
            let register = remote.config + u64::from(bar.register());
            self.wire.write(register, address as u32)?;
            if bar.kind.is_64_bit() {
                self.wire.write(register + 4, (address >> 32) as u32)?;
            }
        }
        if function.spec.is_bridge() {
            let config = remote.config;
            self.wire.write(config + u64::from(reg::BUS_NUMBERS), remote.buses)?;
            self.place_below(index, config)?;
        }
        Ok(())
    }
}
