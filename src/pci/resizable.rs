//! The Resizable BAR capability.

use serde::{Deserialize, Serialize};

use super::{CapabilityId, find_capability};
use crate::Result;

/// Size code 0 stands for 1 MiB.
const SMALLEST_SHIFT: u32 = 20;

/// One entry of the Resizable BAR capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResizableBar {
    /// The BAR that it resizes.
    pub index: u8,
    /// The offset of its control register in configuration space.
    pub control: u16,
    /// The present size in bytes.
    pub size: u64,
    /// The sum of the sizes that it offers.
    pub(super) offered: u64,
}

impl ResizableBar {
    /// The sizes in bytes that the BAR can take, smallest first.
    pub fn sizes(&self) -> impl DoubleEndedIterator<Item = u64> + use<> {
        let offered = self.offered;
        (SMALLEST_SHIFT..u64::BITS).map(|shift| 1 << shift).filter(move |size| offered & size != 0)
    }

    /// Whether the BAR can take `size` bytes.
    pub fn supports(&self, size: u64) -> bool {
        self.sizes().any(|offered| offered == size)
    }

    pub(super) fn control_value(&self) -> u32 {
        u32::from(self.index) | self.size.trailing_zeros().saturating_sub(SMALLEST_SHIFT) << 8
    }

    /// The size that a control register selects, or 0 for a reserved code.
    pub(super) fn size_in(control: u32) -> u64 {
        1u64.checked_shl(SMALLEST_SHIFT + (control >> 8 & 0x3f)).unwrap_or(0)
    }
}

/// A function's resizable BARs, in the order of its capability; none if it lacks that.
pub fn resizable_bars(mut read: impl FnMut(u16) -> Result<u32>) -> Result<Vec<ResizableBar>> {
    match find_capability(&mut read, CapabilityId::RESIZABLE_BAR)? {
        Some(capability) => read_entries(read, capability.offset),
        None => Ok(Vec::new()),
    }
}

pub(super) fn read_entries(
    mut read: impl FnMut(u16) -> Result<u32>,
    capability: u16,
) -> Result<Vec<ResizableBar>> {
    let mut entries = Vec::new();
    let mut count = 1;
    for control in (capability + 8..0x1000).step_by(8) {
        let value = read(control)?;
        if entries.is_empty() {
            count = (value >> 5 & 7) as usize;
        }
        if !(1..=6).contains(&count) {
            break;
        }
        // Sizes from 256 TiB up are in the control register.
        let codes = u64::from(read(control - 4)? >> 4) | u64::from(value >> 16) << 28;
        let (size, offered) = (ResizableBar::size_in(value), codes << SMALLEST_SHIFT);
        entries.push(ResizableBar { index: value as u8 & 7, control, size, offered });
        if entries.len() == count {
            break;
        }
    }
    Ok(entries)
}
