//! The SRAM's size, its units, and where the card sees it.

pub(super) const SRAM_SIZE: usize = 512 << 10;
pub(super) const SECTOR: usize = 512;
pub(super) const SLOT: usize = 16 << 10;
pub(super) const SLOTS: usize = SRAM_SIZE / SLOT;
pub(super) const SRAM_ON_PCIE: u64 = 0x20_0000;
