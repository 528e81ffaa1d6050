//! Telling which BAR a bus address lies in, from what a capture shows of configuration space.

use std::collections::BTreeMap;

use super::event::{Access, Space, Verb};
use crate::asm24::relay::Bars;
use crate::pci::Address;

const HEADER_TYPE: u64 = 0x0c;
const FIRST_BAR: u64 = 0x10;
const TYPE_BITS: u32 = 0xf;
const MOST_FUNCTIONS: usize = 64;
/// Where tinygrad has its GPU.
const USUAL_FUNCTION: Address = Address::new(4, 0, 0);

pub(super) struct BarFinder {
    given: Vec<(u8, u64)>,
    sized: Bars,
    /// The BAR registers of endpoints, for a host that only reads them since the card is up.
    endpoints: BTreeMap<Address, [u32; 6]>,
}

impl BarFinder {
    pub fn new(given: Vec<(u8, u64)>) -> Self {
        Self { given, sized: Bars::default(), endpoints: BTreeMap::new() }
    }

    /// Learns from an access to configuration space, or names the BAR of one to memory.
    pub fn place(&mut self, access: &mut Access) {
        match access.space {
            Space::Config(function)
                if access.failure.is_none() && access.offset.is_multiple_of(4) =>
            {
                let offsets = (access.offset..FIRST_BAR + 24).step_by(4);
                for (dword, offset) in access.data.as_chunks().0.iter().zip(offsets) {
                    self.note(
                        function,
                        offset,
                        access.verb == Verb::Write,
                        u32::from_le_bytes(*dword),
                    );
                }
            }
            Space::Bus => {
                if let Some((function, index, base)) = self.find(access.offset) {
                    (access.space, access.offset) =
                        (Space::Bar(function, index), access.offset - base);
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, function: Address, offset: u64, is_write: bool, dword: u32) {
        self.sized.note(function, offset as u16, is_write, dword);
        let is_endpoint = offset == HEADER_TYPE && !is_write && dword >> 16 & 0x7f == 0;
        if is_endpoint && self.endpoints.len() < MOST_FUNCTIONS {
            self.endpoints.entry(function).or_default();
        }
        if let Some((registers, at)) =
            self.endpoints.get_mut(&function).zip(offset.checked_sub(FIRST_BAR))
        {
            let index = at as usize / 4;
            // The bits that give a BAR's type are read-only, and a host may write zeros to them.
            let fixed = if is_write && !is_upper_half(registers, index) { TYPE_BITS } else { 0 };
            registers[index] = dword & !fixed | registers[index] & fixed;
        }
    }

    fn find(&self, address: u64) -> Option<(Address, u8, u64)> {
        let sized = self.sized.find(address).map(|bar| (bar.function, bar.index, bar.span.start));
        let given = self.given.iter().map(|&(index, base)| (USUAL_FUNCTION, index, base));
        let read = self.endpoints.iter().flat_map(|(&function, registers)| {
            bases(registers).into_iter().map(move |(index, base)| (function, index, base))
        });
        // A BAR is aligned to its size, and ends before the next one. It may have been resized
        // since it was sized.
        let may_hold =
            |base: u64| address.checked_sub(base).is_some_and(|at| at < base & base.wrapping_neg());
        given.chain(read).filter(|bar| may_hold(bar.2)).chain(sized).max_by_key(|bar| bar.2)
    }
}

fn is_64_bit(low: u32) -> bool {
    low & 0b111 == 0b100
}

fn is_upper_half(registers: &[u32; 6], index: usize) -> bool {
    registers[..index].iter().fold(false, |is_upper, &dword| !is_upper && is_64_bit(dword))
}

fn bases(registers: &[u32; 6]) -> Vec<(u8, u64)> {
    let (mut found, mut rest) = (Vec::new(), registers.iter().zip(0..));
    while let Some((&low, index)) = rest.next() {
        let high = if is_64_bit(low) { rest.next().map_or(0, |it| *it.0) } else { 0 };
        found.extend(
            (low & 1 == 0).then_some((index, u64::from(high) << 32 | u64::from(low & !0xf))),
        );
    }
    found
}
