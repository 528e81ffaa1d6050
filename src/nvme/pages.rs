//! Telling a command where its data lies. It has two pointers: one to the first page, and one to
//! the second or, if there are more, into a list of their addresses.

use crate::{DmaBuffer, DmaRequest, DmaUse, PciDevice, Result};

pub(super) const PAGE: usize = 4096;
/// The largest buffer whose pages can be listed in one page.
pub(super) const LARGEST_BUFFER: usize = PAGE / 8 * PAGE;

pub(super) struct PageList(DmaBuffer);

impl PageList {
    pub fn allocate(device: &dyn PciDevice) -> Result<Self> {
        device.alloc_dma(DmaRequest::new(PAGE, DmaUse::ToCard)).map(Self)
    }

    /// Lists all pages of `buffer`.
    pub fn fill(&self, buffer: &DmaBuffer) -> Result<()> {
        let pages = (0..buffer.len()).step_by(PAGE);
        let pages = pages.map(|at| buffer.bus_address_at(at).map(u64::to_le_bytes));
        self.0.write(0, pages.collect::<Result<Vec<_>>>()?.as_flattened())
    }

    /// The pointers for `len` bytes at `offset`, a multiple of a page, in the listed `buffer`.
    pub fn pointers(&self, buffer: &DmaBuffer, offset: usize, len: usize) -> Result<[u64; 2]> {
        let rest = match len.div_ceil(PAGE) {
            1 => 0,
            2 => buffer.bus_address_at(offset + PAGE)?,
            _ => self.0.bus_address_at((offset / PAGE + 1) * 8)?,
        };
        Ok([buffer.bus_address_at(offset)?, rest])
    }
}
