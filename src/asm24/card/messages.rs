//! Programming a function's MSI or MSI-X capability, so that its interrupt messages are writes to
//! the addresses that the caller chooses.

use crate::device::{Batch, InterruptKind, Space};
use crate::pci::{CapabilityId, find_capability};
use crate::{PciDevice, PciDeviceExt, Result};

/// Each vector writes a dword of its own.
pub(super) const MESSAGE_SIZE: usize = 4;
/// The value that a vector writes. Only its lowest byte is set, so the host sees it whole in a
/// one-byte read, and clears it with a one-byte write.
const MESSAGE: u32 = 1;

const CONTROL: u16 = 2;

const MSI_ENABLE: u16 = 1 << 0;
const MSI_64_BIT: u16 = 1 << 7;
const MSI_MASKABLE: u16 = 1 << 8;

const MSI_X_ENABLE: u16 = 1 << 15;
const MSI_X_MASK_ALL: u16 = 1 << 14;
const MSI_X_LAST_ENTRY: u16 = 0x7ff;
const MSI_X_TABLE: u16 = 4;
const MSI_X_PENDING_BITS: u16 = 8;
const MSI_X_BAR: u32 = 7;
pub(super) const ENTRY_SIZE: u64 = 16;
pub(super) const ENTRY_ADDRESS: u64 = 0;
pub(super) const ENTRY_DATA: u64 = 8;
pub(super) const ENTRY_CONTROL: u64 = 12;
pub(super) const ENTRY_MASKED: u32 = 1;

/// The capability of one kind of interrupt.
pub(super) struct Messages {
    pub kind: InterruptKind,
    offset: u16,
    /// The control register as it was found, for its read-only bits.
    control: u16,
}

impl Messages {
    pub fn find(device: &dyn PciDevice, kind: InterruptKind) -> Result<Option<Self>> {
        let id = if kind == InterruptKind::Msi { CapabilityId::MSI } else { CapabilityId::MSI_X };
        let found = find_capability(|offset| device.read_config_u32(offset), id)?;
        Ok(found.map(|it| Self { kind, offset: it.offset, control: (it.header >> 16) as u16 }))
    }

    /// How many vectors the function has.
    pub fn offered(&self) -> u16 {
        match self.kind {
            InterruptKind::Msi => 1 << (self.control >> 1 & 7),
            _ => (self.control & MSI_X_LAST_ENTRY) + 1,
        }
    }

    pub fn is_enabled(&self, device: &dyn PciDevice) -> Result<bool> {
        let enable = if self.kind == InterruptKind::Msi { MSI_ENABLE } else { MSI_X_ENABLE };
        Ok(device.read_config_u16(self.offset + CONTROL)? & enable != 0)
    }

    /// Turns the messages off. A configuration write is acknowledged, so none arrives after this.
    pub fn disable(&self, device: &dyn PciDevice) -> Result<()> {
        self.set_control(device, 0)
    }

    /// Has `count` vectors write to the dwords from bus address `first` on. MSI takes only one.
    pub fn enable(&self, device: &dyn PciDevice, first: u64, count: u16) -> Result<()> {
        match self.kind {
            InterruptKind::Msi => self.enable_msi(device, first),
            _ => self.enable_msi_x(device, first, count),
        }
    }

    /// The BAR and the offset of the MSI-X table.
    pub fn table(&self, device: &dyn PciDevice) -> Result<(u8, u64)> {
        self.place(device, MSI_X_TABLE)
    }

    /// The BAR and the offset of the bits that show which masked vectors have fired.
    pub fn pending_bits(&self, device: &dyn PciDevice) -> Result<(u8, u64)> {
        self.place(device, MSI_X_PENDING_BITS)
    }

    fn place(&self, device: &dyn PciDevice, register: u16) -> Result<(u8, u64)> {
        let place = device.read_config_u32(self.offset + register)?;
        Ok(((place & MSI_X_BAR) as u8, (place & !MSI_X_BAR).into()))
    }

    fn enable_msi(&self, device: &dyn PciDevice, address: u64) -> Result<()> {
        let high = (self.control & MSI_64_BIT != 0).then_some((address >> 32) as u32);
        let mask = (self.control & MSI_MASKABLE != 0).then_some(0);
        let registers = [Some(address as u32), high, Some(MESSAGE), mask];
        let bytes: Vec<_> = registers.into_iter().flatten().flat_map(u32::to_le_bytes).collect();
        device.write_config(self.offset + 4, &bytes)?;
        self.set_control(device, MSI_ENABLE)
    }

    fn enable_msi_x(&self, device: &dyn PciDevice, first: u64, count: u16) -> Result<()> {
        // Some cards let their table be written only while MSI-X is on.
        self.set_control(device, MSI_X_ENABLE | MSI_X_MASK_ALL)?;
        let (bar, table) = self.table(device)?;
        let bar = Space::Bar(bar);
        let mut batch = Batch::new();
        for vector in 0..u64::from(self.offered()) {
            let entry = table + vector * ENTRY_SIZE;
            // An earlier owner may have left any entry unmasked.
            batch.write_u32(bar, entry + ENTRY_CONTROL, ENTRY_MASKED);
            if vector < count.into() {
                let address = first + vector * MESSAGE_SIZE as u64;
                let dwords = [address as u32, (address >> 32) as u32, MESSAGE, 0];
                for (at, dword) in (entry..).step_by(4).zip(dwords) {
                    batch.write_u32(bar, at, dword);
                }
            }
        }
        device.run(&mut batch)?;
        self.set_control(device, MSI_X_ENABLE)
    }

    fn set_control(&self, device: &dyn PciDevice, value: u16) -> Result<()> {
        device.write_config(self.offset + CONTROL, &value.to_le_bytes())
    }
}
