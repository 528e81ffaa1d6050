//! The host's buffers, each for one piece of a copy, that go back and forth between a caller and
//! an upload or download queue.

use std::ops::{Deref, DerefMut};

use crate::usb::Buffer;

/// Host memory for one piece of a copy, which is used as a `[u8]`. Get frames from a queue once,
/// and reuse them: on Linux the USB controller then works on them in place.
#[derive(Debug)]
pub struct Frame {
    /// All that goes over USB. In an upload the data has markers and padding around it. In a
    /// download it may have unwanted bytes on either side.
    pub(super) bytes: Buffer,
    /// Where the data starts in `bytes`.
    start: usize,
    /// Where the data will start when the frame is next filled: behind the room for an upload's
    /// head marker.
    head: usize,
    len: usize,
    capacity: usize,
}

impl Frame {
    pub(super) fn new(bytes: Buffer, start: usize, len: usize, capacity: usize) -> Self {
        Self { bytes, start, head: 0, len, capacity }
    }

    pub(super) fn empty(bytes: Buffer, head: usize, capacity: usize) -> Self {
        Self { bytes, start: 0, head, len: 0, capacity }
    }

    /// The most bytes that it holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Makes it `len` bytes long, or as long as it can be, and returns those bytes to be
    /// overwritten. What they hold until then is unspecified.
    pub fn resize(&mut self, len: usize) -> &mut [u8] {
        (self.start, self.len) = (self.head, len.min(self.capacity));
        if self.bytes.len() < self.start + self.len {
            self.bytes.resize(self.start + self.len);
        }
        self
    }

    /// Adds as much of `data` as fits, and returns the rest.
    pub(super) fn append<'a>(&mut self, data: &'a [u8]) -> &'a [u8] {
        let (taken, rest) = data.split_at(data.len().min(self.capacity - self.len));
        if self.len == 0 {
            self.start = self.head;
            self.bytes.resize(self.head);
        }
        self.bytes.extend_from_slice(taken);
        self.len += taken.len();
        rest
    }

    /// Gives up the buffer, resized to `len` bytes and with the data at offset `head`.
    pub(super) fn into_padded(mut self, head: usize, len: usize) -> Buffer {
        if self.start != head {
            self.bytes.resize(len.max(self.bytes.len()));
            self.bytes.copy_within(self.start..self.start + self.len, head);
        }
        self.bytes.resize(len);
        self.bytes
    }
}

impl Deref for Frame {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..][..self.len]
    }
}

impl DerefMut for Frame {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..][..self.len]
    }
}
