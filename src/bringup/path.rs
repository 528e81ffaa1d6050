//! The bridges between a function and the root.

use std::collections::HashMap;

use crate::pci::registers::COMMAND;
use crate::{Error, ErrorKind, Layer, PciDevice, PciDeviceExt, Result};

/// There are 256 bus numbers.
const DEEPEST: usize = 256;

/// Hands `work` every function from the root down to `device`.
pub(super) fn with_path<T>(
    device: &dyn PciDevice,
    work: impl FnOnce(&[&dyn PciDevice]) -> Result<T>,
) -> Result<T> {
    let mut above: Vec<Box<dyn PciDevice>> = Vec::new();
    while above.len() < DEEPEST
        && let Some(bridge) = above.last().map_or(device, |last| &**last).upstream()?
    {
        above.push(bridge);
    }
    let bridges = above.iter().rev().map(|bridge| &**bridge);
    work(&bridges.chain([device]).collect::<Vec<_>>())
}

/// A reader for the decoders that reads each dword once, since each costs a round trip.
/// Extended space that a function refuses reads as all ones.
pub(super) fn reader(device: &dyn PciDevice) -> impl FnMut(u16) -> Result<u32> {
    let mut known = HashMap::new();
    move |offset| {
        if let Some(&dword) = known.get(&offset) {
            return Ok(dword);
        }
        let dword = match device.read_config_u32(offset) {
            Err(error)
                if offset == 0x100
                    && matches!(error.kind(), ErrorKind::Device | ErrorKind::Indeterminate) =>
            {
                u32::MAX
            }
            outcome => outcome?,
        };
        known.insert(offset, dword);
        Ok(dword)
    }
}

/// As [`reader`], for a function that must be alive: all ones would decode as every error at once.
pub(super) fn live_reader(device: &dyn PciDevice) -> Result<impl FnMut(u16) -> Result<u32>> {
    let mut read = reader(device);
    if read(COMMAND)? == u32::MAX {
        let message = format!("{} reads as all ones", device.identity().address);
        return Err(
            Error::new(Layer::Pcie, ErrorKind::Device, message).advise("run `usbpci reset bus`")
        );
    }
    Ok(read)
}
