//! Bounds-checked access to a BAR.

use std::fmt;
use std::sync::Arc;

use super::check_range;
use crate::{Layer, Result};

/// How writes to a region are sent. The caller chooses, since a prefetchable BAR may still hold
/// doorbells that must not be combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caching {
    /// Each write is sent at once and in order. For registers and doorbells.
    Uncached,
    /// Adjacent writes may be held back and merged. For video memory.
    WriteCombining,
}

/// A back end's side of a [`Region`]. Offsets count from the start of the BAR and have been
/// bounds-checked, and slices are never empty.
///
/// An aligned access of up to 4 bytes must be one bus access, and a partial dword must not
/// touch its neighbours.
pub trait RegionAccess: Send + Sync {
    /// Reads from the card.
    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()>;
    /// Writes to the card.
    fn write(&self, offset: u64, data: &[u8]) -> Result<()>;
    /// Returns once the card has every write made so far.
    fn flush(&self) -> Result<()>;
}

/// A mapped BAR, or part of one. Values are little-endian. Clones share the mapping.
///
/// An aligned access of up to 4 bytes is one access on the bus. One of 8 bytes may be two: see
/// [`Features::whole_64_bit_accesses`](super::Features::whole_64_bit_accesses).
///
/// ```
/// let gpu = usbpci::open("sim:rx7900xtx")?;
/// let memory = gpu.map_bar(0, usbpci::Caching::WriteCombining)?;
/// let page = memory.slice(0x1000, 4096)?;
/// page.write(0, &[1, 2, 3, 4])?;
/// assert_eq!(memory.read_u32(0x1000)?, 0x0403_0201);
/// assert!(page.read_u32(4096).is_err());
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone)]
pub struct Region {
    access: Arc<dyn RegionAccess>,
    bar: u8,
    start: u64,
    len: u64,
}

macro_rules! accessors {
    ($($int:ident $read:ident $write:ident),*) => {$(
        #[doc = concat!("Reads a `", stringify!($int), "`.")]
        #[inline]
        pub fn $read(&self, offset: u64) -> Result<$int> {
            let mut bytes = [0; size_of::<$int>()];
            self.read(offset, &mut bytes).map(|()| $int::from_le_bytes(bytes))
        }

        #[doc = concat!("Writes a `", stringify!($int), "`.")]
        #[inline]
        pub fn $write(&self, offset: u64, value: $int) -> Result<()> {
            self.write(offset, &value.to_le_bytes())
        }
    )*};
}

impl Region {
    /// For back ends: the whole of BAR `bar`, which has `len` bytes.
    pub fn new(bar: u8, len: u64, access: Arc<dyn RegionAccess>) -> Self {
        Self { access, bar, start: 0, len }
    }

    /// The size in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the region has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The `len` bytes at `offset`, as a region of their own.
    pub fn slice(&self, offset: u64, len: u64) -> Result<Self> {
        check_range(Layer::Pcie, self, offset, len, self.len)?;
        Ok(Self { start: self.start + offset, len, ..self.clone() })
    }

    /// Reads any number of bytes at any alignment.
    #[inline]
    pub fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        check_range(Layer::Pcie, self, offset, data.len() as u64, self.len)?;
        if data.is_empty() { Ok(()) } else { self.access.read(self.start + offset, data) }
    }

    /// Writes any number of bytes at any alignment.
    #[inline]
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        check_range(Layer::Pcie, self, offset, data.len() as u64, self.len)?;
        if data.is_empty() { Ok(()) } else { self.access.write(self.start + offset, data) }
    }

    /// Returns once the card has every write made so far.
    pub fn flush(&self) -> Result<()> {
        self.access.flush()
    }

    accessors!(u8 read_u8 write_u8, u16 read_u16 write_u16, u32 read_u32 write_u32, u64 read_u64 write_u64);
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.start {
            0 => write!(f, "BAR {}", self.bar),
            start => write!(f, "the slice of BAR {} at {start:#x}", self.bar),
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({self}, {:#x} bytes)", self.len)
    }
}
