//! The pages that the chip shares with the card, by their addresses in XDATA.

/// The start of the SRAM, and the only part of it that the host can read without the card.
pub const FRONT_PAGE: u16 = 0xf000;
pub const ENGINE_PAGE: u16 = 0xa000;
pub const FENCE_PAGE: u16 = 0xa800;
pub const COMPLETION_PAGE: u16 = 0xb800;
pub const HALF_PAGE: usize = 2048;
pub const PAGE: usize = 4096;
