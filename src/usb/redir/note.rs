//! What two usbpci programs tell each other beyond usbredir, as JSON in a private packet.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::usb::{DeviceInfo, Operation, Pipe, Speed};
use crate::{Error, ErrorKind, Layer};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Note {
    /// Attaches this client to the device, without claiming it.
    Open,
    Perform(#[serde(with = "OperationFields")] Operation),
    /// Plugs the device in or pulls it out, for every client.
    Plug(bool),
    /// The timeout of the control transfers that follow. It has no reply.
    ControlTimeout(Duration),
    /// The reply to `Open` and `Perform`: the device as it is now.
    Device(#[serde(with = "DeviceFields")] DeviceInfo),
    /// The reply to `Plug`.
    Done,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    kind: String,
    message: String,
    advice: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (message, advice) = (error.message().into(), error.advice().map(Into::into));
        Self { kind: format!("{:?}", error.kind()), message, advice }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        use ErrorKind::{Busy, Device, Disconnected, InvalidInput, NotFound, Timeout, Unsupported};
        let known = [Busy, Device, Disconnected, InvalidInput, NotFound, Timeout, Unsupported];
        let kind = known.into_iter().find(|kind| format!("{kind:?}") == failure.kind);
        let printable = crate::text::printable;
        let error =
            Self::new(Layer::Usb, kind.unwrap_or(ErrorKind::Io), printable(&failure.message));
        match failure.advice {
            Some(advice) => error.advise(printable(&advice)),
            None => error,
        }
    }
}

// These mirrors keep serde out of the public types.

#[derive(Serialize, Deserialize)]
#[serde(remote = "Operation")]
enum OperationFields {
    Claim,
    DetachAndClaim,
    Configure,
    SelectSetting,
    ClearHalt(#[serde(with = "PipeFields")] Pipe),
    Reset,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pipe")]
enum PipeFields {
    Control,
    BulkOut,
    BulkIn,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Speed")]
enum SpeedFields {
    Full,
    High,
    Super,
    SuperPlus,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeviceInfo")]
struct DeviceFields {
    #[serde(skip)]
    location: String,
    vendor_id: u16,
    product_id: u16,
    device_version: u16,
    manufacturer: String,
    product: String,
    serial: String,
    #[serde(with = "SpeedFields")]
    speed: Speed,
    interface_class: u8,
    has_uas: Option<bool>,
}
