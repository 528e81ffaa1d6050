//! A plain RESIZE_BAR names no size: it means the largest.

use crate::pci::resizable_bars;
use crate::{Error, Layer, PciDevice, PciDeviceExt, Result};

/// The sizes that BAR `index` offers, smallest first.
pub(super) fn sizes(device: &dyn PciDevice, index: u8) -> Result<Vec<u64>> {
    let bars = resizable_bars(|offset| device.read_config_u32(offset))?;
    Ok(bars.iter().filter(|bar| bar.index == index).flat_map(|bar| bar.sizes()).collect())
}

/// Gives BAR `index` the largest size that the card offers.
pub(super) fn grow(device: &dyn PciDevice, index: u8) -> Result<()> {
    let current = device.memory_bar(index)?.size;
    match sizes(device, index)?.last() {
        Some(&largest) if largest == current => Ok(()),
        Some(&largest) => device.resize_bar(index, largest),
        None => Err(Error::unsupported(Layer::Pcie, format!("BAR {index} is not resizable"))),
    }
}
