//! What the driver asks of the bridge's SRAM engine, whichever firmware runs it.
//!
//! The engine must be *armed* before each bulk transfer, which tells it the direction and the
//! place. An upload starts on a 16 KiB *slot* of the SRAM and covers whole 512-byte *sectors*. A
//! download starts at slot 0, and the bridge holds it back until the card writes to the completion
//! page.
//!
//! There are two sets of methods. DMA buffers use `upload`, `arm_download` and `download`, which
//! block. DMA streams queue their transfers with `start_uploads` and `start_download`, and get the
//! buffers back from `collect`.

use std::collections::VecDeque;
use std::time::Duration;

use crate::device::{Abilities, Crossover, Fence, InTransfer, OutTransfer};
use crate::usb::Buffer;
use crate::{Error, Layer, Result};

/// Names the transfer queue that a transfer belongs to, so that each collects only its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner(pub u64);

/// The stretch of the SRAM that a DMA stream's uploads go round. In a long upload the pieces have
/// one size and follow each other. Each waits until the card has copied the one that it replaces.
#[derive(Clone, Copy)]
pub(crate) struct UploadRing {
    pub owner: Owner,
    /// The SRAM offset that the offsets of the transfers count from.
    pub start: usize,
    /// The card's count of the pieces that it has copied, and the XDATA address of that count.
    /// `None` if the card keeps no count.
    pub fence: Option<(u16, Fence)>,
}

/// The chip's engine that moves whole sectors between USB and the SRAM.
pub(crate) trait SramEngine {
    /// Stores `data` from the start of `slot`. It arrives before any later request takes effect.
    fn upload(&mut self, slot: u8, data: &[u8]) -> Result<()>;

    /// Returns once the last upload has arrived. Needed where [`upload`](Self::upload) returns
    /// earlier.
    fn await_arrival(&mut self) -> Result<()> {
        Ok(())
    }

    /// A hint that a driver is alternating between its DMA buffers and a few single registers. The
    /// usbpci firmware is then driven by field requests for a while, which saves switching to
    /// command lists and back.
    fn expect_buffer_traffic(&mut self) {}

    /// Arms a download of the first `len` bytes of the SRAM. The bridge sends them after the card's
    /// next write to the completion page.
    fn arm_download(&mut self, len: usize) -> Result<()>;

    /// Receives the armed download into `data`, which has the length that it was armed for.
    fn download(&mut self, data: &mut [u8]) -> Result<()>;

    /// Gives up an armed download.
    fn disarm(&mut self);

    /// As [`TransferQueue::send`](crate::device::TransferQueue::send). Who arms the engine and who
    /// reads the fence, the host or the firmware, is up to the implementation.
    fn start_uploads(
        &mut self,
        ring: UploadRing,
        transfers: &mut VecDeque<OutTransfer>,
        most: usize,
    ) -> Result<()>;

    /// Stores whole sectors at each SRAM offset, with all transfers queued at once.
    fn upload_queued(&mut self, _uploads: &[(usize, &[u8])]) -> Result<()> {
        Err(Error::unsupported(Layer::Dma, "this firmware does not arm the SRAM engine by itself")
            .advise("that needs the usbpci firmware's command lists"))
    }

    /// As [`TransferQueue::fetch`](crate::device::TransferQueue::fetch), from the start of the SRAM
    /// and in whole sectors. A gate is an XDATA address and a value.
    fn start_download(
        &mut self,
        owner: Owner,
        transfers: &mut VecDeque<InTransfer>,
        gate: Option<(u16, u8)>,
        timeout: Duration,
    ) -> Result<()>;

    /// As [`TransferQueue::open_gate`](crate::device::TransferQueue::open_gate).
    fn open_gate(&mut self, gate: (u16, u8)) -> Result<()>;

    /// Reads the count in the XDATA byte at `address`. Firmware that can wait first gives it up to
    /// `patience` to reach `wanted`. `None` tells the caller to make a plain read instead.
    fn await_count(&mut self, address: u16, wanted: u8, patience: Duration) -> Result<Option<u8>>;

    fn abilities(&self) -> Abilities;

    /// As [`TransferQueue::collect`](crate::device::TransferQueue::collect).
    fn collect(&mut self, owner: Owner, wait: bool) -> Result<Option<Buffer>>;

    /// The sizes from which DMA is quicker than this firmware's TLP streams.
    fn crossover(&self) -> Crossover;
}
