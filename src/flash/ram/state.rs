//! Telling what a dock's flash holds from what the dock runs, without reading the flash.

use std::fmt;

use serde::Serialize;

use super::mailbox::{self, Mailbox, Origin};
use crate::Result;
use crate::asm24::protocol::Field;
use crate::asm24::{Bank, Bridge, Firmware};
use crate::text::printable;
use crate::usb::{DeviceInfo, Port, Transport};

/// What runs on a dock, and what its flash holds.
///
/// It comes from one read of the chip's RAM, where the hook and this library's flasher leave notes.
/// So it does not disturb the dock's owner, and it misses what another flasher has written since
/// the dock was powered. The strings may hold control characters, so escape them before showing
/// them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FirmwareState {
    /// The product string of the firmware that runs.
    pub running: String,
    /// Whether that was loaded by the host, and ends with the next power cycle.
    pub is_from_ram: bool,
    /// The product string or version of the image in flash; `None` if it is void or has neither.
    pub in_flash: Option<String>,
    /// Whether the image in flash carries the hook.
    pub is_hooked: bool,
}

impl FirmwareState {
    /// Asks the dock without claiming it. The ROM and stock firmware give `None`.
    pub fn read(transport: Box<dyn Transport>) -> Result<Option<Self>> {
        let device = transport.info().clone();
        let mut bridge = Field::observe(Port::new(transport));
        let read = || Ok(Self::new(&device, &Mailbox::read(&mut bridge)?));
        has_mailbox(&device).then(read).transpose()
    }

    /// The same for a bridge that is open.
    pub fn of(bridge: &Bridge) -> Result<Option<Self>> {
        let read = || {
            let mut bytes = [0; mailbox::SIZE];
            bridge.read_xdata(Bank::Main, mailbox::ADDRESS, &mut bytes)?;
            Ok(Self::new(bridge.info(), &Mailbox(bytes)))
        };
        has_mailbox(bridge.info()).then(read).transpose()
    }

    pub(super) fn new(device: &DeviceInfo, mailbox: &Mailbox) -> Self {
        let (running, receipt) = (device.product.clone(), mailbox.receipt());
        let is_from_ram = matches!(receipt, Some((Origin::Host, _)));
        let is_still_in_flash = !is_from_ram && !running.ends_with(" trial");
        // With no note from the flasher, the flash is taken to hold what runs. That is not so for
        // firmware that was loaded, or for a trial image, which has voided its own copy.
        let (is_hooked, in_flash) = mailbox
            .note()
            .unwrap_or((receipt.is_some(), is_still_in_flash.then(|| running.clone())));
        Self { running, is_from_ram, in_flash, is_hooked }
    }
}

/// The flash, and how what runs relates to it.
impl fmt::Display for FirmwareState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_flash = self.in_flash.as_deref().unwrap_or("a void or nameless image");
        let hook = if self.is_hooked { "hooked" } else { "not hooked" };
        write!(f, "{}, {hook}", printable(in_flash))?;
        let running = printable(&self.running);
        match (self.is_from_ram, in_flash == self.running) {
            (true, _) => write!(f, "; {running} runs from RAM until power is removed"),
            (false, false) => write!(f, "; {running} runs until power is removed"),
            (false, true) => Ok(()),
        }
    }
}

/// Whether the dock's firmware has the field requests, by which the mailbox in its RAM is read.
pub(super) fn has_mailbox(device: &DeviceInfo) -> bool {
    matches!(Firmware::of(device), Some(Firmware::Field | Firmware::Usbpci))
}
