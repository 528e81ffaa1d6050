//! What an operating system does with a USB device: enumerate it, and lend out its interface.

use std::time::Duration;

use super::port::{Client, Transfer};
use super::timing::{self, MILLISECOND, NEVER};
use super::tlp::Nanos;
use super::world::World;
use crate::usb::{Buffer, DeviceInfo, Fault, Operation, Pipe, Request, Setup};
use crate::{Error, ErrorKind, Layer, Result};

const KERNEL: Client = Client(0);
pub(super) const KERNEL_TIMEOUT: Duration = Duration::from_secs(5);
/// Well above a restart and the slowest boot.
const LONGEST_BOOT: Nanos = 5_000 * MILLISECOND;

impl World {
    /// The device as the OS lists it, enumerating it first if it has just joined the bus.
    pub fn device(&mut self) -> Option<&DeviceInfo> {
        self.chip.usb_speed()?;
        let session = self.chip.usb_session();
        if self.os.enumerated.as_ref().is_none_or(|(known, _)| *known != session) {
            self.os.enumerated = Some((session, self.enumerate().ok()));
            self.mishaps.halted = [false; 3];
            self.os.owner = self.spec.kernel_driver.then_some(KERNEL);
        }
        self.os.enumerated.as_ref()?.1.as_ref()
    }

    /// As [`device`](Self::device), but gives a chip that is booting the time to appear.
    pub fn await_device(&mut self) -> Option<&DeviceInfo> {
        let deadline = self.now + LONGEST_BOOT;
        while self.chip.is_plugged() && self.now < deadline {
            self.run(deadline, |chip| chip.usb_speed().map_or(NEVER, |_| chip.now()));
            let session = self.chip.usb_session();
            self.device();
            // A warm start may take the device off the bus while it is being enumerated.
            if self.chip.usb_session() == session {
                break;
            }
        }
        // Whoever has switched a dock on is slower than a firmware that starts its slot after USB.
        if std::mem::take(&mut self.is_just_powered) {
            self.run(deadline, |chip| if chip.is_timer_running() { NEVER } else { chip.now() });
        }
        self.device()
    }

    pub fn perform(&mut self, client: Client, operation: Operation) -> Result<()> {
        let fail = |kind, message: &str| Err(Error::new(Layer::Usb, kind, message));
        let busy = |holder: &str, advice: &str| {
            let message = format!("{holder} holds the bridge");
            Err(Error::new(Layer::Usb, ErrorKind::Busy, message).advise(advice))
        };
        let outcome = match (operation, self.os.owner) {
            (Operation::Claim, Some(KERNEL)) => {
                return busy("a kernel driver", "run `usbpci doctor`");
            }
            (Operation::Claim | Operation::DetachAndClaim, None | Some(KERNEL)) => {
                self.os.owner = Some(client);
                Ok(())
            }
            (_, Some(owner)) if owner != client => {
                return busy("another process", "stop that process");
            }
            (Operation::Claim | Operation::DetachAndClaim, _) => Ok(()),
            (Operation::Configure, _) => self.command(0x00, 0x09, 1, 0),
            (Operation::Reset, _) => self.enumerate().map(drop),
            (_, None) => return fail(ErrorKind::InvalidInput, "the interface is not claimed"),
            (Operation::SelectSetting, _) => self.command(0x01, 0x0B, 0, 0),
            (Operation::ClearHalt(pipe), _) => self.command(0x02, 0x01, 0, pipe.endpoint().into()),
        };
        outcome.or_else(|fault| match fault {
            Fault::Cancelled => fail(ErrorKind::Timeout, "the bridge does not answer"),
            Fault::Disconnected => Err(disconnected()),
            Fault::Stall => fail(ErrorKind::Device, "the bridge stalled the request"),
            _ => fail(ErrorKind::Io, "I/O error"),
        })
    }

    fn enumerate(&mut self) -> Result<DeviceInfo, Fault> {
        self.chip.reset_bus();
        self.sleep_until(self.now + timing::RESET_RECOVERY);
        self.command(0x00, 0x05, 1, 0)?;
        let device = self.descriptor(1, 0, 18)?;
        let header = self.descriptor(2, 0, 9)?;
        if device.len() < 18 || header.len() < 9 {
            return Err(Fault::Io);
        }
        let word = |bytes: &[u8], at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let configuration = self.descriptor(2, 0, word(&header, 2))?;
        let settings = settings_of_interface_0(&configuration);
        let info = DeviceInfo {
            location: self.spec.location(),
            vendor_id: word(&device, 8),
            product_id: word(&device, 10),
            device_version: word(&device, 12),
            product: self.string(device[15]),
            manufacturer: self.string(device[14]),
            serial: self.string(device[16]),
            speed: self.chip.usb_speed().ok_or(Fault::Disconnected)?,
            interface_class: settings.first().map_or(0, |&[class, ..]| class),
            has_uas: Some(settings.contains(&[0x08, 0x06, 0x62])),
        };
        self.command(0x00, 0x09, 1, 0)?;
        Ok(info)
    }

    fn string(&mut self, index: u8) -> String {
        let bytes = if index == 0 { None } else { self.descriptor(3, index, 255).ok() };
        let bytes = bytes.unwrap_or_default();
        let units = bytes.as_chunks().0.iter().skip(1).map(|&unit| u16::from_le_bytes(unit));
        String::from_utf16_lossy(&units.collect::<Vec<_>>())
    }

    fn descriptor(&mut self, kind: u8, index: u8, length: u16) -> Result<Vec<u8>, Fault> {
        let (value, language) = (u16::from_be_bytes([kind, index]), 0x0409 * u16::from(kind == 3));
        self.control(Setup { request_type: 0x80, request: 0x06, value, index: language, length })
    }

    fn command(
        &mut self,
        request_type: u8,
        request: u8,
        value: u16,
        index: u16,
    ) -> Result<(), Fault> {
        self.control(Setup { request_type, request, value, index, length: 0 }).map(drop)
    }

    fn control(&mut self, setup: Setup) -> Result<Vec<u8>, Fault> {
        self.chip.usb_speed().ok_or(Fault::Disconnected)?;
        let request = Request::Control { setup, timeout: KERNEL_TIMEOUT };
        self.chip.submit(Transfer::new(KERNEL, request, Buffer::default(), self.now));
        let deadline = self.now + timing::nanos(KERNEL_TIMEOUT);
        let completion = self
            .reap(KERNEL, Pipe::Control, deadline)
            .or_else(|| {
                self.chip.cancel(KERNEL, Pipe::Control);
                self.reap(KERNEL, Pipe::Control, deadline + LONGEST_BOOT)
            })
            .ok_or(Fault::Cancelled)?;
        completion.status.map(|()| completion.buffer.to_vec())
    }
}

pub(super) fn disconnected() -> Error {
    Error::new(Layer::Usb, ErrorKind::Disconnected, "the bridge is not on the bus")
        .advise("plug it in and open it again")
}

/// The class, subclass and protocol of each setting.
fn settings_of_interface_0(mut descriptors: &[u8]) -> Vec<[u8; 3]> {
    let mut settings = Vec::new();
    while let &[length @ 2..=255, ..] = descriptors {
        if let &[9..=255, 4, 0, _, _, class, subclass, protocol, ..] = descriptors {
            settings.push([class, subclass, protocol]);
        }
        descriptors = descriptors.get(length.into()..).unwrap_or_default();
    }
    settings
}
