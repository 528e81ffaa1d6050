//! Catching a card's writes that the host misses or wipes.
//!
//! The host cannot see the SRAM at will, so a driver answers reads from its own copy and pads
//! uploads from it. Neither shows on the wire. The driver therefore says when it does so, and the
//! simulator compares that with the bytes which the card was the last to write.

use std::ops::Range;

use super::authors::Author;
use super::sram_map::{SRAM_ON_PCIE, SRAM_SIZE};
use super::state::Chip;
use crate::usb::Assumption;

impl Chip {
    pub fn check_assumption(&mut self, assumption: Assumption<'_>) {
        if self.fabric.is_live() && !matches!(assumption, Assumption::Padding([])) {
            self.run_fabric();
        }
        let sram = &self.memory.bank0[self.memory.bank0.len() - SRAM_SIZE..];
        let authors = &mut self.memory.authors;
        match assumption {
            Assumption::Unwanted(addresses) => authors.mark(offsets(&addresses), Author::Host),
            Assumption::Padding(ranges) => authors.padding = ranges.iter().map(offsets).collect(),
            Assumption::Unchanged(address, bytes) => {
                let range = offsets(&(address..address.saturating_add(bytes.len() as u64)));
                if let Some(at) = authors.first_missed(sram, range, bytes) {
                    let detail = format_args!(
                        "a read missed what the card has written at {at:#x}; \
                         call `prepare_read` before each of the card's writes, or use `fetch`"
                    );
                    self.violations.record("stale-read", detail);
                }
            }
        }
    }
}

fn offsets(addresses: &Range<u64>) -> Range<usize> {
    let offset = |address: u64| address.saturating_sub(SRAM_ON_PCIE).min(SRAM_SIZE as u64) as usize;
    offset(addresses.start)..offset(addresses.end.max(addresses.start))
}
