//! Never handing a program a torn fence.
//!
//! A fence is a count in the bridge's memory, by which the card says how many uploads it has
//! copied. The firmware reads it a byte at a time, lowest first. If the card counts from 0x0ff to
//! 0x100 meanwhile, the program gets 0x1ff, and overwrites data that the card has yet to copy.
//!
//! A count only rises. So if the upper bytes are as they were at the last read, they did not
//! change during this one. Otherwise the fence is read again, which happens once in 256 counts.

use crate::Result;
use crate::asm24::wire::sram_map::is_in_window;

const WIDEST_FENCE: usize = 8;
/// A value whose upper bytes change at every one of so many reads is no fence. The program gets it
/// as it was last read.
const MOST_READS: usize = 16;

/// The address and the bytes of the last fence that was read.
#[derive(Default)]
pub(super) struct Fences(Option<(u16, Vec<u8>)>);

impl Fences {
    /// Replaces `data`, which was just read at `address`, if it may be torn.
    pub fn untear(
        &mut self,
        address: u16,
        data: &mut [u8],
        mut read: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if !is_in_window(address) || !(2..=WIDEST_FENCE).contains(&data.len()) {
            return Ok(());
        }
        for _ in 0..MOST_READS {
            let last = self.0.replace((address, data.to_vec()));
            if last.is_some_and(|(at, bytes)| at == address && bytes[1..] == data[1..]) {
                break;
            }
            read(data)?;
        }
        Ok(())
    }

    /// Notes that the program has written to the bridge's memory, so that a count may have fallen.
    pub fn forget(&mut self) {
        self.0 = None;
    }
}
