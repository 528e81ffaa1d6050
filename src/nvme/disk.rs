//! Reading and writing the blocks of a drive.

use super::command::Command;
use super::completions::Setup;
use super::drive::Drive;
use super::engine::Engine;
use super::identify::DiskInfo;
use super::pages::{LARGEST_BUFFER, PageList};
use super::repeat::{in_pieces, repeat};
use crate::dma::{Copier, CopyCounters, CopyOptions, Download, Upload, allocate_staging};
use crate::{Error, Layer, PciDevice, Result};

/// The middle step in the search for a bad block, between a whole read and single blocks.
const SEARCH_STEP: usize = 64 << 10;

/// Settings for [`Disk::open_with`]. Start from `DiskOptions::default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DiskOptions {
    /// The ID of the namespace. By default it is the first.
    pub namespace: Option<u32>,
    /// As for [`Disk::open_with_interrupts`].
    pub interrupts: bool,
}

/// One namespace of an NVMe drive. Opening it resets the controller, and dropping it
/// tells the drive to get ready for a loss of power.
///
/// All calls go on after a USB error.
///
/// ```no_run
/// let drive = usbpci::open("sim:qemu-nvme,disk=disk.img")?;
/// let mut disk = usbpci::nvme::Disk::open(&*drive)?;
/// let mut block = vec![0; disk.info().block_size];
/// disk.read(0, &mut block)?;
/// # Ok::<(), usbpci::Error>(())
/// ```
pub struct Disk {
    copier: Copier<Engine>,
    info: DiskInfo,
}

impl Disk {
    /// Starts the controller and opens the first namespace.
    pub fn open(device: &dyn PciDevice) -> Result<Self> {
        Self::open_with(device, &DiskOptions::default())
    }

    /// As [`open`](Self::open), but each command completes by an MSI-X interrupt, and fails if
    /// the drive finishes it without one. See [`PciDevice::interrupts`].
    pub fn open_with_interrupts(device: &dyn PciDevice) -> Result<Self> {
        Self::open_with(device, &DiskOptions { interrupts: true, ..DiskOptions::default() })
    }

    /// As [`open`](Self::open), with a choice of the namespace.
    pub fn open_with(device: &dyn PciDevice, options: &DiskOptions) -> Result<Self> {
        let setup = Setup { interrupts: options.interrupts, ..Setup::default() };
        repeat(|| Self::start(device, &setup, options.namespace))
    }

    fn start(device: &dyn PciDevice, setup: &Setup, namespace: Option<u32>) -> Result<Self> {
        let mut drive = Drive::start(device, setup)?;
        let namespace = drive.namespace(namespace)?;
        let (mut controller, info) = (drive.controller, DiskInfo::new(drive.info, namespace)?);
        controller.start_io()?;

        let page_list = PageList::allocate(device)?;
        let staging = allocate_staging(device, LARGEST_BUFFER, false)?;
        let engine =
            Engine::new(controller, info.clone(), staging.view(0, staging.len())?, page_list)?;
        let options = CopyOptions { staging: Some(staging), ..CopyOptions::default() };
        Ok(Self { copier: Copier::new(device, engine, options)?, info })
    }

    /// What the drive says about itself.
    pub fn info(&self) -> &DiskInfo {
        &self.info
    }

    /// Refuses `len` bytes from block `lba` unless they are whole blocks within the namespace.
    pub fn check_range(&self, lba: u64, len: u64) -> Result<()> {
        let DiskInfo { blocks, block_size, .. } = self.info;
        let count = len.div_ceil(block_size as u64);
        if lba.checked_add(count).is_none_or(|end| end > blocks) {
            let message = format!("{count} blocks at block {lba} pass the end of the disk");
            Err(Error::invalid(Layer::Nvme, message).advise(format!("it has {blocks} blocks")))
        } else if !len.is_multiple_of(block_size as u64) {
            let message =
                format!("{len} bytes at block {lba} are not whole {block_size}-byte blocks");
            Err(Error::invalid(Layer::Nvme, message).advise("pad the data to a whole block"))
        } else {
            Ok(())
        }
    }

    /// Reads whole blocks from block `lba` on. If the drive cannot read one, the error names it.
    pub fn read(&mut self, lba: u64, data: &mut [u8]) -> Result<()> {
        self.read_until_error(lba, data).1
    }

    /// As [`read`](Self::read), and also returns how many bytes at the start of `data` are good.
    /// At a bad block, that is all that lies before it.
    pub fn read_until_error(&mut self, lba: u64, data: &mut [u8]) -> (usize, Result<()>) {
        let mut good = 0;
        let outcome = self.offset(lba, data.len() as u64).and_then(|offset| {
            in_pieces(data.len(), |piece| {
                good = piece.start;
                self.read_piece(offset + piece.start as u64, &mut data[piece], &mut good)
            })
        });
        (good, outcome)
    }

    /// Adds what it has read to `good`. A drive fails a whole command for one bad block and does
    /// not say which, so such a read is made again in smaller steps. Those go forwards, since a
    /// failing drive may spend seconds on each attempt at that block.
    fn read_piece(&mut self, offset: u64, data: &mut [u8], good: &mut usize) -> Result<()> {
        let failed_before = self.copier.engine().controller.failed_commands;
        let outcome = self.copier.read(offset, data).map(|()| *good += data.len());
        let has_drive_failed = self.copier.engine().controller.failed_commands > failed_before;
        if outcome.is_ok() || !has_drive_failed || data.len() <= self.info.block_size {
            return outcome;
        }
        let step = if data.len() > SEARCH_STEP { SEARCH_STEP } else { self.info.block_size };
        let mut steps = data.chunks_mut(step).zip((offset..).step_by(step));
        steps.try_for_each(|(data, offset)| self.read_piece(offset, data, good))
    }

    /// Writes whole blocks from block `lba` on. They are durable after [`flush`](Self::flush).
    pub fn write(&mut self, lba: u64, data: &[u8]) -> Result<()> {
        let offset = self.offset(lba, data.len() as u64)?;
        in_pieces(data.len(), |piece| self.copier.write(offset + piece.start as u64, &data[piece]))
    }

    /// A stream of the `len` bytes from block `lba` on.
    pub fn reader(&mut self, lba: u64, len: u64) -> Result<Download<'_>> {
        self.copier.download(self.offset(lba, len)?, len)
    }

    /// A stream to the blocks from `lba` on. It can be flushed only at the end of a block, and
    /// its data is durable after the disk's own [`flush`](Self::flush).
    pub fn writer(&mut self, lba: u64) -> Result<Upload<'_>> {
        self.copier.upload(self.offset(lba, 0)?)
    }

    /// Commits the drive's write cache.
    pub fn flush(&mut self) -> Result<()> {
        repeat(|| self.copier.engine().controller.execute(Command::flush(self.info.namespace)))
    }

    /// What has been read and written so far.
    pub fn counters(&self) -> CopyCounters {
        self.copier.counters()
    }

    fn offset(&self, lba: u64, len: u64) -> Result<u64> {
        self.check_range(lba, len).map(|()| lba.saturating_mul(self.info.block_size as u64))
    }
}
