//! The trait that drivers are written against, whatever the card is plugged into.

mod batch;
mod buffer;
mod features;
mod host_memory;
mod lane;
mod region;
#[cfg(unix)]
pub(crate) mod volatile;

use std::ops::Range;
use std::time::Duration;

pub(crate) use batch::run_one_by_one;
pub use batch::{Action, Batch, Space, Step, Token};
pub use buffer::{DmaBuffer, DmaMemory, DmaRequest, DmaUse, Segment};
pub use features::{Features, Identity, InterruptKind, Reset};
#[cfg(target_os = "linux")]
pub(crate) use host_memory::PinHolder;
pub use host_memory::{Direction, HostMemory, Piece};
pub use lane::Crossover;
pub(crate) use lane::{Abilities, Fence, Gate, Lane, Lanes, Parcel, Part};
pub use region::{Caching, Region, RegionAccess};

use crate::pci::registers::{COMMAND, COMMAND_BUS_MASTER};
use crate::pci::{Bar, BarKind, resizable_bars};
use crate::text::Size;
use crate::{Clock, Error, ErrorKind, Layer, Result};

pub(crate) const CONFIG_SIZE: u64 = 4096;
const TRADITIONAL_APERTURE: u64 = 256 << 20;

/// One PCI function: behind a bridge, in a slot of this machine, or on another machine.
///
/// # Ordering
///
/// Accesses reach the card in the order of the calls. Writes to a
/// [write-combining](Caching::WriteCombining) region may be held back, but are sent before any
/// later read, uncached write, configuration access or DMA operation, and on
/// [`flush`](Self::flush) and drop. A posted write that fails is reported by the next call.
pub trait PciDevice: Send + Sync {
    /// Which function this is and where it sits.
    fn identity(&self) -> &Identity;

    /// What this back end can do and what it needs from a driver.
    fn features(&self) -> Features;

    /// The clock for a driver's delays and deadlines.
    fn clock(&self) -> Clock {
        Clock::default()
    }

    /// Reads configuration space, at any length and alignment.
    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()>;

    /// Writes configuration space, touching only the bytes given.
    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()>;

    /// The BARs that the function implements, in order.
    fn bars(&self) -> Result<Vec<Bar>>;

    /// The bridge directly above this function, for access to its configuration space.
    /// `None` at the root, and where the back end cannot see it.
    fn upstream(&self) -> Result<Option<Box<dyn PciDevice>>> {
        Ok(None)
    }

    /// Reads the expansion ROM, such as a GPU's video BIOS.
    /// [`pci::rom_images`](crate::pci::rom_images) lists what is in it.
    fn read_rom(&self) -> Result<Vec<u8>> {
        Err(self.lacks("read an expansion ROM"))
    }

    /// Gives a resizable BAR a new size. BARs may move, so map them afterwards.
    fn resize_bar(&self, index: u8, size: u64) -> Result<()> {
        Err(self.lacks(&format!("resize BAR {index} to {}", Size(size))))
    }

    /// Maps a whole memory BAR. The region keeps the device open.
    fn map_bar(&self, index: u8, caching: Caching) -> Result<Region>;

    /// Allocates memory that the card can reach by bus mastering.
    fn alloc_dma(&self, request: DmaRequest) -> Result<DmaBuffer>;

