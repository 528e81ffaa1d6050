//! Locked pages and their physical addresses, for cards that no IOMMU translates.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::without_provenance_mut;

use rustix::mm;
use rustix::param::page_size;

use super::sysfs::{self, Host, Node};
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

const PRESENT: u64 = 1 << 63;
const FRAME: u64 = (1 << 55) - 1;

/// Refuses a function whose DMA would not reach physical addresses.
pub(super) fn check_untranslated(node: &Node) -> Result<()> {
    if node.link("iommu_group").is_none() {
        return Ok(());
    }
    let domain = node.read("iommu_group/type").unwrap_or_else(|_| "unknown".into());
    if domain == "identity" {
        return Ok(());
    }
    let address = node.address;
    let message = format!(
        "an IOMMU translates the DMA of {address} (its domain is {domain}), \
         so physical addresses would not reach memory"
    );
    Err(Error::unsupported(Layer::Dma, message)
        .advise(format!("use vfio:{address}, or boot with iommu=pt")))
}

/// The kernel's table of this process's pages.
pub(super) struct Pagemap(File);

impl Pagemap {
    /// Also keeps the kernel from moving locked pages, as it otherwise does to defragment memory.
    pub(super) fn open(host: &Host) -> Result<Self> {
        let compaction = host.path("proc/sys/vm/compact_unevictable_allowed");
        if sysfs::read(&compaction).is_ok_and(|allowed| allowed != "0") {
            sysfs::write(&compaction, "0").map_err(|error| {
                error.advise("run `sysctl vm.compact_unevictable_allowed=0` as root, or use vfio:")
            })?;
            tracing::warn!("set vm.compact_unevictable_allowed=0, so that DMA memory cannot move");
        }
        let path = host.path("proc/self/pagemap");
        File::open(&path).map(Self).map_err(|cause| sysfs::file_error("opening", &path, cause))
    }

    /// The physical address of each page of `locked`.
    pub(super) fn addresses(&self, Locked(range): &Locked) -> Result<Vec<u64>> {
        let mut entries = vec![0; range.len() / page_size() * 8];
        self.0
            .read_exact_at(&mut entries, (range.start / page_size() * 8) as u64)
            .map_err(|cause| Error::io(Layer::Dma, "reading the page map", cause))?;
        let address = |entry: &[u8; 8]| match u64::from_ne_bytes(*entry) {
            entry if entry & PRESENT != 0 && entry & FRAME != 0 => {
                Ok((entry & FRAME) * page_size() as u64)
            }
            _ => {
                let message = "the kernel hides the physical addresses of DMA memory";
                Err(Error::new(Layer::Dma, ErrorKind::PermissionDenied, message)
                    .advise("run with CAP_SYS_ADMIN, or use vfio:"))
            }
        };
        entries.as_chunks().0.iter().map(address).collect()
    }
}

/// Whole pages that stay in memory. Locks do not nest, so no two may overlap.
pub(super) struct Locked(Range<usize>);

impl Locked {
    pub(super) fn new(addresses: Range<usize>) -> Result<Self> {
        let (start, len) = (without_provenance_mut(addresses.start), addresses.len());
        // Made first, since a lock that fails may still have taken some pages.
        let locked = Self(addresses);
        // SAFETY: neither call changes the memory's contents, and the kernel checks the range.
        let outcome = unsafe {
            // Merging pages into a huge one would move them. The advice comes second so that a huge
            // page can still be faulted in, and fails only where the kernel does no merging.
            mm::mlock(start, len)
                .map(|()| mm::madvise(start, len, mm::Advice::LinuxNoHugepage).ok())
        };
        outcome.map(|_| locked).map_err(|errno| {
            Error::io(Layer::Dma, format_args!("locking {}", Size(len as u64)), errno)
                .with_kind(ErrorKind::OutOfMemory)
                .advise("raise the limit on locked memory (`ulimit -l`)")
        })
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: unlocking does not change the memory's contents, and the kernel checks the range.
        let outcome = unsafe { mm::munlock(without_provenance_mut(self.0.start), self.0.len()) };
        if let Err(errno) = outcome {
            tracing::warn!("unlocking {:#x?}: {errno}", self.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::Fake;
    use super::*;

    #[test]
    fn only_an_absent_or_identity_iommu_will_do() {
        let fake = Fake::new();
        let node = fake.function("00:02.0", 0x030000);
        check_untranslated(&node).unwrap();
        fake.link(node.path.join("iommu_group"), "sys/kernel/iommu_groups/7");
        assert!(check_untranslated(&node).is_err());
        for (domain, works) in [("identity\n", true), ("DMA-FQ\n", false), ("unmanaged\n", false)] {
            fake.file("sys/kernel/iommu_groups/7/type", domain);
            assert_eq!(check_untranslated(&node).is_ok(), works, "{domain}");
        }
    }
}
