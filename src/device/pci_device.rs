//! The [`PciDevice`] trait, with the methods that a back end need not write itself.

use std::ops::Range;
use std::time::Duration;

use super::batch::dword;
use super::host_memory::transfer_through_buffer;
use super::{
    Action, Batch, Caching, Direction, DmaBuffer, DmaRequest, Features, HostMemory, Identity,
    InterruptKind, Interrupts, Piece, Region, Reset, Space, Step,
};
use crate::pci::registers::{COMMAND, COMMAND_BUS_MASTER};
use crate::pci::{Bar, BarKind, resizable_bars};
use crate::text::Size;
use crate::{Clock, Error, ErrorKind, Layer, Result};

const TRADITIONAL_APERTURE: u64 = 256 << 20;
/// How often one look at a value that keeps changing reads it.
const MOST_REREADS: usize = 4;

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
    /// in place, and under VFIO it can write to them only while `run` lasts, and only for
    /// [`Direction::FromCard`]. Other back ends copy through a DMA buffer. Pieces are
    /// as large as the back end can manage, and all but the last are multiples of 4 KiB if `range`
    /// starts on one. Bytes that a card should write and does not are unspecified.
    fn transfer(
        &self,
        memory: &mut HostMemory,
        range: Range<usize>,
        direction: Direction,
        run: &mut dyn FnMut(&Piece<'_>) -> Result<()>,
    ) -> Result<()> {
        let capacity = self.features().dma_capacity;
        let allocate = |request| self.alloc_dma(request);
        transfer_through_buffer(capacity, allocate, memory, range, direction, run)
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
    ///
    /// Asked for one vector, a card that has neither MSI nor MSI-X gives [`InterruptKind::Intx`].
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

    /// Waits until the card has changed the bytes at `offset` of a polled buffer from `value`, and
    /// leaves the new ones there. Returns false after `timeout`.
    ///
    /// A bridge reads a byte at a time, so a plain read can mix two values of a little-endian
    /// counter. This never does.
    fn wait_for_change(
        &self,
        buffer: &DmaBuffer,
        offset: usize,
        value: &mut [u8],
        timeout: Duration,
    ) -> Result<bool> {
        let (mut seen, mut earlier) = (value.to_vec(), value.to_vec());
        // The lowest byte is read first, so it belongs to the others if those have stood still.
        let mut look = || -> Result<_> {
            earlier.copy_from_slice(&seen);
            buffer.read(offset, &mut seen)?;
            Ok((seen.get(1..) == earlier.get(1..)).then(|| seen.clone()))
        };
        let changed = self.clock().poll(timeout, || {
            let whole = (0..MOST_REREADS).find_map(|_| look().transpose()).transpose()?;
            Ok(whole.filter(|whole| whole != value))
        })?;
        Ok(changed.map(|new| value.copy_from_slice(&new)).is_some())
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

impl Batch {
    /// For back ends: checks every step against `device`, so that a bad batch writes nothing,
    /// then lets `run` carry them out. `run` counts the finished steps in its second argument.
    pub fn run_with<D: PciDevice + ?Sized>(
        &mut self,
        device: &D,
        run: impl FnOnce(&mut [Step], &mut usize) -> Result<()>,
    ) -> Result<()> {
        self.check_and_run(|bar| Ok(device.memory_bar(bar)?.size), run)
    }
}

/// The default of [`PciDevice::run`]: one call for each step.
fn run_one_by_one<D: PciDevice + ?Sized>(device: &D, batch: &mut Batch) -> Result<()> {
    let mut regions: Vec<(u8, Region)> = Vec::new();
    let mut access = |space: Space, offset: u64, is_write: bool, data: &mut [u8]| match space {
        Space::Config if is_write => device.write_config(offset as u16, data),
        Space::Config => device.read_config(offset as u16, data),
        Space::Bar(bar) => {
            let known = regions.iter().position(|(index, _)| *index == bar);
            if known.is_none() {
                regions.push((bar, device.map_bar(bar, Caching::Uncached)?));
            }
            let (_, region) = &regions[known.unwrap_or(regions.len() - 1)];
            if is_write { region.write(offset, data) } else { region.read(offset, data) }
        }
    };
    batch.run_with(device, |steps, completed| {
        for step in steps {
            let Step { space, offset, action, data } = step;
            if let Action::Poll { mask, value, timeout } = *action {
                let matched = device.clock().poll(timeout, || {
                    access(*space, *offset, false, data)?;
                    Ok((dword(data) & mask == value).then_some(()))
                })?;
                matched.ok_or_else(|| step.poll_timed_out())?;
            } else {
                access(*space, *offset, *action == Action::Write, data)?;
            }
            *completed += 1;
        }
        Ok(())
    })
}
