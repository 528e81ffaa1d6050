//! The four address spaces behind one interface.

use std::fmt;

use anyhow::ensure;
use usbpci::asm24::{Bank, Bridge, SRAM_SIZE};
use usbpci::pci::{Address, Snapshot};
use usbpci::text::Size;
use usbpci::{Error, ErrorKind, Layer, PciDevice, Region, Result};

pub enum Space {
    Config(Box<dyn PciDevice>),
    /// Configuration space in a file, which is only read.
    Dump(Snapshot),
    Bar(Region),
    Xdata(Bridge, Bank),
    Sram(Bridge),
}

impl Space {
    pub fn size(&self) -> u64 {
        match self {
            Self::Config(_) => 4 << 10,
            Self::Dump(config) => config.bytes().len() as u64,
            Self::Bar(region) => region.len(),
            Self::Xdata(..) => 64 << 10,
            Self::Sram(_) => SRAM_SIZE as u64,
        }
    }

    /// Whose configuration space it is.
    pub fn function(&self) -> Option<Address> {
        match self {
            Self::Config(device) => Some(device.identity().address),
            Self::Dump(config) => Some(config.address()),
            _ => None,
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
            Self::Dump(config) => {
                let bytes = config.bytes().get(offset as usize..offset as usize + data.len());
                data.copy_from_slice(bytes.ok_or_else(|| {
                    let message =
                        format!("the dump ends before {:#x}", offset as usize + data.len());
                    Error::new(Layer::Input, ErrorKind::NotFound, message)
                        .advise("make it as root, with `lspci -xxxx`")
                })?);
                Ok(())
            }
            Self::Bar(region) => region.read(offset, data),
            Self::Xdata(bridge, bank) => bridge.read_xdata(*bank, offset as u16, data),
            Self::Sram(bridge) => bridge.read_sram(offset as usize, data),
        }
    }

    pub fn config_dword(&self, offset: u16) -> Result<u32> {
        let mut bytes = [0; 4];
        self.read(offset.into(), &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        match self {
            Self::Config(device) => device.write_config(offset as u16, data),
            Self::Dump(_) => unreachable!("`config write` takes no dump"),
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
            Self::Dump(_) => f.write_str("the dump"),
            Self::Bar(region) => region.fmt(f),
            Self::Xdata(..) => f.write_str("XDATA"),
            Self::Sram(_) => f.write_str("the SRAM"),
        }
    }
}
