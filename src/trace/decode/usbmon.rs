//! The records of Linux's usbmon, in a pcap or pcapng file.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

use crate::usb::Setup;
use crate::{Error, Layer, Result};

/// Twice the longest transfer that our libusb-compatible library takes.
const LONGEST_RECORD: usize = 32 << 20;
const PCAPNG_START: u8 = 0x0a;
const CONTROL: u8 = 2;
const BULK: u8 = 3;

/// The submission or the end of a control or bulk transfer.
pub(super) struct Record {
    pub id: u64,
    pub is_submission: bool,
    /// The bus and the address on it.
    pub device: (u16, u8),
    pub endpoint: u8,
    pub setup: Option<Setup>,
    pub time: Duration,
    pub has_failed: bool,
    /// What was asked for, or what has moved.
    pub len: usize,
    /// usbmon cuts long data short.
    pub data: Vec<u8>,
}

pub(super) enum Records<R: Read> {
    Pcap(PcapReader<BufReader<R>>),
    PcapNg(PcapNgReader<BufReader<R>>),
}

impl<R: Read> Records<R> {
    pub fn new(file: R) -> Result<Self> {
        let mut file = BufReader::new(file);
        let start = file.fill_buf().map_err(|cause| Error::io(Layer::Input, "reading", cause))?;
        let records = match start.first() {
            Some(&PCAPNG_START) => {
                PcapNgReader::with_capacity(file, LONGEST_RECORD).ok().map(Self::PcapNg)
            }
            _ => PcapReader::with_capacity(file, LONGEST_RECORD).ok().map(Self::Pcap),
        };
        records.ok_or_else(|| {
            Error::invalid(Layer::Input, "this is not a pcap or pcapng file")
                .advise("record one with Wireshark on a usbmon interface, and unpack it if need be")
        })
    }

    /// `None` at the end of the file.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            let (link, packet) = match self {
                Self::Pcap(reader) => {
                    let link = reader.header().datalink;
                    let Some(packet) = reader.next_raw_packet() else { return Ok(None) };
                    (Some(link), packet.map_err(damaged)?.data.into_owned())
                }
                Self::PcapNg(reader) => {
                    let Some(block) = reader.next_block() else { return Ok(None) };
                    let Block::EnhancedPacket(packet) = block.map_err(damaged)?.0 else { continue };
                    let (interface, data) =
                        (packet.interface_id as usize, packet.data.into_owned());
                    (reader.interfaces().get(interface).map(|it| it.linktype), data)
                }
            };
            let header_len = match link {
                Some(DataLink::USB_LINUX) => 48,
                Some(DataLink::USB_LINUX_MMAPPED) => 64,
                _ => continue,
            };
            if let Some(record) = parse(packet, header_len) {
                return Ok(Some(record));
            }
        }
    }
}

fn damaged(_: impl std::error::Error) -> Error {
    Error::invalid(Layer::Input, "the capture is cut short or damaged, or has a record over 32 MiB")
        .advise("what comes before that has been decoded")
}

fn parse(mut packet: Vec<u8>, header_len: usize) -> Option<Record> {
    let header = packet.get(..header_len)?;
    let number = |at: usize, len: usize| {
        header[at..at + len].iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    };
    let (event, kind, has_setup) = (header[8], header[9], header[14] == 0);
    let setup = header[40..].first_chunk().filter(|_| kind == CONTROL && has_setup);
    let time =
        Duration::from_secs(number(16, 8)).saturating_add(Duration::from_micros(number(24, 4)));
    let mut record = Record {
        id: number(0, 8),
        is_submission: event == b'S',
        device: (number(12, 2) as u16, header[11]),
        endpoint: header[10],
        setup: setup.copied().map(Setup::from_bytes),
        time,
        has_failed: event != b'S' && number(28, 4) != 0,
        len: number(32, 4) as usize,
        data: Vec::new(),
    };
    packet.drain(..header_len);
    packet.truncate(record.len);
    record.data = packet;
    matches!(kind, CONTROL | BULK).then_some(record)
}