    /// Lets the card read or write `range` of the caller's own memory.
    ///
    /// `run` is called for each [`Piece`], in order. It starts the card and returns once the card
    /// has finished with the piece, or has been stopped. A card in this machine reaches the pages
    /// in place, through a cache of mappings; other back ends copy through a DMA buffer. Pieces are
    /// as large as the back end can manage, and all but the last are multiples of 4 KiB if `range`
    /// starts on one. Bytes that a card should write and does not are unspecified.
    fn transfer(
        &self,
        memory: &mut HostMemory,
        range: Range<usize>,
        direction: Direction,
        run: &mut dyn FnMut(&Piece<'_>) -> Result<()>,
    ) -> Result<()> {
        host_memory::stage(self, memory, range, direction, run)
    }

    /// Runs the steps of `batch` in order, uncached, and stops at the first that fails.
    fn run(&self, batch: &mut Batch) -> Result<()> {
        run_one_by_one(self, batch)
    }

    /// Returns once the card has every write made so far.
    fn flush(&self) -> Result<()>;

    /// Resets the card and restores its configuration. Regions stay valid.
    fn reset(&self, kind: Reset) -> Result<()> {
        Err(self.lacks(&format!("do a {kind} reset")))
    }

    /// Enables `vectors` interrupts until the result is dropped. See [`Features::interrupts`].
    fn interrupts(&self, kind: InterruptKind, vectors: u16) -> Result<Box<dyn Interrupts>> {
        Err(self.lacks(&format!("deliver {vectors} {kind} interrupts")).advise("poll instead"))
    }

    /// The bus address at which this function's DMA reaches BAR `index` of `peer`,
    /// or `None` if there is no route. The route lasts while both devices are open.
    fn peer_address(&self, peer: &dyn PciDevice, index: u8) -> Result<Option<u64>> {
        let _ = (peer, index);
        Ok(None)
    }
}

/// Enabled interrupt vectors of a device.
pub trait Interrupts: Send + Sync {
    /// Waits for `vector` and returns how often it fired since the last call; 0 after `timeout`.
    /// Behind a bridge, any number of times counts as 1.
    fn wait(&self, vector: u16, timeout: Duration) -> Result<u64>;
}

/// Conveniences that every [`PciDevice`] gets.
pub trait PciDeviceExt: PciDevice {
    /// Reads 16 bits of configuration space.
    fn read_config_u16(&self, offset: u16) -> Result<u16> {
        let mut bytes = [0; 2];
        self.read_config(offset, &mut bytes).map(|()| u16::from_le_bytes(bytes))
    }

    /// Reads 32 bits of configuration space.
    fn read_config_u32(&self, offset: u16) -> Result<u32> {
        let mut bytes = [0; 4];
        self.read_config(offset, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    /// Allows or forbids the function's DMA.
    fn set_bus_master(&self, enabled: bool) -> Result<()> {
        let old = self.read_config_u16(COMMAND)?;
        let new = old & !COMMAND_BUS_MASTER | if enabled { COMMAND_BUS_MASTER } else { 0 };
        if new == old { Ok(()) } else { self.write_config(COMMAND, &new.to_le_bytes()) }
    }

    /// The memory BAR with this index, or an error that lists the ones there are.
    fn memory_bar(&self, index: u8) -> Result<Bar> {
        let mut bars = self.bars()?;
        bars.retain(|bar| bar.kind != BarKind::Io);
        bars.iter().find(|bar| bar.index == index).copied().ok_or_else(|| {
            let indices: Vec<_> = bars.iter().map(|bar| bar.index).collect();
            let message = format!("{} has no memory BAR {index}", self.identity().address);
            Error::invalid(Layer::Pcie, message).advise(format!("its memory BARs are {indices:?}"))
        })
    }

    /// Whether the video-memory BAR `index` shows only a window of the card's memory: it could
    /// be resized to more, or it is not resizable and has at most the traditional 256 MiB.
    fn is_bar_small(&self, index: u8) -> Result<bool> {
        let size = self.memory_bar(index)?.size;
        let resizable = resizable_bars(|offset| self.read_config_u32(offset))?;
        let entry = resizable.iter().find(|entry| entry.index == index);
        let largest = entry.and_then(|entry| entry.sizes().next_back());
        Ok(largest.map_or(size <= TRADITIONAL_APERTURE, |largest| size < largest))
    }
}

impl<T: PciDevice + ?Sized> PciDeviceExt for T {}

trait Lacks {
    fn lacks(&self, ability: &str) -> Error;
}

impl<T: PciDevice + ?Sized> Lacks for T {
    fn lacks(&self, ability: &str) -> Error {
        let message = format!("{} cannot {ability}", self.identity().location);
        Error::new(Layer::Pcie, ErrorKind::Unsupported, message)
    }
}

/// Refuses an access that does not lie within the `size` bytes of `space`.
#[inline]
pub(crate) fn check_range(
    layer: Layer,
    space: impl std::fmt::Display,
    offset: u64,
    len: u64,
    size: u64,
) -> Result<()> {
    if offset.checked_add(len).is_some_and(|end| end <= size) {
        return Ok(());
    }
    let message =
        format!("{len} bytes at {offset:#x} lie outside {space}, which has {}", Size(size));
    Err(Error::invalid(layer, message).advise(format!("keep offset + length within {size:#x}")))
}

/// Refuses an access that does not lie within configuration space.
pub(crate) fn check_config_range(offset: u16, len: usize) -> Result<()> {
    check_range(Layer::Pcie, "config space", offset.into(), len as u64, CONFIG_SIZE)
}
