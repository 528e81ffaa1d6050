//! A bump allocator with two ends, for long-lived buffers.
//!
//! ```text
//!  | block | block | -->      free      <-- | block |
//!    low end                               high end
//! ```

use std::fmt;
use std::ops::Range;

use crate::text::Size;

/// The end of a [`Bump`] that a block is taken from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Low,
    High,
}

struct Block {
    range: Range<u64>,
    live: bool,
}

/// Hands out address ranges from both ends of a span.
///
/// An end moves back once its newest block is released. So the space of an older block returns only
/// when the newer ones at that end have been released too.
pub(crate) struct Bump {
    span: Range<u64>,
    stacks: [Vec<Block>; 2],
}

impl Bump {
    pub fn new(span: Range<u64>) -> Self {
        Self { span, stacks: Default::default() }
    }

    /// The part between the two ends.
    fn free(&self) -> Range<u64> {
        let [low, high] = &self.stacks;
        low.last().map_or(self.span.start, |block| block.range.end)
            ..high.last().map_or(self.span.end, |block| block.range.start)
    }

    /// Takes `len` bytes at or above `floor`. `align` is a power of two.
    pub fn take(&mut self, end: End, len: u64, align: u64, floor: u64) -> Option<Range<u64>> {
        let free = self.free();
        let lowest = free.start.max(floor).checked_next_multiple_of(align)?;
        let highest = free.end.checked_sub(len)? & !(align - 1);
        let start = if end == End::Low { lowest } else { highest };
        (lowest <= highest).then(|| {
            self.stacks[end as usize].push(Block { range: start..start + len, live: true });
            start..start + len
        })
    }

    /// Gives back the block that starts at `start`, if it is this allocator's.
    pub fn release(&mut self, start: u64) {
        for stack in &mut self.stacks {
            if let Some(block) = stack.iter_mut().rfind(|block| block.range.start == start) {
                block.live = false;
            }
            while stack.pop_if(|block| !block.live).is_some() {}
        }
    }

    /// The blocks in use.
    pub fn live(&self) -> impl Iterator<Item = &Range<u64>> {
        self.stacks.iter().flatten().filter(|block| block.live).map(|block| &block.range)
    }
}

/// Says what is in use, for an out-of-memory error.
impl fmt::Display for Bump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 8;
        let size = |range: &Range<u64>| Size(range.end - range.start);
        write!(f, "{} of {} free", size(&self.free()), size(&self.span))?;
        for (index, range) in self.live().take(LISTED).enumerate() {
            let lead = if index == 0 { ", in use:" } else { "," };
            write!(f, "{lead} {} at {:#x}", size(range), range.start)?;
        }
        match self.live().count().saturating_sub(LISTED) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_overlap_and_all_space_comes_back() {
        const SPAN: Range<u64> = 0x1000..0x9000;
        let mut random = fastrand::Rng::with_seed(1);
        let mut bump = Bump::new(SPAN);
        let mut held: Vec<Range<u64>> = Vec::new();
        for _ in 0..5000 {
            let (len, align) = (random.u64(1..0x1800), 1 << random.u32(0..13));
            let end = if random.bool() { End::Low } else { End::High };
            if let Some(new) = bump.take(end, len, align, 0x1100) {
                assert!(new.start % align == 0 && new.start >= 0x1100 && new.end <= SPAN.end);
                assert!(held.iter().all(|old| old.end <= new.start || new.end <= old.start));
                held.push(new);
            }
            if !held.is_empty() && random.bool() {
                bump.release(held.swap_remove(random.usize(..held.len())).start);
            }
        }
        held.iter().for_each(|block| bump.release(block.start));
        assert_eq!(bump.free(), SPAN);
    }

    #[test]
    fn an_end_waits_for_its_newest_block() {
        let mut bump = Bump::new(0..0x1000);
        let old = bump.take(End::Low, 0x400, 1, 0).unwrap();
        bump.take(End::Low, 0x400, 1, 0).unwrap();
        bump.release(old.start);
        assert_eq!(bump.to_string(), "2 KiB of 4 KiB free, in use: 1 KiB at 0x400");
    }

    #[test]
    fn absurd_requests_are_refused() {
        let mut bump = Bump::new(0x1000..0x2000);
        assert_eq!(bump.take(End::High, u64::MAX, 1, 0), None);
        assert_eq!(bump.take(End::Low, 1, 1 << 63, 0), None);
    }
}
