//! SCSI over bulk-only transport, which is how the ROM and stock firmware take commands.

use std::time::Duration;

use crate::remedy::{Remedy, Setting};
use crate::usb::{Operation, Pipe, Port, Setup};
use crate::{Error, ErrorKind, Layer, Result};

const COMMAND_SIGNATURE: &[u8; 4] = b"USBC";
const STATUS_SIGNATURE: &[u8; 4] = b"USBS";
const COMMAND_WRAPPER: usize = 31;
const STATUS_WRAPPER: usize = 13;
const MASS_STORAGE_RESET: Setup =
    Setup { request_type: 0x21, request: 0xff, value: 0, index: 0, length: 0 };

const REQUEST_SENSE: u8 = 0x03;
const SENSE_LENGTH: usize = 18;
const ILLEGAL_REQUEST: u8 = 0x05;
const UNIT_ATTENTION: u8 = 0x06;

pub(crate) const QUICK_COMMAND: Duration = Duration::from_secs(2);
/// What openpilot gives the ROM after a port reset.
const RESET_SETTLING: Duration = Duration::from_secs(3);

/// The data stage of a command.
pub(crate) enum Data<'a> {
    None,
    In(&'a mut [u8]),
    Out(&'a [u8]),
}

/// How a command ended, and how many bytes it moved.
struct Status {
    passed: bool,
    moved: usize,
}

/// A claimed mass-storage interface.
pub(crate) struct Scsi {
    port: Port,
    tag: u32,
}

impl Scsi {
    /// Claims the interface, and with `detach` takes it from the storage driver first.
    pub fn claim(mut port: Port, detach: bool) -> Result<Self> {
        take_interface(&mut port, detach)?;
        // The storage driver may have left a command half done, or UAS selected.
        where_supported(port.perform(Operation::Reset))?;
        if port.info().has_uas != Some(true) {
            port.clock().sleep(RESET_SETTLING);
        }
        where_supported(port.perform(Operation::Configure))?;
        port.perform(Operation::SelectSetting)?;
        let mut scsi = Self { port, tag: 0 };
        scsi.clear_halts()?;
        Ok(scsi)
    }

    pub fn port(&mut self) -> &mut Port {
        &mut self.port
    }

    /// Runs a command that must move all of `data`. A command that the device does not know
    /// fails as unsupported. After any failure the transport is ready for the next command.
    pub fn command(&mut self, cdb: &[u8], mut data: Data, timeout: Duration) -> Result<()> {
        let mut status = self.exchange(cdb, &mut data, timeout)?;
        let mut sense = self.sense_after(&status)?;
        // Unit Attention only reports an earlier reset. The command did not run, so it is sent
        // again.
        if sense.is_some_and(|[key, ..]| key == UNIT_ATTENTION) {
            status = self.exchange(cdb, &mut data, timeout)?;
            sense = self.sense_after(&status)?;
        }
        let Some([key, code, qualifier]) = sense else {
            return self.port.require_whole(status.moved, data.len());
        };
        let kind = if key == ILLEGAL_REQUEST { ErrorKind::Unsupported } else { ErrorKind::Device };
        let message = format!(
            "{} refused SCSI command {} (sense key {key:02x}, code {code:02x}/{qualifier:02x})",
            self.port.info().location,
            hex::encode_upper(cdb),
        );
        Err(Error::new(Layer::Bridge, kind, message).advise("run `usbpci doctor`"))
    }

    /// The sense key, code and qualifier of a command that failed.
    fn sense_after(&mut self, status: &Status) -> Result<Option<[u8; 3]>> {
        if status.passed {
            return Ok(None);
        }
        let mut sense = [0; SENSE_LENGTH];
        let cdb = [REQUEST_SENSE, 0, 0, 0, SENSE_LENGTH as u8, 0];
        self.exchange(&cdb, &mut Data::In(&mut sense), QUICK_COMMAND)?;
        Ok(Some([sense[2] & 0x0f, sense[12], sense[13]]))
    }

    fn exchange(&mut self, cdb: &[u8], data: &mut Data, timeout: Duration) -> Result<Status> {
        self.run_stages(cdb, data, timeout).map_err(|error| {
            if error.kind() != ErrorKind::Disconnected
                && let Err(cause) = self.reset_recovery()
            {
                tracing::debug!("reset recovery failed: {cause}");
            }
            // A stall here is a broken exchange, which callers must not take for a refusal.
            let kind = if is_stall(&error) { ErrorKind::Protocol } else { error.kind() };
            error.with_kind(kind).context(format_args!("SCSI command {:02X}", cdb[0]))
        })
    }

    fn run_stages(&mut self, cdb: &[u8], data: &mut Data, timeout: Duration) -> Result<Status> {
        self.tag = self.tag.wrapping_add(1);
        let mut wrapper = [0; COMMAND_WRAPPER];
        wrapper[..4].copy_from_slice(COMMAND_SIGNATURE);
        wrapper[4..8].copy_from_slice(&self.tag.to_le_bytes());
        wrapper[8..12].copy_from_slice(&(data.len() as u32).to_le_bytes());
        wrapper[12] = if matches!(data, Data::In(_)) { 0x80 } else { 0x00 };
        wrapper[14] = cdb.len() as u8;
        wrapper[15..][..cdb.len()].copy_from_slice(cdb);
        self.port.bulk_out(&wrapper, timeout)?;

        let (pipe, outcome) = match data {
            Data::None => (Pipe::BulkOut, Ok(0)),
            Data::In(bytes) => (Pipe::BulkIn, self.port.bulk_in(bytes, timeout)),
            Data::Out(bytes) => {
                (Pipe::BulkOut, self.port.bulk_out(bytes, timeout).map(|()| bytes.len()))
            }
        };
        let moved = match outcome {
            Err(error) if is_stall(&error) => {
                self.port.perform(Operation::ClearHalt(pipe)).map(|()| 0)?
            }
            other => other?,
        };
        // Some devices that refuse a read send the status in place of the data.
        if let Data::In(bytes) = data
            && moved < bytes.len()
            && let Ok(passed) = self.parse_status(&bytes[..moved])
        {
            return Ok(Status { passed, moved: 0 });
        }
        Ok(Status { passed: self.read_status(timeout)?, moved })
    }

    fn read_status(&mut self, timeout: Duration) -> Result<bool> {
        let mut wrapper = [0; STATUS_WRAPPER];
        let received = match self.port.bulk_in(&mut wrapper, timeout) {
            Err(error) if is_stall(&error) => {
                self.port.perform(Operation::ClearHalt(Pipe::BulkIn))?;
                self.port.bulk_in(&mut wrapper, timeout)?
            }
            // An empty packet that ends the data stage.
            Ok(0) => self.port.bulk_in(&mut wrapper, timeout)?,
            other => other?,
        };
        self.parse_status(&wrapper[..received])
    }

    /// The residue is ignored: no known host reads it, so nothing says that it is right.
    fn parse_status(&self, wrapper: &[u8]) -> Result<bool> {
        let is_ours = wrapper.len() == STATUS_WRAPPER
            && wrapper[..4] == *STATUS_SIGNATURE
            && wrapper[4..8] == self.tag.to_le_bytes();
        let fault = match wrapper.last() {
            Some(0) if is_ours => return Ok(true),
            Some(1) if is_ours => return Ok(false),
            _ if is_ours => "reported a phase error",
            _ => "sent no valid status",
        };
        let message = format!("{} {fault}", self.port.info().location);
        Err(Error::new(Layer::Bridge, ErrorKind::Protocol, message)
            .advise("try again; if it persists, replug the enclosure"))
    }

    fn reset_recovery(&mut self) -> Result<()> {
        self.port.control_out(MASS_STORAGE_RESET, &[], QUICK_COMMAND)?;
        self.clear_halts()
    }

    fn clear_halts(&mut self) -> Result<()> {
        self.port.perform(Operation::ClearHalt(Pipe::BulkIn))?;
        self.port.perform(Operation::ClearHalt(Pipe::BulkOut))
    }
}

impl Data<'_> {
    fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::In(bytes) => bytes.len(),
            Self::Out(bytes) => bytes.len(),
        }
    }
}

