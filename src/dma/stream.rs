//! The upload and download queues as `std::io` streams, which fill and empty the queues' frames.

use std::io;

use super::{DownloadQueue, Frame, UploadQueue};
use crate::device::{Direction, check_range};
use crate::{Layer, Result};

/// How many frames an upload fills before it sends any. The card gets the commands for all of them
/// at once, which makes many small writes nearly as quick as one large one.
const BACKLOG: usize = 16;
/// The backlog within one large write. The card then gets the commands for frames before they are
/// filled, so a few filled ones are enough to keep USB busy.
const SHORT_BACKLOG: usize = 6;

/// A stream into the card's memory.
///
/// Data is held back until [`flush`](io::Write::flush), which returns once the card has it all.
/// Dropping the stream flushes it, but reports no failure.
pub struct Upload<'a> {
    queue: UploadQueue<'a>,
    /// The card's address for the frame that is being filled.
    card: u64,
    filling: Option<Frame>,
    free: Vec<Frame>,
}

impl<'a> Upload<'a> {
    pub(super) fn new(queue: UploadQueue<'a>, card: u64) -> Self {
        let free = std::mem::take(&mut queue.stage.spare[Direction::ToCard as usize]);
        Self { queue, card, filling: None, free }
    }

    /// The card's address for the next byte.
    pub fn position(&self) -> u64 {
        self.card + self.filling.as_ref().map_or(0, |frame| frame.len() as u64)
    }

    /// Adds `data` to the stream. `is_last` promises that [`finish`](Self::finish) comes next, so
    /// the card can be told early of the last, partly filled frame too.
    pub(super) fn put(&mut self, mut data: &[u8], is_last: bool) -> Result<()> {
        self.queue.require_unfailed()?;
        let (len, end) = (data.len() as u64, self.queue.stage.limits.card_end);
        check_range(Layer::Dma, "the card's memory", self.position(), len, end)?;
        let size = self.queue.frame_size();
        while !data.is_empty() {
            let mut frame = self.filling.take().map_or_else(|| self.free_frame(), Ok)?;
            data = frame.append(data);
            if frame.len() < size {
                self.filling = Some(frame);
                break;
            }
            self.submit(frame)?;
            self.queue.coming = data.len() - if is_last { 0 } else { data.len() % size };
        }
        Ok(())
    }

    pub(super) fn finish(&mut self) -> Result<()> {
        if let Some(frame) = &self.filling {
            self.queue.stage.check(self.card, frame.len() as u64)?;
        }
        self.filling.take().map_or(Ok(()), |frame| self.submit(frame))?;
        self.queue.coming = 0;
        self.queue.flush(&mut self.free)
    }

    fn submit(&mut self, frame: Frame) -> Result<()> {
        let len = frame.len() as u64;
        self.queue.submit(self.card, frame).map(|()| self.card += len)
    }

    /// An empty frame. If the backlog is full, it first sends frames until one is free.
    fn free_frame(&mut self) -> Result<Frame> {
        let is_foreseen = self.queue.coming >= BACKLOG * self.queue.frame_size();
        if self.queue.in_use() >= if is_foreseen { SHORT_BACKLOG } else { BACKLOG } {
            self.queue.reap(1, &mut self.free)?;
        }
        Ok(self.free.pop().unwrap_or_else(|| self.queue.stage.new_frame(Direction::ToCard)))
    }
}

impl io::Write for Upload<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.put(data, false)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.finish()?)
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if self.queue.require_unfailed().is_ok()
            && let Err(error) = self.finish()
        {
            tracing::warn!("an upload that was not flushed has failed: {error}");
        }
        self.queue.stage.spare[Direction::ToCard as usize] = std::mem::take(&mut self.free);
    }
}

/// A stream out of the card's memory. [`BufRead`](io::BufRead) shows the data without a copy.
pub struct Download<'a> {
    queue: DownloadQueue<'a>,
    frame: Option<Frame>,
    /// How much of `frame` has been read.
    consumed: usize,
}

impl<'a> Download<'a> {
    pub(super) fn new(mut queue: DownloadQueue<'a>, card: u64, len: u64) -> Self {
        queue.wanted.extend((len > 0).then_some(card..card + len));
        // Two frames are enough: the caller reads one while the other is on its way.
        for _ in 0..len.div_ceil(queue.frame_size() as u64).min(2) {
            let spare = queue.stage.spare[Direction::FromCard as usize].pop();
            let frame = spare.unwrap_or_else(|| queue.stage.new_frame(Direction::FromCard));
            queue.empty.push_back(frame);
        }
        Self { queue, frame: None, consumed: 0 }
    }

    /// Copies from the current frame, fetching the next if that is used up. Returns 0 only at the
    /// end.
    pub(super) fn get(&mut self, data: &mut [u8]) -> Result<usize> {
        let at_hand = self.at_hand()?;
        let len = at_hand.len().min(data.len());
        data[..len].copy_from_slice(&at_hand[..len]);
        self.consumed += len;
        Ok(len)
    }

    /// The unread bytes of the current frame, or of the next if there are none.
    fn at_hand(&mut self) -> Result<&[u8]> {
        if self.frame.as_ref().is_none_or(|frame| self.consumed >= frame.len()) {
            self.queue.empty.extend(self.frame.take());
            (self.frame, self.consumed) = (self.queue.next()?, 0);
        }
        Ok(self.frame.as_ref().map_or(&[], |frame| &frame[self.consumed..]))
    }
}

impl io::Read for Download<'_> {
    fn read(&mut self, data: &mut [u8]) -> io::Result<usize> {
        Ok(self.get(data)?)
    }
}

impl io::BufRead for Download<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(self.at_hand()?)
    }

    fn consume(&mut self, len: usize) {
        self.consumed = self.consumed.saturating_add(len);
    }
}

impl Drop for Download<'_> {
    fn drop(&mut self) {
        self.queue.empty.extend(self.frame.take());
    }
}
