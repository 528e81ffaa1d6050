//! Choosing a buffer's place by how it will be used.

use crate::asm24::wire::sram_map::{
    COMPLETION_PAGE, FENCE_PAGE, FRONT_PAGE, SECTOR, SLOT, SRAM_BUS, SRAM_SIZE,
};
use crate::dma::{Bump, End};
use crate::text::Size;
use crate::{DmaRequest, DmaUse, Error, ErrorKind, Layer, Result};

pub(crate) struct Pools {
    /// Spans the front page too, which it takes only when nothing else fits.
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
            // A download carries everything below its buffer along, so the low end is kept for those.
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

    /// Fences lie at the start of their page, ours and tinygrad's alike. A card that a dead
    /// process has left interrupting must not hit those.
    pub fn take_mailboxes(&mut self, request: DmaRequest) -> Result<u64> {
        let block = self.fence.take(End::High, request.len as u64, request.align as u64, 0);
        block.map(|block| block.start).ok_or_else(|| self.out_of_memory(request))
    }

    pub fn release(&mut self, bus: u64) {
        for pool in [&mut self.sram, &mut self.front, &mut self.fence, &mut self.completion] {
            pool.release(bus);
        }
    }

    pub fn sram_in_use(&self) -> bool {
        self.sram.live().chain(self.front.live()).next().is_some()
    }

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
        Error::new(Layer::Dma, ErrorKind::OutOfMemory, format!("no room for {wanted}: {state}"))
            .advise("drop the newest buffers, or move the data in smaller pieces")
    }
}
