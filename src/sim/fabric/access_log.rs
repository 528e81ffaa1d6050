//! The log of the memory requests that reach a card.

/// Accesses beyond this many are not logged until the log is taken.
pub(super) const LONGEST_LOG: usize = 1 << 22;

/// One memory request of up to a dword that reached a simulated card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardAccess {
    /// Whether it was a write.
    pub is_write: bool,
    /// The bus address of the dword.
    pub address: u64,
    /// The BAR that decoded it; 6 is the expansion ROM.
    pub bar: u8,
    /// The offset of the dword in that BAR.
    pub offset: u64,
    /// Bit `n` is set if byte `n` of the dword took part.
    pub byte_enables: u8,
    /// The dword written or read, little-endian, with the other bytes zero.
    pub data: u32,
}
