//! A copy engine together with its staging memory.

use super::stage::Stage;
use super::{
    CopyCounters, CopyEngine, CopyOptions, Crossover, Download, DownloadQueue, Upload, UploadQueue,
};
use crate::{PciDevice, Region, Result};

/// Copies between the host and a card's own memory, with the card's engine `E`.
///
/// Allocate the driver's other DMA buffers first: on a bridge this takes all that is left.
pub struct Copier<E> {
    /// Declared first, so that it is dropped, and its DMA stops, before the staging memory is
    /// freed.
    engine: E,
    stage: Stage,
    aperture: Option<Region>,
    crossover: Crossover,
}

impl<E: CopyEngine> Copier<E> {
    /// Sets up copies by `engine`, which belongs to `device` and is ready to master the bus.
    pub fn new(device: &dyn PciDevice, engine: E, mut options: CopyOptions) -> Result<Self> {
        let (aperture, crossover) = (options.aperture.take(), options.crossover);
        let mut stage = Stage::new(device, engine.limits(), options)?;
        let crossover = crossover.unwrap_or_else(|| stage.transfers.crossover());
        Ok(Self { engine, stage, aperture, crossover })
    }

    /// Copies `data` to the card's address `card`, where any later access to the device finds it.
    ///
    /// Below the [crossover](Self::crossover) it goes through the aperture, if that reaches.
    pub fn write(&mut self, card: u64, data: &[u8]) -> Result<()> {
        if let Some(aperture) = self.direct(card, data.len(), self.crossover.write) {
            return aperture.write(card, data);
        }
        self.stage.check(card, data.len() as u64)?;
        let mut upload = self.upload(card)?;
        upload.put(data, true)?;
        upload.finish()
    }

    /// Fills `data` from the card's address `card`, by either way as [`write`](Self::write) does.
    pub fn read(&mut self, card: u64, mut data: &mut [u8]) -> Result<()> {
        if let Some(aperture) = self.direct(card, data.len(), self.crossover.read) {
            return aperture.read(card, data);
        }
        let mut download = self.download(card, data.len() as u64)?;
        while !data.is_empty() {
            let len = download.get(data)?;
            data = &mut data[len..];
        }
        Ok(())
    }

    /// A stream of any length into the card's memory, from its address `card` on.
    pub fn upload(&mut self, card: u64) -> Result<Upload<'_>> {
        self.stage.check(card, 0)?;
        Ok(Upload::new(self.upload_queue()?, card))
    }

    /// A stream of the `len` bytes at the card's address `card`.
    pub fn download(&mut self, card: u64, len: u64) -> Result<Download<'_>> {
        self.stage.check(card, len)?;
        Ok(Download::new(self.download_queue()?, card, len))
    }

    /// The queue beneath [`upload`](Self::upload).
    pub fn upload_queue(&mut self) -> Result<UploadQueue<'_>> {
        UploadQueue::open(&mut self.engine, &mut self.stage)
    }

    /// The queue beneath [`download`](Self::download).
    pub fn download_queue(&mut self) -> Result<DownloadQueue<'_>> {
        DownloadQueue::open(&mut self.engine, &mut self.stage)
    }

    /// The sizes from which [`write`](Self::write) and [`read`](Self::read) use DMA.
    pub fn crossover(&self) -> Crossover {
        self.crossover
    }

    /// The counts so far.
    pub fn counters(&self) -> CopyCounters {
        CopyCounters { ring: self.stage.ring.counters(), ..self.stage.counters }
    }

    /// The engine. It is idle whenever no stream or queue is open.
    pub fn engine(&mut self) -> &mut E {
        &mut self.engine
    }

    /// The aperture, if this copy is small enough for it and lies within it. Counts the copy's
    /// bytes.
    fn direct(&mut self, card: u64, len: usize, crossover: usize) -> Option<&Region> {
        let end = card.checked_add(len as u64).filter(|&end| end <= self.stage.limits.card_end)?;
        let aperture = self.aperture.as_ref().filter(|bar| len < crossover && end <= bar.len())?;
        self.stage.counters.direct += len as u64;
        Some(aperture)
    }
}
