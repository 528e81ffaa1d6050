//! Memory that a transfer owns while it is in flight.

use std::fmt;
use std::ops::{Deref, DerefMut};

/// The bytes of one transfer. Get one from [`Transport::allocate`](super::Transport::allocate)
/// to avoid a copy in the kernel, and reuse it.
#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// An empty heap buffer with room for `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    /// How many bytes fit. Growing past this moves the buffer to the heap.
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Empties the buffer and keeps its memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Sets the length, filling any growth with zeros.
    pub fn resize(&mut self, len: usize) {
        self.0.resize(len, 0);
    }

    /// Appends `bytes`.
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }
}

impl From<&[u8]> for Buffer {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}
