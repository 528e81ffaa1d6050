//! A caller's accesses to the chip's own memory and registers.

use std::ops::RangeInclusive;

use crate::Result;
use crate::asm24::protocol::{Protocol, in_pieces, mark_indeterminate};
use crate::asm24::wire::registers::Bank;

/// RAM, buffers and DMA windows, and the status registers of the link and the SRAM engine.
/// Whether reading any other register has a side effect is not known.
const SAFE_TO_READ_AGAIN: [RangeInclusive<usize>; 6] = [
    0x0000..=0x8fff,
    0xa000..=0xb1ff,
    0xb450..=0xb450,
    0xb800..=0xbfff,
    0xc450..=0xc450,
    0xf000..=0xffff,
];

pub(crate) fn is_safe_to_read_again(bank: Bank, address: u16, len: usize) -> bool {
    let first = usize::from(address);
    let covers = |safe: &RangeInclusive<_>| safe.contains(&first) && first + len <= safe.end() + 1;
    bank == Bank::Main && SAFE_TO_READ_AGAIN.iter().any(covers)
}

pub(crate) fn read(
    protocol: &mut dyn Protocol,
    bank: Bank,
    address: u16,
    data: &mut [u8],
) -> Result<()> {
    if !is_safe_to_read_again(bank, address, data.len()) {
        return protocol.read_xdata(bank, address, data).map_err(mark_indeterminate);
    }
    in_pieces(protocol, address.into(), data.len(), |protocol, piece| {
        protocol.read_xdata(bank, address + piece.start as u16, &mut data[piece])
    })
}

/// Never repeated: even in memory, a card may be waiting to act on the first write.
pub(crate) fn write(
    protocol: &mut dyn Protocol,
    bank: Bank,
    address: u16,
    data: &[u8],
) -> Result<()> {
    protocol.write_xdata(bank, address, data).map_err(mark_indeterminate)
}
