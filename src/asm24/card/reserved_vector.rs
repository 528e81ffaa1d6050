//! Downloading what a card has written unasked, such as a network packet.
//!
//! The bridge sends its SRAM only if the card writes to the completion page after the host has
//! armed a download. A card that writes when it likes does not wait for that. But a masked MSI-X
//! vector keeps its message pending, and sends it once it is unmasked. So the vector is *aimed* at
//! the completion page, which becomes the address of its message, and stays masked:
//!
//! ```text
//!  card   writes its data, and interrupts: the vector's pending bit is set
//!  host   sees that bit, arms a download, and unmasks the vector
//!  card   sends the message, which releases the download
//!  host   masks the vector again, and receives the data
//! ```

use std::ops::Range;

use super::messages::{ENTRY_ADDRESS, ENTRY_CONTROL, ENTRY_DATA, ENTRY_MASKED};
use crate::asm24::access::{Mapping, ReadEffects, Traffic};
use crate::asm24::sram::{Sram, engine};
use crate::asm24::wire::sram_map::{COMPLETION_PAGE, SRAM_BUS, SRAM_SIZE};
use crate::device::DmaMemory;
use crate::{Caching, DmaBuffer, Error, ErrorKind, Layer, Result};

/// Where the message may go. On real docks, a dword of zero at the first of these releases a
/// download. The second is the same dword of the page's last 16 bytes, for when the first belongs
/// to the driver's completion buffer.
const TARGETS: [u64; 2] =
    [COMPLETION_PAGE.bus + 12, COMPLETION_PAGE.bus + COMPLETION_PAGE.len as u64 - 4];

/// An offset in a BAR.
pub(super) type BarOffset = (Mapping, u64);

pub(super) struct ReservedVector {
    /// The vector's entry in the MSI-X table.
    entry: BarOffset,
    pending_dword: BarOffset,
    pending_bit: u32,
    /// Where its message goes, if it is known to be masked and aimed.
    target: Option<u64>,
    /// Whether an error has kept it from being masked again. Its interrupts then set no pending
    /// bit, and so went unseen.
    was_left_open: bool,
}

impl ReservedVector {
    pub fn new(vector: u16, entry: BarOffset, pending_dword: BarOffset) -> Self {
        let pending_bit = 1 << (vector % 32);
        Self { entry, pending_dword, pending_bit, target: None, was_left_open: false }
    }

    /// Notes that the MSI-X table has been written anew, so that the vector must be aimed again.
    pub fn forget_aim(&mut self) {
        (self.target, self.was_left_open) = (None, false);
    }

    /// Masks the vector and aims it, unless that is done. If an error had left it unmasked, the
    /// call does so too, but then fails to report the interrupts that may have been missed.
    pub fn aim(&mut self, sram: &Sram, traffic: &mut Traffic) -> Result<()> {
        let is_free = |&target: &u64| !sram.pools.is_in_completion_buffer(target);
        let target = TARGETS.into_iter().find(is_free).ok_or_else(|| {
            let message = "the completion buffer leaves no room for a reserved vector's message";
            Error::new(Layer::Dma, ErrorKind::OutOfMemory, message).advise("make it smaller")
        })?;
        if self.target.take() != Some(target) {
            self.write(traffic, ENTRY_CONTROL, ENTRY_MASKED)?;
            self.write(traffic, ENTRY_DATA, 0)?;
            self.write(traffic, ENTRY_ADDRESS, target as u32)?;
            // The read shows that the writes have arrived.
            self.is_pending(traffic)?;
        }
        self.target = Some(target);
        if std::mem::take(&mut self.was_left_open) {
            let message = "a USB error left the vector unmasked, so its interrupts went unseen";
            return Err(spent_in_vain(Error::new(Layer::Dma, ErrorKind::Indeterminate, message)));
        }
        Ok(())
    }

