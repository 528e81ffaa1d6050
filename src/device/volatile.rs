//! Bounds-checked access to mapped memory that a card changes or watches.
#![allow(unsafe_code)]

use memmap2::MmapRaw;

use crate::device::check_range;
use crate::{Layer, Result};

/// Part of a writable mapping, to which no reference is ever made.
pub(crate) struct Volatile {
    mapping: MmapRaw,
    start: usize,
    len: usize,
}

impl Volatile {
    pub(crate) fn new(mapping: MmapRaw, start: usize, len: usize) -> Result<Self> {
        check_range(Layer::Native, "the mapping", start as u64, len as u64, mapping.len() as u64)?;
        Ok(Self { mapping, start, len })
    }

    /// Where the bytes are in this process.
    #[cfg(target_os = "linux")]
    pub(crate) fn addresses(&self) -> std::ops::Range<usize> {
        let start = self.mapping.as_ptr().expose_provenance() + self.start;
        start..start + self.len
    }

    /// Reads with the widest aligned accesses, of up to 8 bytes, that touch no other byte.
    pub(crate) fn read(&self, offset: u64, mut data: &mut [u8]) -> Result<()> {
        let mut at = self.pointer(offset, data.len())?;
        while !data.is_empty() {
            let (part, rest) = data.split_at_mut(width(at.addr(), data.len()));
            // SAFETY: `pointer` checked the whole range, and `at` is aligned to the part's length.
            unsafe {
                match part.len() {
                    8 => part.copy_from_slice(&at.cast::<u64>().read_volatile().to_ne_bytes()),
                    4 => part.copy_from_slice(&at.cast::<u32>().read_volatile().to_ne_bytes()),
                    2 => part.copy_from_slice(&at.cast::<u16>().read_volatile().to_ne_bytes()),
                    _ => part[0] = at.read_volatile(),
                }
            }
            (at, data) = (at.wrapping_add(part.len()), rest);
        }
        Ok(())
    }

    /// Writes with the same accesses as [`read`](Self::read).
    pub(crate) fn write(&self, offset: u64, mut data: &[u8]) -> Result<()> {
        let mut at = self.pointer(offset, data.len())?;
        while !data.is_empty() {
            let (part, rest) = data.split_at(width(at.addr(), data.len()));
            // SAFETY: `pointer` checked the whole range, and `at` is aligned to the part's length.
            unsafe {
                match *part {
                    [a, b, c, d, e, f, g, h] => {
                        at.cast::<u64>()
                            .write_volatile(u64::from_ne_bytes([a, b, c, d, e, f, g, h]));
                    }
                    [a, b, c, d] => {
                        at.cast::<u32>().write_volatile(u32::from_ne_bytes([a, b, c, d]))
                    }
                    [a, b] => at.cast::<u16>().write_volatile(u16::from_ne_bytes([a, b])),
                    _ => at.write_volatile(part[0]),
                }
            }
            (at, data) = (at.wrapping_add(part.len()), rest);
        }
        Ok(())
    }

    fn pointer(&self, offset: u64, len: usize) -> Result<*mut u8> {
        check_range(Layer::Native, "the mapping", offset, len as u64, self.len as u64)?;
        Ok(self.mapping.as_mut_ptr().wrapping_add(self.start + offset as usize))
    }
}

fn width(address: usize, remaining: usize) -> usize {
    if remaining >= 8 && address.is_multiple_of(8) {
        return 8;
    }
    1 << address.trailing_zeros().min(remaining.ilog2())
}

/// Orders earlier accesses before later ones as a card sees them, and drains combined writes.
/// Rust's fences promise an order only to other processors.
pub(crate) fn barrier() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a fence changes neither memory nor registers.
    unsafe {
        std::arch::asm!("mfence", options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a fence changes neither memory nor registers.
    unsafe {
        std::arch::asm!("dsb sy", options(nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(start: usize, len: usize) -> Result<Volatile> {
        Volatile::new(memmap2::MmapMut::map_anon(4096).unwrap().into(), start, len)
    }

    #[test]
    fn any_length_and_alignment_touches_only_its_bytes() {
        for (offset, len) in (0..16).flat_map(|offset| (0..24).map(move |len| (offset, len))) {
            let memory = memory(8, 48).unwrap();
            let data: Vec<u8> = (1..).take(len).collect();
            memory.write(offset as u64, &data).unwrap();
            let (mut whole, mut expected, mut part) = ([0xff; 48], [0; 48], vec![0; len]);
            expected[offset..offset + len].copy_from_slice(&data);
            memory.read(0, &mut whole).unwrap();
            memory.read(offset as u64, &mut part).unwrap();
            assert_eq!((whole, part), (expected, data));
        }
    }

    #[test]
    fn an_aligned_register_is_one_access() {
        let cases = [(8, 4), (4, 4), (4, 8), (2, 2), (8, 8), (1, 9), (8, 3)];
        assert_eq!(cases.map(|(address, len)| width(address, len)), [4, 4, 4, 2, 8, 1, 2]);
    }

    #[test]
    fn nothing_outside_is_reachable() {
        assert!(memory(4090, 7).is_err());
        let memory = memory(0, 16).unwrap();
        assert!(memory.write(13, &[0; 4]).is_err());
        assert!(memory.read(u64::MAX, &mut [0; 2]).is_err());
    }
}
