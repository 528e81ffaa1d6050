//! The control requests that the usbpci firmware adds.

use super::field::REQUEST_TIMEOUT;
use crate::asm24::wire::field_request::{VENDOR_IN, VENDOR_OUT};
use crate::asm24::wire::identity::Firmware;
use crate::asm24::wire::list::Report;
use crate::usb::{DeviceInfo, Port, Setup, Speed};
use crate::{Error, ErrorKind, Layer, Result};

/// The high byte of `bcdDevice`. A firmware with another is driven by the field requests.
const PROTOCOL_MAJOR: u16 = 1;

const STATUS: u8 = 0xd0;
pub(super) const OPEN: u8 = 0xd1;
const COUNTERS: u8 = 0xd2;
const RESTART: u8 = 0xd3;

const STATUS_LEN: usize = 12;
const STATUS_TRIAL: usize = 2;
const STATUS_FLAGS: usize = 3;
const SLOT_IS_STARTING: u8 = 1 << 2;
const STATUS_REPORT: usize = 4;

/// Whether the descriptors promise the requests here.
pub(crate) fn is_extended(device: &DeviceInfo) -> bool {
    Firmware::of(device) == Some(Firmware::Usbpci) && device.device_version >> 8 == PROTOCOL_MAJOR
}

/// Whether to use command lists. At USB 1.1 a packet holds too few operations to gain anything.
pub(crate) fn takes_lists(device: &DeviceInfo) -> bool {
    is_extended(device) && device.speed > Speed::Full
}

/// What the usbpci firmware has counted since it started. Each count stops at 65,535.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FirmwareCounters {
    /// Control requests that it refused. Operating systems cause a few.
    pub stalls: u16,
    /// Bulk packets that were empty, out of sequence or too long for their stream.
    pub bad_packets: u16,
    /// Command lists in which an operation failed, or a poll ran out of time.
    pub failed_lists: u16,
    /// Reads and configuration writes without a good completion. Scanning the bus causes some.
    pub failed_requests: u16,
    /// Runs of posted writes during which the TLP engine raised its error flag.
    pub flagged_writes: u16,
    /// Times that it had to reset a busy SRAM engine.
    pub engine_resets: u16,
}

/// Reads the first `N` bytes of a record, which later firmware may make longer.
fn query<const N: usize>(port: &mut Port, request: u8) -> Result<[u8; N]> {
    let setup = Setup { request_type: VENDOR_IN, request, value: 0, index: 0, length: N as u16 };
    let mut record = [0; N];
    let received = port.control_in(setup, &mut record, REQUEST_TIMEOUT)?;
    port.require_whole(received, N).map(|()| record)
}

pub(crate) fn counters(port: &mut Port) -> Result<FirmwareCounters> {
    let record: [u8; 12] = query(port, COUNTERS)?;
    let count = |index: usize| u16::from_le_bytes([record[2 * index], record[2 * index + 1]]);
    Ok(FirmwareCounters {
        stalls: count(0),
        bad_packets: count(1),
        failed_lists: count(2),
        failed_requests: count(3),
        flagged_writes: count(4),
        engine_resets: count(5),
    })
}

/// Whether an image on a trial boot has made its own copy in flash invalid, so that a power cycle
/// leads to the ROM.
pub(crate) fn has_voided_itself(port: &mut Port) -> Result<bool> {
    query::<STATUS_LEN>(port, STATUS).map(|record| record[STATUS_TRIAL] == b'V')
}

/// Whether the firmware is still switching the slot on and waiting for the link.
pub(crate) fn is_starting_slot(port: &mut Port) -> Result<bool> {
    query::<STATUS_LEN>(port, STATUS).map(|record| record[STATUS_FLAGS] & SLOT_IS_STARTING != 0)
}

/// The firmware acknowledges this, and restarts a moment later.
pub(super) fn restart(port: &mut Port) -> Result<()> {
    let setup = Setup { request_type: VENDOR_OUT, request: RESTART, value: 0, index: 0, length: 0 };
    port.control_out(setup, &[], REQUEST_TIMEOUT)
}

/// Which list the firmware expects next, and what has failed.
pub(super) fn status(port: &mut Port) -> Result<Report> {
    let record: [u8; STATUS_LEN] = query(port, STATUS)?;
    Report::decode(&record[STATUS_REPORT..]).ok_or_else(|| out_of_step("an unknown status"))
}

pub(super) fn out_of_step(what: &str) -> Error {
    Error::new(Layer::Bridge, ErrorKind::Protocol, format!("the firmware sent {what}"))
        .advise("run `usbpci reset bridge`")
}
