//! Configuration space by name.

use super::path::reader;
use crate::pci::{self, Description, Register};
use crate::{Error, ErrorKind, Layer, PciDevice, Result};

/// Decodes the function's registers, as `lspci -vvv` does.
pub fn describe(device: &dyn PciDevice) -> Result<Description> {
    let bars = match device.bars() {
        Err(error) if error.kind() == ErrorKind::Unsupported => Vec::new(),
        bars => bars?,
    };
    pci::describe(device.identity().address, reader(device), &bars)
}

/// Reads a register, with an access of its own width.
pub fn read_register(device: &dyn PciDevice, register: &Register) -> Result<u32> {
    read_at(device, locate(device, register)?, register)
}

/// Writes the bits of `value` that are in `mask`, and returns what was written.
///
/// The other bits keep their value. That includes the status bits that a one would clear, which
/// `setpci` writes back and so loses: one is cleared only if both `value` and `mask` have it.
/// With a `mask` that covers the register, the register is not read.
pub fn write_register(
    device: &dyn PciDevice,
    register: &Register,
    value: u32,
    mask: u32,
) -> Result<u32> {
    let all = register.all_bits();
    if value & !all != 0 || mask & !all != 0 && mask != u32::MAX {
        let (wide, bits) = (if value & !all != 0 { value } else { mask }, all.count_ones());
        let message = format!("{wide:#x} does not fit in the {bits} bits of {register}");
        return Err(Error::invalid(Layer::Input, message).advise("name a wider register"));
    }
    let offset = locate(device, register)?;
    let mut new = value & mask;
    if !mask & all != 0 {
        let clearable = pci::clearable_bits(reader(device), offset & !3)? >> (8 * (offset & 3));
        new |= read_at(device, offset, register)? & !mask & !clearable;
    }
    device.write_config(offset, &new.to_le_bytes()[..register.width().into()]).map(|()| new)
}

fn locate(device: &dyn PciDevice, register: &Register) -> Result<u16> {
    register.locate(reader(device)).map_err(|error| error.context(device.identity().address))
}

fn read_at(device: &dyn PciDevice, offset: u16, register: &Register) -> Result<u32> {
    let mut bytes = [0; 4];
    device.read_config(offset, &mut bytes[..register.width().into()])?;
    Ok(u32::from_le_bytes(bytes))
}
