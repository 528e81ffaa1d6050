//! The header that each system puts before a USB packet in a pcap file.
//!
//! tcpdump.org's list of link types describes them. All numbers are little-endian.

use std::time::Duration;

use pcap_file::DataLink;

use super::record::Record;
use crate::usb::Setup;

const SETUP_SIZE: usize = 8;

pub(super) enum Packet {
    Transfer(Record),
    /// It is not USB, or neither a control nor a bulk transfer.
    Other,
    /// The capture has not kept its whole header.
    Cut,
}

/// `time` is the one that the file gives the packet.
pub(super) fn parse(link: DataLink, time: Duration, packet: &[u8]) -> Packet {
    match link {
        DataLink::USB_LINUX => linux(packet, 48),
        DataLink::USB_LINUX_MMAPPED => linux(packet, 64),
        DataLink::USBPCAP => windows(packet, time),
        DataLink::USB_DARWIN => macos(packet, time),
        _ => Some(Packet::Other),
    }
    .unwrap_or(Packet::Cut)
}

fn number(header: &[u8], at: usize, len: usize) -> Option<u64> {
    Some(header.get(at..at + len)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

fn linux(packet: &[u8], header_len: usize) -> Option<Packet> {
    const CONTROL: u8 = 2;
    const BULK: u8 = 3;
    let (header, data) = packet.split_at_checked(header_len)?;
    let (event, kind, has_setup) = (header[8], header[9], header[14] == 0);
    if !matches!(kind, CONTROL | BULK) {
        return Some(Packet::Other);
    }
    let setup = header[40..].first_chunk().filter(|_| kind == CONTROL && has_setup);
    let micros = Duration::from_micros(number(header, 24, 4)?);
    let len = number(header, 32, 4)? as usize;
    Some(Packet::Transfer(Record {
        id: number(header, 0, 8)?,
        is_submission: event == b'S',
        device: (number(header, 12, 2)? as u16, header[11]),
        endpoint: header[10],
        setup: setup.copied().map(Setup::from_bytes),
        time: Duration::from_secs(number(header, 16, 8)?).saturating_add(micros),
        has_failed: event != b'S' && number(header, 28, 4)? != 0,
        len,
        data: data[..data.len().min(len)].into(),
        data_follows: false,
    }))
}

/// USBPcap's header gives only the length of the data in this packet, so an OUT transfer's end
/// does not say how much has moved.
fn windows(packet: &[u8], time: Duration) -> Option<Packet> {
    const CONTROL: u64 = 2;
    const BULK: u64 = 3;
    const SETUP_STAGE: u64 = 0;
    let (header, rest) = packet.split_at_checked(number(packet, 0, 2)? as usize)?;
    let is_control = match number(header, 22, 1)? {
        kind @ (CONTROL | BULK) => kind == CONTROL,
        _ => return Some(Packet::Other),
    };
    let is_submission = match is_control {
        true => number(header, 27, 1)? == SETUP_STAGE,
        false => header[16] & 1 == 0,
    };
    let record = Record {
        id: number(header, 2, 8)?,
        is_submission,
        device: (number(header, 17, 2)? as u16, header[19]),
        endpoint: header[21],
        time,
        // Bit 31 of a USBD_STATUS marks an error.
        has_failed: !is_submission && number(header, 10, 4)? >> 31 != 0,
        len: number(header, 23, 4)? as usize,
        ..Record::default()
    };
    with_payload(record, is_control, rest)
}

fn macos(packet: &[u8], time: Duration) -> Option<Packet> {
    const CONTROL: u64 = 0;
    const BULK: u64 = 2;
    let (header, rest) = packet.split_at_checked(number(packet, 2, 1)? as usize)?;
    let is_control = match number(header, 31, 1)? {
        kind @ (CONTROL | BULK) => kind == CONTROL,
        _ => return Some(Packet::Other),
    };
    let is_submission = header[3] == 0;
    let record = Record {
        id: number(header, 16, 8)?,
        is_submission,
        // The top byte of the location ID numbers the controller.
        device: (header[27].into(), header[29]),
        endpoint: header[30],
        time,
        has_failed: !is_submission && number(header, 8, 4)? != 0,
        len: number(header, 4, 4)? as usize,
        ..Record::default()
    };
    with_payload(record, is_control, rest)
}

/// Adds what follows the header, where a control transfer's submission starts with its setup.
fn with_payload(mut record: Record, is_control: bool, mut payload: &[u8]) -> Option<Packet> {
    if is_control && record.is_submission {
        let setup = Setup::from_bytes(payload.split_off(..SETUP_SIZE)?.try_into().ok()?);
        (record.setup, record.len) = (Some(setup), setup.length.into());
    }
    record.data = payload[..payload.len().min(record.len)].into();
    record.data_follows =
        record.is_submission && record.is_out() && record.len > 0 && payload.is_empty();
    Some(Packet::Transfer(record))
}
