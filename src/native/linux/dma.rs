//! DMA buffers in this machine's memory.

use std::sync::Arc;

use super::block::Block;
use super::card::Card;
use crate::device::volatile::barrier;
use crate::device::{DmaBuffer, DmaMemory, DmaRequest};
use crate::sync::lock;
use crate::{ErrorKind, Result};

struct Memory {
    card: Arc<Card>,
    /// Present until the drop.
    block: Option<Block>,
    is_translated: bool,
}

impl DmaMemory for Memory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        barrier();
        self.block.iter().try_for_each(|block| block.memory.write(offset as u64, data))?;
        barrier();
        Ok(())
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        barrier();
        self.block.iter().try_for_each(|block| block.memory.read(offset as u64, data))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(block) = self.block.take()
            && !self.is_translated
            && self.card.is_bus_master()
        {
            lock(&self.card.retired).push(block);
        }
    }
}

pub(super) fn allocate(card: &Arc<Card>, request: DmaRequest) -> Result<DmaBuffer> {
    request.validate()?;
    let space = card.bus_space()?;
    let reclaim = || std::mem::take(&mut *lock(&card.retired)).len > 0;
    let block = match Block::meeting(&space, request) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory && reclaim() => {
            Block::meeting(&space, request)?
        }
        outcome => outcome?,
    };
    let segments = block.segments(request.len);
    let is_translated = space.group().is_some();
    let memory = Memory { card: card.clone(), block: Some(block), is_translated };
    Ok(DmaBuffer::new(segments, Box::new(memory)))
}
