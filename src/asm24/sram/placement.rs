//! Choosing a DMA buffer's place in the bridge's memory, by how it will be used.
//!
//! The host cannot reach all of that memory in the same way. An upload starts on a 16 KiB *slot*
//! and covers whole 512-byte *sectors*. A download always starts at the bottom of the SRAM. Only
//! three small pages can be read and written at any time. So each use has its own place:
//!
//! ```text
//!  SRAM             | front page | FromCard, Bidirectional -->     <-- ToCard |
//!  fence page       | Polled -->                    <-- interrupt mailboxes |
//!  completion page  | the one Completion buffer |
//! ```
//!
//! The *front page* is the SRAM's first 4 KiB. It takes polled buffers once the fence page is full,
//! or else the start of a buffer that would not fit in the SRAM without it, but never both.

use crate::asm24::wire::sram_map::{
    COMPLETION_PAGE, FENCE_PAGE, FRONT_PAGE, SECTOR, SLOT, SRAM_BUS, SRAM_SIZE,
};
use crate::dma::{Bump, End};
use crate::text::Size;
use crate::{DmaRequest, DmaUse, Error, ErrorKind, Layer, Result};

/// An allocator for each stretch of the memory.
pub(crate) struct Pools {
    /// Spans the front page too, but takes that only when a buffer fits nowhere else.
    sram: Bump,
    front: Bump,
    fence: Bump,
    completion: Bump,
}

impl Default for Pools {
    fn default() -> Self {
        Self {
            sram: Bump::new(SRAM_BUS..SRAM_BUS + SRAM_SIZE as u64),
            front: Bump::new(FRONT_PAGE.span()),
            fence: Bump::new(FENCE_PAGE.span()),
            completion: Bump::new(COMPLETION_PAGE.span()),
        }
    }
}

impl Pools {
    /// Returns the bus address of a new buffer.
    pub fn take(&mut self, request: DmaRequest) -> Result<u64> {
        let (len, align) = (request.len as u64, request.align as u64);
        // Uploads start on a slot and end on a sector, and must touch no neighbour.
        let padded = len.checked_next_multiple_of(SECTOR as u64).unwrap_or(u64::MAX);
        let on_slot = align.max(SLOT as u64);
        let block = match request.usage {
            // A download also carries everything below its buffer, so the low end is kept for
            // buffers that are downloaded.
            DmaUse::ToCard => self.take_sram(End::High, padded, on_slot),
            DmaUse::FromCard => self.take_sram(End::Low, len, align),
            DmaUse::Bidirectional => self.take_sram(End::Low, padded, on_slot),
            DmaUse::Polled => self.fence.take(End::Low, len, align, 0).or_else(|| {
                let page_is_free =
                    self.sram.live().all(|block| block.start >= FRONT_PAGE.span().end);
                page_is_free.then(|| self.front.take(End::Low, len, align, 0))?
            }),
            DmaUse::Completion if self.completion.live().next().is_some() => None,
            DmaUse::Completion => self.completion.take(End::Low, len, align, 0),
        };
        block.map(|block| block.start).ok_or_else(|| self.out_of_memory(request))
    }

    /// Returns the bus address of new polled memory for interrupt messages.
    ///
    /// It lies at the end of the fence page, because our fences and tinygrad's lie at the start. A
    /// card may go on sending messages after its driver has died, and must not overwrite those.
    pub fn take_mailboxes(&mut self, request: DmaRequest) -> Result<u64> {
        let block = self.fence.take(End::High, request.len as u64, request.align as u64, 0);
        block.map(|block| block.start).ok_or_else(|| self.out_of_memory(request))
    }

    pub fn release(&mut self, bus: u64) {
        for pool in [&mut self.sram, &mut self.front, &mut self.fence, &mut self.completion] {
            pool.release(bus);
        }
    }

    /// Whether the byte at `bus` belongs to the completion buffer.
    pub fn is_in_completion_buffer(&self, bus: u64) -> bool {
        self.completion.live().any(|block| block.contains(&bus))
    }

    pub fn sram_in_use(&self) -> bool {
        self.sram.live().chain(self.front.live()).next().is_some()
    }

    /// Takes SRAM above the front page, or failing that with the front page, if no polled buffer is
    /// in it.
    fn take_sram(&mut self, end: End, len: u64, align: u64) -> Option<std::ops::Range<u64>> {
        self.sram.take(end, len, align, FRONT_PAGE.span().end).or_else(|| {
            self.front.live().next().is_none().then(|| self.sram.take(end, len, align, 0))?
        })
    }

    fn out_of_memory(&self, DmaRequest { len, usage, align, .. }: DmaRequest) -> Error {
        let Self { sram, front, fence, completion } = self;
        let state = match usage {
            DmaUse::Polled => format!("the polled windows have {fence}; and {front}"),
            DmaUse::Completion => {
                format!("the completion page takes one buffer and has {completion}")
            }
            _ if front.live().next().is_some() => {
                format!("the SRAM has {sram}; its first page has {front}")
            }
            _ => format!("the SRAM has {sram}"),
        };
        let wanted =
            format!("a {usage:?} buffer of {} aligned to {}", Size(len as u64), Size(align as u64));
        let advice = match usage {
            DmaUse::Polled if align > len.max(FENCE_PAGE.len) => {
                "ask for a smaller alignment: only one polled buffer can start on a page"
            }
            _ => "drop the newest buffers, or move the data in smaller pieces",
        };
        Error::new(Layer::Dma, ErrorKind::OutOfMemory, format!("no room for {wanted}: {state}"))
            .advise(advice)
    }
}
