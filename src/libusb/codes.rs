//! libusb's numbers for the ways in which a call or a transfer ends.

use std::ffi::{CStr, c_int};

use crate::usb::Fault;
use crate::{Error, ErrorKind};

/// `enum libusb_error`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Code {
    Io = -1,
    InvalidParam = -2,
    Access = -3,
    NoDevice = -4,
    NotFound = -5,
    Busy = -6,
    Timeout = -7,
    Overflow = -8,
    Pipe = -9,
    Interrupted = -10,
    NoMemory = -11,
    NotSupported = -12,
    Other = -99,
}

impl From<&Error> for Code {
    fn from(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidInput => Self::InvalidParam,
            ErrorKind::PermissionDenied => Self::Access,
            ErrorKind::NotFound | ErrorKind::Disconnected => Self::NoDevice,
            ErrorKind::Busy => Self::Busy,
            ErrorKind::Timeout => Self::Timeout,
            ErrorKind::Unsupported => Self::NotSupported,
            _ => Self::Io,
        }
    }
}

/// The name of an error's number and what it means.
pub(super) fn describe(code: c_int) -> (&'static CStr, &'static CStr) {
    match code {
        0 => (c"LIBUSB_SUCCESS", c"success"),
        -1 => (c"LIBUSB_ERROR_IO", c"input or output error"),
        -2 => (c"LIBUSB_ERROR_INVALID_PARAM", c"invalid parameter"),
        -3 => (c"LIBUSB_ERROR_ACCESS", c"access denied"),
        -4 => (c"LIBUSB_ERROR_NO_DEVICE", c"the dock is not attached"),
        -5 => (c"LIBUSB_ERROR_NOT_FOUND", c"not found"),
        -6 => (c"LIBUSB_ERROR_BUSY", c"busy"),
        -7 => (c"LIBUSB_ERROR_TIMEOUT", c"timed out"),
        -8 => (c"LIBUSB_ERROR_OVERFLOW", c"the dock sent too much"),
        -9 => (c"LIBUSB_ERROR_PIPE", c"the dock stalled the request"),
        -10 => (c"LIBUSB_ERROR_INTERRUPTED", c"interrupted"),
        -11 => (c"LIBUSB_ERROR_NO_MEM", c"out of memory"),
        -12 => (c"LIBUSB_ERROR_NOT_SUPPORTED", c"not supported by usbpci's libusb"),
        _ => (c"LIBUSB_ERROR_OTHER", c"other error"),
    }
}

/// `enum libusb_transfer_status`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Completed,
    Error,
    TimedOut,
    Cancelled,
    Stall,
    NoDevice,
    Overflow,
}

impl Status {
    /// A timeout cancels the transfer, so the transport reports both alike. `was_cancelled` says
    /// whether the program asked for it.
    pub fn of(status: Result<(), Fault>, was_cancelled: bool) -> Self {
        match status {
            Ok(()) => Self::Completed,
            Err(Fault::Cancelled) if was_cancelled => Self::Cancelled,
            Err(Fault::Cancelled) => Self::TimedOut,
            Err(Fault::Stall) => Self::Stall,
            Err(Fault::Disconnected) => Self::NoDevice,
            Err(Fault::Overflow) => Self::Overflow,
            Err(Fault::Io) => Self::Error,
        }
    }

    /// What a blocking call returns.
    pub fn result(self) -> Result<(), Code> {
        Err(match self {
            Self::Completed => return Ok(()),
            Self::Error => Code::Io,
            Self::TimedOut => Code::Timeout,
            Self::Cancelled => Code::Interrupted,
            Self::Stall => Code::Pipe,
            Self::NoDevice => Code::NoDevice,
            Self::Overflow => Code::Overflow,
        })
    }
}
