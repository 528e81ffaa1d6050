//! Reading and writing the blocks of a drive.

use super::command::{Command, Structure};
use super::controller::{Controller, PAGE};
use super::identify::DiskInfo;
use crate::{DmaBuffer, DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, Result};

const STAGING: usize = 256 << 10;

/// The first namespace of an NVMe drive. Opening it resets the controller.
pub struct Disk {
    /// First, so that it stops before the buffers below are freed.
    controller: Controller,
    info: DiskInfo,
    staging: DmaBuffer,
    /// The addresses of all pages of `staging` but the first.
    page_list: DmaBuffer,
}

impl Disk {
    /// Starts the controller and identifies the drive.
    pub fn open(device: &dyn PciDevice) -> Result<Self> {
        // Declared first, so that on an error it outlives the controller.
        let page;
        let mut controller = Controller::enable(device)?;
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

        let len = STAGING.min(info.max_transfer);
        let staging = device.alloc_dma(DmaRequest::new(len, DmaUse::Bidirectional).scattered())?;
        let page_list = device.alloc_dma(DmaRequest::new(PAGE, DmaUse::ToCard))?;
        let pages =
            (PAGE..len).step_by(PAGE).map(|at| staging.bus_address_at(at).map(u64::to_le_bytes));
        page_list.write(0, pages.collect::<Result<Vec<_>>>()?.as_flattened())?;
        Ok(Self { controller, info, staging, page_list })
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
    pub fn read(&mut self, mut lba: u64, data: &mut [u8]) -> Result<()> {
        self.check_range(lba, data.len() as u64)?;
        for piece in data.chunks_mut(self.staging.len()) {
            let blocks = (piece.len() / self.info.block_size) as u32;
            let command = Command::read(self.info.namespace, lba, blocks, self.pages(piece.len())?);
            self.controller.fetch(command, &self.staging, piece)?;
            lba += u64::from(blocks);
        }
        Ok(())
    }

    /// Writes whole blocks from block `lba` on. They are durable after [`flush`](Self::flush).
    pub fn write(&mut self, mut lba: u64, data: &[u8]) -> Result<()> {
        self.check_range(lba, data.len() as u64)?;
        for piece in data.chunks(self.staging.len()) {
            let blocks = (piece.len() / self.info.block_size) as u32;
            self.staging.write(0, piece)?;
            let command =
                Command::write(self.info.namespace, lba, blocks, self.pages(piece.len())?);
            self.controller.execute(command)?;
            lba += u64::from(blocks);
        }
        Ok(())
    }

    /// Commits the drive's write cache.
    pub fn flush(&mut self) -> Result<()> {
        self.controller.execute(Command::flush(self.info.namespace))
    }

    fn pages(&self, len: usize) -> Result<[u64; 2]> {
        let rest = match len.div_ceil(PAGE) {
            1 => 0,
            2 => self.staging.bus_address_at(PAGE)?,
            _ => self.page_list.bus_address(),
        };
        Ok([self.staging.bus_address(), rest])
    }
}
