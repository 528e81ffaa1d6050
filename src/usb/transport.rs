//! The trait that every USB stack, wrapper and simulator implements.

use std::fmt;
use std::time::Duration;

use super::Buffer;
use crate::{Clock, Result};

/// The longest bulk transfer that a transport must carry: eight times the bridge's SRAM.
pub(crate) const MAX_TRANSFER: usize = 4 << 20;

/// One bridge on some USB stack.
///
/// Transfers are queued with [`submit`](Self::submit) and collected with [`reap`](Self::reap).
/// Each pipe completes in order, and several transfers may be in flight on each. No method may
/// block without a deadline, whatever the device or the host controller does, and neither may
/// `Drop`, which also releases the interface.
pub trait Transport: Send {
    /// What the OS has cached about the device. This causes no USB traffic.
    fn info(&self) -> &DeviceInfo;

    /// The clock that this transport's delays and deadlines run on.
    fn clock(&self) -> Clock {
        Clock::default()
    }

    /// Carries out a standard operation. No transfer may be in flight.
    fn perform(&mut self, operation: Operation) -> Result<()>;

    /// An empty buffer with room for `capacity` bytes, zero-copy where the OS offers that.
    fn allocate(&mut self, capacity: usize) -> Buffer {
        Buffer::with_capacity(capacity)
    }

    /// Starts a transfer. An OUT request sends all of `buffer`; an IN request replaces its
    /// contents. A failure to start is reported by the completion.
    ///
    /// Control transfers work without [`Operation::Claim`] where the OS allows; bulk needs it.
    fn submit(&mut self, request: Request, buffer: Buffer);

    /// Waits up to `timeout` for the oldest transfer on `pipe`. `None` means that it is still in
    /// flight, or that there is none. A zero `timeout` never blocks.
    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion>;

    /// Asks for every transfer on `pipe` to end. Each must still be reaped.
    fn cancel(&mut self, pipe: Pipe);

    /// Hears what the driver takes for granted about the bridge's SRAM. This causes no USB
    /// traffic: the simulator checks it, and a transport that wraps another passes it on.
    fn assume(&mut self, _assumption: Assumption<'_>) {}
}

/// Something about the bridge's SRAM that no transfer shows. Addresses are the card's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Assumption<'a> {
    /// Nobody wants what the card has written to these addresses so far.
    Unwanted(std::ops::Range<u64>),
    /// These bytes, which a program gets from the host's copy, are still at this address.
    Unchanged(u64, &'a [u8]),
    /// Until the next such call, uploads only pad themselves with these addresses' old bytes.
    Padding(&'a [std::ops::Range<u64>]),
}

/// The three endpoints that the bridge serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pipe {
    /// Endpoint 0.
    Control,
    /// Endpoint 0x02.
    BulkOut,
    /// Endpoint 0x81.
    BulkIn,
}

impl Pipe {
    /// The endpoint address, with its direction bit.
    pub fn endpoint(self) -> u8 {
        match self {
            Self::Control => 0x00,
            Self::BulkOut => 0x02,
            Self::BulkIn => 0x81,
        }
    }
}

/// The setup packet of a control transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    /// `bmRequestType`. Bit 7 set means device to host.
    pub request_type: u8,
    /// `bRequest`.
    pub request: u8,
    /// `wValue`.
    pub value: u16,
    /// `wIndex`.
    pub index: u16,
    /// `wLength`. For an OUT request it equals the buffer's length.
    pub length: u16,
}

impl Setup {
    /// Whether the data stage runs from the device to the host.
    pub fn is_in(&self) -> bool {
        self.request_type & 0x80 != 0
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        let word = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let [request_type, request, ..] = bytes;
        Self { request_type, request, value: word(2), index: word(4), length: word(6) }
    }

    /// The eight bytes on the wire.
    pub fn to_bytes(self) -> [u8; 8] {
        let ([v0, v1], [i0, i1]) = (self.value.to_le_bytes(), self.index.to_le_bytes());
        let [l0, l1] = self.length.to_le_bytes();
        [self.request_type, self.request, v0, v1, i0, i1, l0, l1]
    }
}

/// A transfer to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// A control transfer. Some stacks cannot cancel these, so it ends by itself as
    /// [`Fault::Cancelled`] after `timeout`.
    Control {
        /// The setup packet.
        setup: Setup,
        /// How long the device has to finish it.
        timeout: Duration,
    },
    /// Data to endpoint 0x02, with no zero-length packet added.
    BulkOut,
    /// Data from endpoint 0x81. A short packet ends it early.
    BulkIn {
        /// The most bytes to accept, not zero. It need not be a multiple of the packet size.
        length: usize,
    },
}

