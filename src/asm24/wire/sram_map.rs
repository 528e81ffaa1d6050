//! The chip's memory that a card can reach.
//!
//! The host's access is limited. An upload starts on a slot and covers whole sectors. A
//! download starts at slot 0, and only after the card has written to the completion page. Only
//! three small windows can be read and written at will, a byte at a time.

/// The size of the bridge's SRAM.
pub const SRAM_SIZE: usize = 512 << 10;
pub(crate) const SLOT: usize = 16 << 10;
pub(crate) const SECTOR: usize = 512;
/// Where a card finds the SRAM.
pub(crate) const SRAM_BUS: u64 = 0x20_0000;

/// Memory that both the card and the chip's CPU can address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Window {
    pub bus: u64,
    pub xdata: u16,
    pub len: usize,
}

/// The start of the SRAM.
pub(crate) const FRONT_PAGE: Window = Window { bus: SRAM_BUS, xdata: 0xf000, len: 4096 };
/// The upper half of the engine's submission queue. The engine writes NVMe commands into the
/// lower half, which is therefore never handed out.
pub(crate) const FENCE_PAGE: Window = Window { bus: 0x82_0800, xdata: 0xa800, len: 2048 };
/// A card's write here releases an armed download.
pub(crate) const COMPLETION_PAGE: Window = Window { bus: 0x82_2000, xdata: 0xb800, len: 2048 };

impl Window {
    pub(crate) fn span(&self) -> std::ops::Range<u64> {
        self.bus..self.bus + self.len as u64
    }
}

/// Whether a window shows this byte of XDATA, which is then plain memory.
pub(crate) fn is_in_window(xdata: u16) -> bool {
    let shows =
        |it: &Window| xdata.checked_sub(it.xdata).is_some_and(|at| usize::from(at) < it.len);
    [FRONT_PAGE, FENCE_PAGE, COMPLETION_PAGE].iter().any(shows)
}

/// The XDATA address of `len` bytes at `bus`, if one window shows them all.
pub(crate) fn xdata_address(bus: u64, len: usize) -> Option<u16> {
    [FRONT_PAGE, FENCE_PAGE, COMPLETION_PAGE]
        .iter()
        .find(|window| window.bus <= bus && bus + len as u64 <= window.span().end)
        .map(|window| window.xdata + (bus - window.bus) as u16)
}