    /// Whether the vector's pending bit is set. The answer to this read cannot overtake the card's
    /// earlier writes, so when it is true their data is in the SRAM.
    pub fn is_pending(&self, traffic: &mut Traffic) -> Result<bool> {
        let ((mapping, offset), mut dword) = (&self.pending_dword, [0; 4]);
        engine(&mut *traffic.slot.protocol)?.expect_buffer_traffic();
        traffic.read_bar(mapping, ReadEffects::None, *offset, &mut dword)?;
        Ok(u32::from_le_bytes(dword) & self.pending_bit != 0)
    }

    /// Uses the pending message to download `buffer`, which lies at `offsets` of the SRAM. Gives a
    /// copy of the buffer.
    pub fn download(
        &mut self,
        sram: &mut Sram,
        traffic: &mut Traffic,
        buffer: &DmaBuffer,
        offsets: Range<usize>,
    ) -> Result<DmaBuffer> {
        sram.with_engine(traffic, |sram, traffic| {
            sram.arm_download(traffic, offsets.clone())?;
            self.send_message(traffic).and_then(|()| sram.download(traffic)).map_err(|error| {
                sram.disarm(traffic);
                spent_in_vain(error)
            })
        })?;
        let copy = Fetched(sram.shadow()[offsets].to_vec());
        Ok(DmaBuffer::new(buffer.segments().to_vec(), Box::new(copy)))
    }

    /// Unmasks the vector, and returns once it is masked again. An interrupt in between sets no
    /// pending bit. The caller receives the download only afterwards, so that it brings the data of
    /// such an interrupt too.
    fn send_message(&mut self, traffic: &mut Traffic) -> Result<()> {
        let target = self.target.take();
        self.was_left_open = true;
        self.write(traffic, ENTRY_CONTROL, 0)?;
        self.write(traffic, ENTRY_CONTROL, ENTRY_MASKED)?;
        self.is_pending(traffic)?;
        (self.target, self.was_left_open) = (target, false);
        Ok(())
    }

    /// Writes a field of the vector's entry. It is marked as write-combining so that it is repeated
    /// after a USB error, which does no harm here. It is therefore sent only with the next access.
    fn write(&self, traffic: &mut Traffic, field: u64, value: u32) -> Result<()> {
        let (mapping, entry) = &self.entry;
        traffic.write_bar(mapping, Caching::WriteCombining, entry + field, &value.to_le_bytes())
    }
}

/// Where `buffer` lies in the SRAM.
pub(super) fn offsets_of(buffer: &DmaBuffer) -> Result<Range<usize>> {
    let start = buffer.bus_address().wrapping_sub(SRAM_BUS);
    if start < SRAM_SIZE as u64 && start as usize + buffer.len() <= SRAM_SIZE {
        return Ok(start as usize..start as usize + buffer.len());
    }
    Err(Error::invalid(Layer::Dma, format!("{buffer} is not in the bridge's SRAM"))
        .advise("fetch a buffer for data from the card; a polled one can be read at any time"))
}

/// The error of a download that has used up its pending message. Trying again would find none, so a
/// USB error becomes `Indeterminate`, with advice.
fn spent_in_vain(error: Error) -> Error {
    let was_cancelled = (error.layer(), error.kind()) == (Layer::Dma, ErrorKind::Stale);
    if !(error.is_transient() || was_cancelled || error.kind() == ErrorKind::Indeterminate) {
        return error;
    }
    error
        .with_kind(ErrorKind::Indeterminate)
        .advise("the data is still in the buffer: have the card interrupt, and fetch it again")
}

/// A buffer's bytes as they were downloaded.
struct Fetched(Vec<u8>);

impl DmaMemory for Fetched {
    fn write(&self, _: usize, _: &[u8]) -> Result<()> {
        Err(Error::unsupported(
            Layer::Dma,
            "what `fetch` gives is a copy, which the card cannot see",
        )
        .advise("write to the buffer itself"))
    }

    fn prepare_read(&self, _: usize, _: usize) -> Result<()> {
        Err(Error::unsupported(Layer::Dma, "what `fetch` gives is a copy, which does not change")
            .advise("fetch the buffer again"))
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        data.copy_from_slice(&self.0[offset..][..data.len()]);
        Ok(())
    }
}
