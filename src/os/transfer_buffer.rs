//! Memory that a transfer owns while it is in flight.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nusb::transfer::Buffer as OsBuffer;

/// Linux gives all programs together 16 MiB for mapped buffers and for transfers in flight.
/// Taking half at most leaves room for our copied transfers and for other programs.
const MAPPED_LIMIT: usize = 8 << 20;
static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// On Arm, Linux before 5.7 can map the wrong memory for a zero-copy buffer, and later ones map
/// it uncached on most boards, which is slower than the copy that it saves.
const ZERO_COPY_WORKS: bool = cfg!(any(target_arch = "x86_64", target_arch = "x86"));

/// A share of this process's allowance of mapped memory, returned on drop.
pub(crate) struct Lease(usize);

impl Lease {
    pub fn take(bytes: usize) -> Option<Self> {
        let limit = if ZERO_COPY_WORKS { MAPPED_LIMIT } else { 0 };
        let grow = |used: usize| used.checked_add(bytes).filter(|&total| total <= limit);
        MAPPED.fetch_update(Relaxed, Relaxed, grow).ok().map(|_| Self(bytes))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        MAPPED.fetch_sub(self.0, Relaxed);
    }
}

/// Mapped memory of a fixed size, unmapped on drop.
type Pages = Box<dyn DerefMut<Target = [u8]> + Send + Sync + UnwindSafe + RefUnwindSafe>;

enum Memory {
    Heap(Vec<u8>),
    Nusb(OsBuffer, Lease),
    Mapped { pages: Pages, len: usize, _lease: Lease },
}

/// The bytes of one transfer. Get one from [`Transport::allocate`](crate::usb::Transport::allocate)
/// to avoid a copy in the kernel, and reuse it.
pub struct Buffer(Memory);

impl Buffer {
    /// An empty heap buffer with room for `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Memory::Heap(Vec::with_capacity(capacity)))
    }

    /// How many bytes fit. Growing past this moves the buffer to the heap.
    pub fn capacity(&self) -> usize {
        match &self.0 {
            Memory::Heap(bytes) => bytes.capacity(),
            Memory::Nusb(bytes, _) => bytes.capacity(),
            Memory::Mapped { pages, .. } => pages.len(),
        }
    }

    /// Whether the host controller reads and writes this memory directly.
    pub fn is_zero_copy(&self) -> bool {
        !matches!(self.0, Memory::Heap(_))
    }

    /// Empties the buffer and keeps its memory.
    pub fn clear(&mut self) {
        match &mut self.0 {
            Memory::Heap(bytes) => bytes.clear(),
            Memory::Nusb(bytes, _) => bytes.clear(),
            Memory::Mapped { len, .. } => *len = 0,
        }
    }

    /// Sets the length, filling any growth with zeros.
    pub fn resize(&mut self, len: usize) {
        self.make_room(len);
        match &mut self.0 {
            Memory::Heap(bytes) => bytes.resize(len, 0),
            Memory::Nusb(bytes, _) if len >= bytes.len() => {
                bytes.extend_fill(len - bytes.len(), 0);
            }
            Memory::Nusb(bytes, _) => {
                // nusb's buffer can be emptied but not shortened.
                let kept = bytes[..len].to_vec();
                bytes.clear();
                bytes.extend_from_slice(&kept);
            }
            Memory::Mapped { pages, len: old, .. } => {
                pages[len.min(*old)..len].fill(0);
                *old = len;
            }
        }
    }

    /// Appends `bytes`.
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        self.make_room(self.len() + bytes.len());
        match &mut self.0 {
            Memory::Heap(ours) => ours.extend_from_slice(bytes),
            Memory::Nusb(ours, _) => ours.extend_from_slice(bytes),
            Memory::Mapped { pages, len, .. } => {
                pages[*len..][..bytes.len()].copy_from_slice(bytes);
                *len += bytes.len();
            }
        }
    }

    /// Makes the capacity at least `capacity`.
    pub(crate) fn make_room(&mut self, capacity: usize) {
        if capacity > self.capacity() {
            let mut bytes = std::mem::take(self).into_vec();
            bytes.reserve(capacity - bytes.len());
            self.0 = Memory::Heap(bytes);
        }
    }

    /// Copies only if the memory is mapped.
    fn into_vec(self) -> Vec<u8> {
        match self.0 {
            Memory::Heap(bytes) => bytes,
            Memory::Nusb(bytes, _) => bytes.into_vec(),
            Memory::Mapped { .. } => self.to_vec(),
        }
    }

    /// Lends the memory to nusb. [`from_os`](Self::from_os) takes it back.
    pub(crate) fn into_os(self) -> (OsBuffer, Option<Lease>) {
        match self.0 {
            Memory::Nusb(bytes, lease) => (bytes, Some(lease)),
            _ => (self.into_vec().into(), None),
        }
    }

    pub(crate) fn from_os(bytes: OsBuffer, lease: Option<Lease>) -> Self {
        Self(match lease {
            Some(lease) if bytes.is_zero_copy() => Memory::Nusb(bytes, lease),
            _ => Memory::Heap(bytes.into_vec()),
        })
    }

    /// A buffer in the pages that `map` gives. It is on the heap if that fails, or if the process
    /// has used up its allowance.
    #[cfg_attr(not(any(target_os = "linux", feature = "libusb")), allow(dead_code))]
    pub(crate) fn mapped_by(capacity: usize, map: impl FnOnce() -> Option<Pages>) -> Self {
        let mapped = Lease::take(capacity)
            .and_then(|lease| Some(Memory::Mapped { pages: map()?, len: 0, _lease: lease }));
        mapped.map_or_else(|| Self::with_capacity(capacity), Self)
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl From<&[u8]> for Buffer {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Memory::Heap(bytes))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Memory::Heap(bytes) => bytes,
            Memory::Nusb(bytes, _) => bytes,
            Memory::Mapped { pages, len, .. } => &pages[..*len],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Memory::Heap(bytes) => bytes,
            Memory::Nusb(bytes, _) => bytes,
            Memory::Mapped { pages, len, .. } => &mut pages[..*len],
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heap_buffer_goes_to_the_os_and_back_in_place() {
        let buffer = Buffer::from(vec![1, 2, 3]);
        let address = buffer.as_ptr();
        let (bytes, lease) = buffer.into_os();
        let buffer = Buffer::from_os(bytes, lease);
        assert_eq!((buffer.as_ptr(), &buffer[..]), (address, &[1, 2, 3][..]));
    }

    #[test]
    #[cfg_attr(not(target_arch = "x86_64"), ignore = "no memory is mapped here")]
    fn mapped_memory_is_rationed_and_outgrown() {
        let makers: [fn(Lease) -> Buffer; 2] = [
            |lease| Buffer(Memory::Nusb(OsBuffer::new(4), lease)),
            |_lease| Buffer(Memory::Mapped { pages: Box::new(vec![0xff; 4]), len: 0, _lease }),
        ];
        for make in makers {
            let mut buffer = make(Lease::take(MAPPED_LIMIT).unwrap());
            assert!(Lease::take(1).is_none());
            buffer.extend_from_slice(&[1, 2, 3]);
            buffer.resize(2);
            buffer.resize(4);
            assert!(buffer.is_zero_copy());
            buffer.extend_from_slice(&[5]);
            assert_eq!((buffer.is_zero_copy(), &buffer[..]), (false, &[1, 2, 0, 0, 5][..]));
            assert!(Lease::take(MAPPED_LIMIT).is_some());
        }
    }
}
