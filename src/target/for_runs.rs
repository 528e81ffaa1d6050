//! What the launcher and its library need of a target: several docks, and several processes.

use super::Target;
use crate::Result;
use crate::asm24::wire::identity::is_working_dock;
use crate::selector::{Selector, UsbMatch};
use crate::usb::{self, DeviceInfo};

impl Target {
    /// Has the connections add to a capture that another process has started.
    pub(crate) fn join_capture(&self) -> Result<()> {
        self.capture.as_ref().map_or(Ok(()), |path| self.capture_file.join(path))
    }

    /// Whether the selector is plain `usb`.
    pub(crate) fn takes_every_dock(&self) -> bool {
        self.selector == Selector::Usb(UsbMatch::OnlyBridge)
    }

    /// Every attached dock, or the one bridge that the selector names.
    pub(crate) fn docks(&self) -> Result<Vec<DeviceInfo>> {
        if !self.takes_every_dock() {
            return self.info().map(|dock| vec![dock]);
        }
        self.once_there(|| {
            let devices = usb::list()?;
            match Vec::from_iter(devices.iter().filter(|it| is_working_dock(it)).cloned()) {
                none if none.is_empty() => Ok(vec![UsbMatch::OnlyBridge.pick(&devices)?.clone()]),
                docks => Ok(docks),
            }
        })
    }

    /// This target, narrowed to one of its [`docks`](Self::docks).
    pub(crate) fn at(&self, dock: &DeviceInfo) -> Self {
        let Some(port) = dock.location.strip_prefix("usb:") else { return self.clone() };
        let selector = Selector::Usb(UsbMatch::SerialOrPort(port.into()));
        Self { selector, followed: Default::default(), ..self.clone() }
    }

    /// Opens the dock, and within [`wait`](Self::wait) sees it free for a moment.
    #[cfg(feature = "run")]
    pub(crate) fn wait_for_owner(&self) -> Result<()> {
        let mut transport = self.transport()?;
        if self.wait.is_zero() || !super::takes_field_requests(transport.info()) {
            return Ok(());
        }
        transport.perform(usb::Operation::Claim)
    }

    /// For a running program, which must see at once that a dock is absent.
    #[cfg(all(feature = "libusb-abi", not(feature = "libusb")))]
    pub(crate) fn waiting_only_to_claim(mut self, announce: fn(&str)) -> Self {
        (self.awaits_arrival, self.waiter.announce) = (false, announce);
        self
    }

    /// Why the capture has ended early, if it has.
    #[cfg(all(feature = "libusb-abi", not(feature = "libusb")))]
    pub(crate) fn capture_failure(&self) -> Option<String> {
        self.capture_file.failure()
    }
}
