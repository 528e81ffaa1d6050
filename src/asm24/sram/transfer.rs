//! Moving bytes between the host and the chip's DMA memory.

use std::ops::Range;
use std::time::Duration;

use super::placement::Pools;
use crate::asm24::access::Traffic;
use crate::asm24::protocol::{Protocol, SramEngine, repeat};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::{
    COMPLETION_PAGE, FRONT_PAGE, SECTOR, SLOT, SRAM_BUS, SRAM_SIZE, xdata_address,
};
use crate::device::check_range;
use crate::{Error, ErrorKind, Layer, Result};

/// The allocations and the host's copy of the SRAM.
#[derive(Default)]
pub(crate) struct Sram {
    pub pools: Pools,
    /// What the host last wrote or fetched. It fills an upload out to its slot and sector.
    shadow: Vec<u8>,
    /// The part of the SRAM for which a download is armed.
    pub armed: Option<Range<usize>>,
    /// Whether an upload that was armed on the busy engine has been seen to lose its start.
    pub loses_starts: bool,
}

impl Sram {
    pub fn shadow(&mut self) -> &mut [u8] {
        self.shadow.resize(SRAM_SIZE, 0);
        &mut self.shadow
    }

    fn require_unused(&self) -> Result<()> {
        if !self.pools.sram_in_use() {
            return Ok(());
        }
        Err(Error::new(Layer::Dma, ErrorKind::Busy, "DMA buffers live in the SRAM")
            .advise("write through them, or drop them first"))
    }

    pub fn require_unarmed(&self) -> Result<()> {
        let Some(armed) = &self.armed else { return Ok(()) };
        let message = format!(
            "the read prepared at {:#x} holds the SRAM engine",
            SRAM_BUS + armed.start as u64
        );
        Err(Error::new(Layer::Dma, ErrorKind::Busy, message)
            .advise("write buffers before `prepare_read`, and finish one read before the next"))
    }
}

pub(crate) fn engine(protocol: &mut dyn Protocol) -> Result<&mut dyn SramEngine> {
    protocol.sram().ok_or_else(|| {
        Error::unsupported(Layer::Dma, "this firmware has no DMA path to the SRAM")
            .advise("DMA needs the field firmware, which `usbpci firmware flash` writes")
    })
}

impl Sram {
    /// Returns once a card that is watching the SRAM can see `data` at `offset`.
    pub fn upload(&mut self, traffic: &mut Traffic, offset: usize, data: &[u8]) -> Result<()> {
        self.post_upload(traffic, offset, data)?;
        engine(&mut *traffic.slot.protocol)?.await_arrival()
    }

    /// Stores `data` at `offset`, sending the rest of its first slot and last sector along.
    fn post_upload(&mut self, traffic: &mut Traffic, offset: usize, data: &[u8]) -> Result<()> {
        traffic.drain()?;
        self.require_unarmed()?;
        let (slot, end) = (offset / SLOT, offset + data.len());
        let shadow = self.shadow();
        shadow[offset..end].copy_from_slice(data);
        let sectors = &shadow[slot * SLOT..end.next_multiple_of(SECTOR)];
        // The card is told of a buffer only after it has been written.
        repeat(&mut *traffic.slot.protocol, |protocol| {
            engine(protocol)?.upload(slot as u8, sectors)
        })
        .map_err(|error| error.context(format_args!("uploading to SRAM offset {offset:#x}")))
    }

    pub fn arm_download(&mut self, traffic: &mut Traffic, range: Range<usize>) -> Result<()> {
        traffic.drain()?;
        self.require_unarmed()?;
        let len = range.end.next_multiple_of(SECTOR);
        repeat(&mut *traffic.slot.protocol, |protocol| engine(protocol)?.arm_download(len))?;
        self.armed = Some(range);
        Ok(())
    }

    /// Brings the armed range into the shadow.
    pub fn download(&mut self, traffic: &mut Traffic) -> Result<()> {
        traffic.drain()?;
        let Some(Range { start, end }) = self.armed.take() else { return Ok(()) };
        engine(&mut *traffic.slot.protocol)?
            .download(&mut self.shadow()[..end.next_multiple_of(SECTOR)])
            .map_err(|error| error.context(format_args!("downloading SRAM offset {start:#x}")))
    }

    pub fn disarm(&mut self, traffic: &mut Traffic) {
        if let Some((_, engine)) = self.armed.take().zip(traffic.slot.protocol.sram()) {
            engine.disarm();
        }
    }

    /// Reads memory that one of the CPU's windows shows.
    pub fn read_window(&mut self, traffic: &mut Traffic, bus: u64, data: &mut [u8]) -> Result<()> {
        let address = window_address(bus, data.len())?;
        traffic.read_xdata(Bank::Main, address, data)
    }

    /// Reads a byte that counts, once the firmware has waited for it to reach `wanted`, if it can.
    pub fn read_count(
        &mut self,
        traffic: &mut Traffic,
        bus: u64,
        wanted: u8,
        patience: Duration,
    ) -> Result<u8> {
        let address = window_address(bus, 1)?;
        traffic.drain()?;
        let awaited =
            engine(&mut *traffic.slot.protocol)?.await_count(address, wanted, patience)?;
        if let Some(count) = awaited {
            return Ok(count);
        }
        let mut count = [0];
        traffic.read_xdata(Bank::Main, address, &mut count).map(|()| count[0])
    }

    pub fn write_window(&mut self, traffic: &mut Traffic, bus: u64, data: &[u8]) -> Result<()> {
        let address = window_address(bus, data.len())?;
        if COMPLETION_PAGE.span().contains(&bus) {
            // Whether the host's write would release the download is unknown.
            self.require_unarmed()?;
        }
        traffic.write_xdata(Bank::Main, address, data)
    }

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
            self.post_upload(traffic, offset, data)
        } else {
            let message = format!("an upload cannot start at SRAM offset {offset:#x}");
            Err(Error::invalid(Layer::Dma, message)
                .advise("start at a multiple of 16 KiB, or stay within the first 4 KiB"))
        }
    }
}

pub(crate) fn window_address(bus: u64, len: usize) -> Result<u16> {
    xdata_address(bus, len).ok_or_else(|| {
        let message = format!(
            "the host cannot read {len} bytes at {bus:#x} alone: past its first 4 KiB, the SRAM \
             comes back only after the card writes to the completion page"
        );
        Error::unsupported(Layer::Dma, message).advise("stay within the first 4 KiB of the SRAM")
    })
}