impl Request {
    /// The pipe on which this transfer completes.
    pub fn pipe(&self) -> Pipe {
        match self {
            Self::Control { .. } => Pipe::Control,
            Self::BulkOut => Pipe::BulkOut,
            Self::BulkIn { .. } => Pipe::BulkIn,
        }
    }

    /// Whether the data runs from the device to the host.
    pub(crate) fn is_in(&self) -> bool {
        match self {
            Self::Control { setup, .. } => setup.is_in(),
            other => *other != Self::BulkOut,
        }
    }

    /// The most bytes that this transfer moves when it is submitted with `buffer`.
    pub(crate) fn length(&self, buffer: &[u8]) -> usize {
        match *self {
            Self::Control { setup, .. } => setup.length.into(),
            Self::BulkOut => buffer.len(),
            Self::BulkIn { length } => length,
        }
    }
}

/// A finished transfer.
#[derive(Debug)]
pub struct Completion {
    /// The submitted buffer. After an IN transfer it holds exactly the bytes received.
    pub buffer: Buffer,
    /// The bytes that moved, which may be some even after a fault.
    pub transferred: usize,
    /// How it ended.
    pub status: Result<(), Fault>,
}

impl Completion {
    /// A transfer that moved nothing.
    pub(crate) fn failed(buffer: Buffer, fault: Fault) -> Self {
        Self { buffer, transferred: 0, status: Err(fault) }
    }
}

/// Why a transfer failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It was cancelled, or a control transfer's timeout passed.
    Cancelled,
    /// The device stalled the endpoint.
    Stall,
    /// The device has left the bus.
    Disconnected,
    /// The device sent more than was asked for.
    Overflow,
    /// A link error, or anything else that the OS reports.
    Io,
}

/// A standard operation on the device or on its interface 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Becomes the only owner of interface 0, configuring the device first if the OS has not.
    /// Fails as busy if a kernel driver or another process holds it.
    Claim,
    /// As `Claim`, but first takes the interface from a kernel driver.
    DetachAndClaim,
    /// SET_CONFIGURATION 1, keeping the claim. Unsupported on Windows.
    Configure,
    /// SET_INTERFACE with setting 0.
    SelectSetting,
    /// CLEAR_FEATURE(halt) on a bulk pipe.
    ClearHalt(Pipe),
    /// Resets the port and finds the device again, keeping the claim. Unsupported on Windows.
    Reset,
}

impl Operation {
    /// Names this operation on the device at `location`, for an error message.
    pub(crate) fn describe(self, location: &str) -> String {
        match self {
            Self::Claim | Self::DetachAndClaim => format!("claiming {location}"),
            Self::Configure => format!("configuring {location}"),
            Self::SelectSetting => format!("selecting setting 0 of {location}"),
            Self::ClearHalt(pipe) => {
                format!("clearing endpoint {:02x} of {location}", pipe.endpoint())
            }
            Self::Reset => format!("resetting {location}"),
        }
    }
}

/// The signalling rate of the USB link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Speed {
    /// USB 1.1, 12 Mbit/s.
    Full,
    /// USB 2, 480 Mbit/s.
    #[default]
    High,
    /// USB 3, 5 Gbit/s.
    Super,
    /// USB 3, 10 Gbit/s or more.
    SuperPlus,
}

impl Speed {
    /// Whether this is a USB 3 link.
    pub fn is_super(self) -> bool {
        self >= Self::Super
    }

    /// The size of a full bulk packet.
    pub fn bulk_packet(self) -> usize {
        match self {
            Self::Full => 64,
            Self::High => 512,
            Self::Super | Self::SuperPlus => 1024,
        }
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Full => "USB 1.1, 12 Mbit/s",
            Self::High => "USB 2, 480 Mbit/s",
            Self::Super => "USB 3, 5 Gbit/s",
            Self::SuperPlus => "USB 3, 10 Gbit/s",
        })
    }
}

/// What is known about a USB device without talking to it. The strings are the device's own:
/// they may hold control characters, so escape them before showing them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The selector that names this device, such as `usb:2-1.3`.
    pub location: String,
    /// `idVendor`.
    pub vendor_id: u16,
    /// `idProduct`.
    pub product_id: u16,
    /// `bcdDevice`.
    pub device_version: u16,
    /// The manufacturer string, or empty, as it always is on Windows.
    pub manufacturer: String,
    /// The product string, or empty.
    pub product: String,
    /// The serial number string, or empty.
    pub serial: String,
    /// The speed of the link.
    pub speed: Speed,
    /// The class of interface 0.
    pub interface_class: u8,
    /// Whether interface 0 has a UAS setting. `None` where the OS does not say before opening.
    pub has_uas: Option<bool>,
}
