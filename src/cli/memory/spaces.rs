//! The four address spaces behind one interface.

use std::fmt;

use anyhow::ensure;
use usbpci::asm24::{Bank, Bridge, SRAM_SIZE};
use usbpci::text::Size;
use usbpci::{PciDevice, Region, Result};

pub enum Space {
    Config(Box<dyn PciDevice>),
    Bar(Region),
    Xdata(Bridge, Bank),
    Sram(Bridge),
}

impl Space {
    pub fn size(&self) -> u64 {
        match self {
            Self::Config(_) => 4 << 10,
            Self::Bar(region) => region.len(),
            Self::Xdata(..) => 64 << 10,
            Self::Sram(_) => SRAM_SIZE as u64,
        }
    }

    /// The size of a register.
    pub fn word(&self) -> u64 {
        if let Self::Xdata(..) = self { 1 } else { 4 }
    }

    /// Refuses a whole range before any piece of it is touched. The casts below rely on it.
    pub fn check(&self, offset: u64, len: u64) -> anyhow::Result<()> {
        let size = self.size();
        ensure!(
            offset < size && len <= size - offset,
            "input: {len} bytes at {offset:#x} lie outside {self}, which has {}; \
             keep offset + length within {size:#x}",
            Size(size),
        );
        Ok(())
    }

    pub fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        match self {
            Self::Config(device) => device.read_config(offset as u16, data),
            Self::Bar(region) => region.read(offset, data),
            Self::Xdata(bridge, bank) => bridge.read_xdata(*bank, offset as u16, data),
            Self::Sram(bridge) => bridge.read_sram(offset as usize, data),
        }
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        match self {
            Self::Config(device) => device.write_config(offset as u16, data),
            Self::Bar(region) => region.write(offset, data),
            Self::Xdata(bridge, bank) => bridge.write_xdata(*bank, offset as u16, data),
            Self::Sram(bridge) => bridge.write_sram(offset as usize, data),
        }
    }

    pub fn flush(&self) -> Result<()> {
        if let Self::Bar(region) = self { region.flush() } else { Ok(()) }
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Config(_) => f.write_str("config space"),
            Self::Bar(region) => region.fmt(f),
            Self::Xdata(..) => f.write_str("XDATA"),
            Self::Sram(_) => f.write_str("the SRAM"),
        }
    }
}
