//! The range checks that every back end shares.

use crate::text::Size;
use crate::{Error, Layer, Result};

pub(crate) const CONFIG_SIZE: u64 = 4096;

/// Refuses an access that does not lie within the `size` bytes of `space`.
#[inline]
pub(crate) fn check_range(
    layer: Layer,
    space: impl std::fmt::Display,
    offset: u64,
    len: u64,
    size: u64,
) -> Result<()> {
    if offset.checked_add(len).is_some_and(|end| end <= size) {
        return Ok(());
    }
    let message =
        format!("{len} bytes at {offset:#x} lie outside {space}, which has {}", Size(size));
    Err(Error::invalid(layer, message).advise(format!("keep offset + length within {size:#x}")))
}

/// Refuses an access that does not lie within configuration space.
pub(crate) fn check_config_range(offset: u16, len: usize) -> Result<()> {
    check_range(Layer::Pcie, "config space", offset.into(), len as u64, CONFIG_SIZE)
}
