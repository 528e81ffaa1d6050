//! A card that a server offers, and opening it again after its dock has been away.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use crate::pci::registers::ID;
use crate::sync::lock;
use crate::{Error, ErrorKind, PciDevice, PciDeviceExt, Result};

pub(super) type Device = Arc<dyn PciDevice>;
type Reopen = Box<dyn FnMut() -> Result<Box<dyn PciDevice>> + Send>;

/// A card for [`Server::start_with`](super::Server::start_with).
pub struct ServedCard {
    latest: Mutex<Device>,
    /// Locked for the whole of an attempt, so that two clients do not both open the dock.
    reopen: Option<Mutex<Reopen>>,
    /// Calls that have timed out and are still in the back end.
    pub(super) overdue_calls: AtomicUsize,
}

impl ServedCard {
    /// A card that stays where it is.
    pub fn new(device: Box<dyn PciDevice>) -> Self {
        Self { latest: Mutex::new(device.into()), reopen: None, overdue_calls: AtomicUsize::new(0) }
    }

    /// A card behind a bridge, which may be unplugged. Once it fails as
    /// [`ErrorKind::Disconnected`], each request for it calls `reopen` until that succeeds.
    ///
    /// The DMA buffers of the old device are freed without stopping the card, so they must not be
    /// memory of this machine.
    pub fn replugged(
        device: Box<dyn PciDevice>,
        reopen: impl FnMut() -> Result<Box<dyn PciDevice>> + Send + 'static,
    ) -> Self {
        Self { reopen: Some(Mutex::new(Box::new(reopen))), ..Self::new(device) }
    }

    /// The device as it was last opened, which may have gone since.
    pub(super) fn latest(&self) -> Device {
        lock(&self.latest).clone()
    }

    pub(super) fn was_unplugged(&self, error: &Error) -> bool {
        self.reopen.is_some() && error.kind() == ErrorKind::Disconnected
    }

    /// The device, opened again if its dock has been away.
    pub(super) fn present(&self) -> Result<Device> {
        let Some(reopen) = &self.reopen else { return Ok(self.latest()) };
        let mut reopen = lock(reopen);
        let old = self.latest();
        if !old.read_config_u32(ID).is_err_and(|error| self.was_unplugged(&error)) {
            return Ok(old);
        }
        let location = &old.identity().location;
        let new = Device::from(reopen().map_err(|error| {
            let error = error.context(format_args!("{location} has been unplugged"));
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::Disconnected => error
                    .with_kind(ErrorKind::Disconnected)
                    .advise("plug it in again; the server then opens it by itself"),
                _ => error,
            }
        })?);
        tracing::warn!("{location} has been away, and is open again");
        *lock(&self.latest) = new.clone();
        Ok(new)
    }
}

impl fmt::Debug for ServedCard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServedCard").field(self.latest().identity()).finish()
    }
}