fn take_interface(port: &mut Port, detach: bool) -> Result<()> {
    let location = port.info().location.clone();
    let real_port = location.strip_prefix("usb:");
    #[cfg(target_os = "linux")]
    real_port.map_or(Ok(()), |name| require_unused(&location, name))?;
    // Elsewhere nothing here can tell whether the disk is mounted.
    let can_detach = cfg!(target_os = "linux") || real_port.is_none();
    let operation = if detach && can_detach { Operation::DetachAndClaim } else { Operation::Claim };
    port.perform(operation).map_err(|error| match error.kind() {
        ErrorKind::Busy if !can_detach => {
            Error::unsupported(Layer::Usb, format!("the storage driver keeps {location}"))
                .advise("use Linux for an enclosure that runs its ROM or stock firmware")
        }
        ErrorKind::Busy if !detach => Error::new(Layer::Bridge, ErrorKind::Busy, error.message())
            .advise(format!(
                "{} to take the enclosure from the storage driver",
                Remedy::Set(Setting::DetachStorage)
            )),
        _ => error,
    })
}

#[cfg(target_os = "linux")]
fn require_unused(location: &str, name: &str) -> Result<()> {
    let device = std::fs::canonicalize(format!("/sys/bus/usb/devices/{name}"))
        .map_err(|cause| Error::io(Layer::Usb, format_args!("finding {location}"), cause))?;
    crate::os::disks::require_unused("/".as_ref(), vec![device], Layer::Usb, location)
}

/// Whether the device answered a command, and said no.
pub(crate) fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Device)
}

fn is_stall(error: &Error) -> bool {
    (error.layer(), error.kind()) == (Layer::Usb, ErrorKind::Device)
}

/// Windows can neither reset nor configure a device.
fn where_supported(outcome: Result<()>) -> Result<()> {
    outcome
        .or_else(|error| if error.kind() == ErrorKind::Unsupported { Ok(()) } else { Err(error) })
}
