//! Reading and writing the SRAM by offset, without a DMA buffer, for the tool and the self-test.
//!
//! A write is refused while any buffer lives in the SRAM, since it could overwrite that.

use super::transfer::{Sram, engine};
use crate::asm24::access::Traffic;
use crate::asm24::wire::sram_map::{FRONT_PAGE, SECTOR, SLOT, SRAM_BUS, SRAM_SIZE};
use crate::device::check_range;
use crate::{Error, ErrorKind, Layer, Result};

impl Sram {
    pub fn peek_sram(
        &mut self,
        traffic: &mut Traffic,
        offset: usize,
        data: &mut [u8],
    ) -> Result<()> {
        check_range(Layer::Dma, "the SRAM", offset as u64, data.len() as u64, SRAM_SIZE as u64)?;
        self.read_window(traffic, SRAM_BUS + offset as u64, data)
    }

    pub fn poke_sram_queued(
        &mut self,
        traffic: &mut Traffic,
        uploads: &[(usize, &[u8])],
    ) -> Result<()> {
        for &(offset, data) in uploads {
            check_range(
                Layer::Dma,
                "the SRAM",
                offset as u64,
                data.len() as u64,
                SRAM_SIZE as u64,
            )?;
            if data.is_empty() || !offset.is_multiple_of(SLOT) || !data.len().is_multiple_of(SECTOR)
            {
                let message = format!("{} bytes at {offset:#x} cannot be queued", data.len());
                return Err(Error::invalid(Layer::Dma, message)
                    .advise("start at a multiple of 16 KiB, and give whole 512-byte sectors"));
            }
        }
        self.require_unused()?;
        traffic.drain()?;
        engine(&mut *traffic.slot.protocol)?.upload_queued(uploads)
    }

    /// Writes anywhere within the first 4 KiB, or any length from the start of a 16 KiB slot. What
    /// goes as an upload is padded with zeros to a whole sector.
    pub fn poke_sram(&mut self, traffic: &mut Traffic, offset: usize, data: &[u8]) -> Result<()> {
        check_range(Layer::Dma, "the SRAM", offset as u64, data.len() as u64, SRAM_SIZE as u64)?;
        self.require_unused()?;
        let end = offset + data.len();
        let in_whole_sectors =
            offset == 0 && end.is_multiple_of(SECTOR) && traffic.slot.protocol.sram().is_some();
        if data.is_empty() {
            Ok(())
        } else if end <= FRONT_PAGE.len && !in_whole_sectors {
            self.write_window(traffic, SRAM_BUS + offset as u64, data)
        } else if offset.is_multiple_of(SLOT) {
            self.shadow()[end..end.next_multiple_of(SECTOR)].fill(0);
            self.post_upload(traffic, &[(offset, data)])
        } else {
            let message = format!("an upload cannot start at SRAM offset {offset:#x}");
            Err(Error::invalid(Layer::Dma, message)
                .advise("start at a multiple of 16 KiB, or stay within the first 4 KiB"))
        }
    }

    fn require_unused(&self) -> Result<()> {
        if !self.pools.sram_in_use() {
            return Ok(());
        }
        Err(Error::new(Layer::Dma, ErrorKind::Busy, "DMA buffers live in the SRAM")
            .advise("write through them, or drop them first"))
    }
}
