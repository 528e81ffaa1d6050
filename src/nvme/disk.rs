//! Reading and writing the blocks of a drive.

use super::command::{Command, Structure};
use super::completions::Setup;
use super::controller::{Controller, PAGE};
use super::engine::{Engine, MOST_STAGING};
use super::identify::DiskInfo;
use super::repeat::{in_pieces, repeat};
use crate::dma::{Copier, CopyCounters, CopyOptions, Download, Upload, allocate_staging};
use crate::{DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, Result};

/// The first namespace of an NVMe drive. Opening it resets the controller, and dropping it
/// tells the drive to get ready for a loss of power.
///
/// All calls but those of the streams start again after a USB error.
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
    /// Starts the controller and identifies the drive.
    pub fn open(device: &dyn PciDevice) -> Result<Self> {
        let setup = Setup::default();
        repeat(|| Self::start(device, &setup))
    }

    /// As [`open`](Self::open), but each command completes by an MSI-X interrupt, and fails if
    /// the drive finishes it without one. See [`PciDevice::interrupts`].
    pub fn open_with_interrupts(device: &dyn PciDevice) -> Result<Self> {
        let setup = Setup { interrupts: true, ..Setup::default() };
        repeat(|| Self::start(device, &setup))
    }

    fn start(device: &dyn PciDevice, setup: &Setup) -> Result<Self> {
        // Declared first, so that on an error it outlives the controller.
        let page;
        let mut controller = Controller::enable(device, setup)?;
        page = device.alloc_dma(DmaRequest::new(PAGE, DmaUse::FromCard))?;
        let mut identify = |structure, namespace| {
            let mut data = [0; PAGE];
            let command = Command::identify(structure, namespace, page.bus_address());
            controller.fetch(command, &page, &mut data).map(|()| data)
        };
        let [n0, n1, n2, n3, ..] = identify(Structure::ActiveNamespaces, 0)?;
        let namespace = u32::from_le_bytes([n0, n1, n2, n3]);
        if namespace == 0 {
            let message = format!("{} has no active namespace", device.identity().address);
            return Err(Error::new(Layer::Nvme, ErrorKind::NotFound, message)
                .advise("create and attach one with nvme-cli"));
        }
        let info = DiskInfo::decode(
            &identify(Structure::Controller, 0)?,
            namespace,
            &identify(Structure::Namespace, namespace)?,
        )?;
        drop(page);
        controller.start_io()?;

        let page_list = device.alloc_dma(DmaRequest::new(PAGE, DmaUse::ToCard))?;
        let staging = allocate_staging(device, MOST_STAGING, false)?;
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
        let count = len / block_size as u64;
        if !len.is_multiple_of(block_size as u64) {
            let message =
                format!("{len} bytes at block {lba} are not whole {block_size}-byte blocks");
            Err(Error::invalid(Layer::Nvme, message).advise("pad the data to a whole block"))
        } else if lba.checked_add(count).is_none_or(|end| end > blocks) {
            let message = format!("{count} blocks at block {lba} pass the end of the disk");
            Err(Error::invalid(Layer::Nvme, message).advise(format!("it has {blocks} blocks")))
        } else {
            Ok(())
        }
    }

    /// Reads whole blocks from block `lba` on.
    pub fn read(&mut self, lba: u64, data: &mut [u8]) -> Result<()> {
        let offset = self.offset(lba, data.len() as u64)?;
        in_pieces(data.len(), |piece| {
            self.copier.read(offset + piece.start as u64, &mut data[piece])
        })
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
