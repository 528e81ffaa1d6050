//! What the driver asks of the SRAM engine, whichever firmware runs it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::device::{Abilities, Crossover, Fence, Parcel, Part};
use crate::usb::Buffer;
use crate::{Error, Layer, Result};

/// The lane that a queued transfer belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner(pub u64);

/// The part of the SRAM that a stream goes round. In a long upload its parcels have one size and
/// follow each other, and each waits for the one that it replaces.
#[derive(Clone, Copy)]
pub(crate) struct UploadRing {
    pub owner: Owner,
    /// The SRAM offset that parcels count from.
    pub start: usize,
    /// The drain fence and its XDATA address.
    pub fence: Option<(u16, Fence)>,
}

/// The chip's engine that moves whole sectors between USB and the SRAM.
pub(crate) trait SramEngine {
    /// Stores `data` from the start of `slot`, ahead of whatever is asked next.
    fn upload(&mut self, slot: u8, data: &[u8]) -> Result<()>;

    /// Returns once the last upload has arrived, if [`upload`](Self::upload) does not wait for that.
    fn await_arrival(&mut self) -> Result<()> {
        Ok(())
    }

    /// Readies the first `len` bytes of the SRAM to be released by the card's next completion.
    fn arm_download(&mut self, len: usize) -> Result<()>;

    /// Fetches the armed download, whose length `data` has.
    fn download(&mut self, data: &mut [u8]) -> Result<()>;

    /// Gives up an armed download.
    fn disarm(&mut self);

    /// As [`Lane::send`](crate::device::Lane::send). Who arms the engine and who reads the fence,
    /// the host or the firmware, is up to the implementation.
    fn start_uploads(
        &mut self,
        ring: UploadRing,
        parcels: &mut VecDeque<Parcel>,
        most: usize,
    ) -> Result<()>;

    /// Stores whole sectors at each SRAM offset, with all transfers queued at once.
    fn upload_queued(&mut self, _uploads: &[(usize, &[u8])]) -> Result<()> {
        Err(Error::unsupported(Layer::Dma, "this firmware does not arm the SRAM engine by itself")
            .advise("that needs the usbpci firmware's command lists"))
    }

    /// As [`Lane::fetch`](crate::device::Lane::fetch), from the start of the SRAM and in whole
    /// sectors. A gate is an XDATA address and a value.
    fn start_download(
        &mut self,
        owner: Owner,
        parts: &mut VecDeque<Part>,
        gate: Option<(u16, u8)>,
        timeout: Duration,
    ) -> Result<()>;

    /// As [`Lane::open_gate`](crate::device::Lane::open_gate).
    fn open_gate(&mut self, gate: (u16, u8)) -> Result<()>;

    /// The XDATA byte at `address`, which counts, if there is a quicker way to it than a plain
    /// read. Firmware that can wait gives it some of `patience` to reach `wanted`.
    fn await_count(&mut self, address: u16, wanted: u8, patience: Duration) -> Result<Option<u8>>;

    fn abilities(&self) -> Abilities;

    /// As [`Lane::collect`](crate::device::Lane::collect).
    fn collect(&mut self, owner: Owner, wait: bool) -> Result<Option<Buffer>>;

    /// Where this firmware's DMA overtakes its TLP streams.
    fn crossover(&self) -> Crossover;
}
