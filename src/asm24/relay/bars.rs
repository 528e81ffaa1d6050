//! Learning where a program puts the BARs, by watching its config accesses.
//!
//! The relay must know plain memory, whose accesses may be joined and repeated, from registers.
//! A program sizes a BAR by writing all ones and reading back, and then writes its address.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::pci::Address;

const FIRST_BAR: u16 = 0x10;
const IS_IO: u32 = 1 << 0;
const IS_64_BIT: u32 = 1 << 2;
const IS_PREFETCHABLE: u32 = 1 << 3;
/// Far more than any card has.
const MOST_FUNCTIONS: usize = 64;

/// What lies at a bus address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Plain memory: a function's largest prefetchable BAR. AMD's doorbells are in a smaller one.
    Memory,
    /// Any other BAR.
    Registers,
    /// The program has not sized a BAR there.
    Unknown,
}

#[derive(Clone, Copy, Default)]
struct Register {
    written: u32,
    /// What it read after all ones had been written.
    mask: u32,
}

/// A memory BAR that has been sized and placed.
#[derive(Clone, Debug)]
pub(crate) struct Placed {
    pub function: Address,
    pub index: u8,
    pub span: Range<u64>,
    is_prefetchable: bool,
}

#[derive(Default)]
pub(crate) struct Bars {
    registers: BTreeMap<Address, [Register; 6]>,
    placed: Vec<Placed>,
}

impl Bars {
    /// Takes in a successful access to a whole dword of configuration space.
    pub fn note(&mut self, function: Address, offset: u16, is_write: bool, dword: u32) {
        let index = usize::from(offset.wrapping_sub(FIRST_BAR) / 4);
        let has_room = self.registers.len() < MOST_FUNCTIONS;
        if index >= 6 || !(self.registers.contains_key(&function) || is_write && has_room) {
            return;
        }
        let register = &mut self.registers.entry(function).or_default()[index];
        if is_write {
            register.written = dword;
        } else if register.written == u32::MAX {
            register.mask = dword;
        }
        self.placed = self.registers.iter().flat_map(|(at, bars)| placed(*at, bars)).collect();
    }

    pub fn find(&self, address: u64) -> Option<&Placed> {
        self.placed.iter().find(|bar| bar.span.contains(&address))
    }

    pub(super) fn kind_at(&self, address: u64) -> Kind {
        let Some(bar) = self.find(address) else { return Kind::Unknown };
        let memories = self.placed.iter().filter(|it| it.function == bar.function);
        // Among BARs of equal size the first is the memory. `max_by_key` takes the last, hence
        // `rev`.
        let largest = memories
            .filter(|it| it.is_prefetchable)
            .rev()
            .max_by_key(|it| it.span.end - it.span.start);
        if largest.is_some_and(|it| it.index == bar.index) { Kind::Memory } else { Kind::Registers }
    }
}

fn placed(function: Address, registers: &[Register; 6]) -> Vec<Placed> {
    let (mut found, mut rest) = (Vec::new(), registers.iter().zip(0..));
    while let Some((low, index)) = rest.next() {
        let is_memory = low.mask != 0 && low.mask & IS_IO == 0;
        let upper = if is_memory && low.mask & IS_64_BIT != 0 { rest.next() } else { None };
        let high = upper.map_or(Register { written: 0, mask: u32::MAX }, |(high, _)| *high);
        let join = |high, low: u32| u64::from(high) << 32 | u64::from(low & !0xf);
        // A host need not size the upper half of a BAR whose lower half has shown its size.
        let is_high_unsized = high.mask == 0 && low.mask & !0xf != 0;
        let mask = join(if is_high_unsized { u32::MAX } else { high.mask }, low.mask);
        let base = join(high.written, low.written) & mask;
        let end = base.checked_add(mask & mask.wrapping_neg());
        if let Some(end) = end.filter(|_| is_memory && low.written != u32::MAX) {
            let is_prefetchable = low.mask & IS_PREFETCHABLE != 0;
            found.push(Placed { function, index, span: base..end, is_prefetchable });
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doorbells_as_large_as_the_memory_are_still_registers() {
        let (mut bars, gpu) = (Bars::default(), Address::new(4, 0, 0));
        let sized = [
            (0xf000_000c, 0),
            (u32::MAX, 8),
            (0xf000_000c, 0x1000_0000),
            (u32::MAX, 8),
            (0xffff_ff01, 0x1000),
            (0xfff0_0000, 0x1000_0000),
        ];
        for ((mask, address), offset) in sized.into_iter().zip((FIRST_BAR..).step_by(4)) {
            bars.note(gpu, offset, true, u32::MAX);
            bars.note(gpu, offset, false, mask);
            bars.note(gpu, offset, true, address);
        }
        let kinds = [0x8_0fff_fffc, 0x8_1000_0000, 0x100f_fffc, 0x1010_0000, 0x1000];
        use Kind::*;
        assert_eq!(
            kinds.map(|at| bars.kind_at(at)),
            [Memory, Registers, Registers, Unknown, Unknown]
        );
    }
}
