//! Mapped BARs.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::card::Card;
use super::window::Window;
use crate::device::volatile::{Volatile, barrier};
use crate::device::{Caching, Region, RegionAccess};
use crate::pci::Bar;
use crate::{Error, ErrorKind, Layer, Result};

struct Mapped {
    window: Window,
    card: Arc<Card>,
    index: u8,
    caching: Caching,
    _counted: Arc<()>,
}

impl Mapped {
    /// Picks the mapping if it is safe to touch, or else the offset in the VFIO device.
    fn access(
        &self,
        offset: u64,
        access: impl FnOnce(Result<&Volatile, u64>) -> Result<()>,
    ) -> Result<()> {
        let Window { mapping, vfio_offset } = &self.window;
        let _decoding = match vfio_offset {
            None => None,
            Some(_) => Some(self.card.keep_decoding().ok_or_else(|| {
                let message =
                    format!("{}: its memory decoding or power is off", self.place(offset));
                Error::new(Layer::Native, ErrorKind::Device, message)
                    .advise("set bit 1 of the command register, and leave D3")
            })?),
        };
        access(mapping.as_ref().ok_or(vfio_offset.unwrap_or(0) + offset))
    }

    fn place(&self, offset: u64) -> String {
        format!("BAR {} of {} at {offset:#x}", self.index, self.card.node.address)
    }
}

impl RegionAccess for Mapped {
    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        barrier();
        self.access(offset, |way| match way {
            Ok(mapping) => mapping.read(offset, data),
            Err(position) => (self.card.config.file.read_exact_at(data, position)).map_err(|e| {
                Error::io(Layer::Native, format!("reading {}", self.place(offset)), e)
            }),
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        if self.caching == Caching::Uncached {
            barrier();
        }
        self.access(offset, |way| match way {
            Ok(mapping) => mapping.write(offset, data),
            Err(position) => (self.card.config.file.write_all_at(data, position)).map_err(|e| {
                Error::io(Layer::Native, format!("writing {}", self.place(offset)), e)
            }),
        })
    }

    fn flush(&self) -> Result<()> {
        self.card.flush()
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        barrier();
    }
}

pub(super) fn map(card: &Arc<Card>, bar: Bar, caching: Caching) -> Result<Region> {
    let (_counted, index) = (card.mapped.clone(), bar.index);
    let window = card.open_window(bar, caching)?;
    let mapped = Mapped { window, card: card.clone(), index, caching, _counted };
    Ok(Region::new(index, bar.size, Arc::new(mapped)))
}
