//! The peer's RAM file, mapped. Another process changes it at any moment.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

pub(super) struct Mapping(MmapRaw);

impl Mapping {
    pub fn new(file: &File, length: usize) -> io::Result<Self> {
        MmapOptions::new().len(length).map_raw(file).map(Self)
    }

    /// Takes a snapshot, which is torn if the peer writes meanwhile.
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        let source = self.pointer(offset, data.len());
        // SAFETY: the range is inside the mapping, which `data` cannot be, and any bytes are valid.
        unsafe { source.copy_to_nonoverlapping(data.as_mut_ptr(), data.len()) };
        fence(Ordering::SeqCst);
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) {
        let target = self.pointer(offset, data.len());
        // SAFETY: the range is inside the writable mapping, and no reference into it is alive.
        unsafe { target.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        fence(Ordering::SeqCst);
    }

    /// Replaces a dword in one step, so that no write of the peer's falls in between.
    pub fn swap(&mut self, offset: usize, value: [u8; 4]) -> [u8; 4] {
        assert!(offset.is_multiple_of(4));
        // SAFETY: the dword is aligned and inside the mapping, which outlives the reference.
        let dword = unsafe { AtomicU32::from_ptr(self.pointer(offset, 4).cast()) };
        dword.swap(u32::from_ne_bytes(value), Ordering::SeqCst).to_ne_bytes()
    }

    fn pointer(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.0.len() && length <= self.0.len() - offset);
        self.0.as_mut_ptr().wrapping_add(offset)
    }
}
