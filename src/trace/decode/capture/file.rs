//! The files that hold captures: pcap, pcapng and usbmon's text, each also gzipped.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use flate2::read::MultiGzDecoder;

use pcap_file::pcap::{PcapReader, PcapTsResolution};
use pcap_file::pcapng::{Block, PcapNgReader};

use super::headers::{self, Packet};
use super::record::Record;
use super::text;
use crate::{Error, Layer, Result};

/// Twice the longest transfer that our libusb-compatible library takes.
const LONGEST_RECORD: usize = 32 << 20;
/// usbmon's own lines have up to about 200 bytes.
const LONGEST_LINE: u64 = 64 << 10;
/// How many lines, such as a shell's prompt, may come before the first of usbmon's.
const LONGEST_PREAMBLE: usize = 20;

const GZIP_START: &[u8] = b"\x1f\x8b";
const PCAPNG_START: &[u8] = b"\n\r\r\n";
/// The magic number in either byte order, for microseconds and for nanoseconds.
const PCAP_STARTS: [&[u8]; 4] =
    [b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4", b"\x4d\x3c\xb2\xa1", b"\xa1\xb2\x3c\x4d"];

/// A stream whose first bytes have been looked at. It may be a pipe, so they are put back in front.
type Peeked<R> = Chain<Cursor<Vec<u8>>, R>;

fn peek<R: Read>(mut file: R) -> Result<(Vec<u8>, Peeked<R>)> {
    let mut start = Vec::new();
    let outcome = file.by_ref().take(4).read_to_end(&mut start);
    outcome.map_err(|cause| Error::io(Layer::Input, "reading", cause))?;
    Ok((start.clone(), Cursor::new(start).chain(file)))
}

enum Unpacked<R> {
    Plain(R),
    /// Only an error that it may hold keeps it from being unwind-safe.
    Gzip(AssertUnwindSafe<MultiGzDecoder<R>>),
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.read(buffer),
            Self::Gzip(file) => file.read(buffer),
        }
    }
}

enum Format<R: Read> {
    Pcap(PcapReader<R>),
    PcapNg(PcapNgReader<R>),
    Text(Lines<R>),
}

pub(super) struct CaptureFile<R: Read> {
    format: Format<Peeked<Unpacked<Peeked<R>>>>,
    pub has_cut_headers: bool,
}

impl<R: Read> CaptureFile<R> {
    pub fn new(file: R) -> Result<Self> {
        let (start, file) = peek(file)?;
        let (start, file) = peek(match start.starts_with(GZIP_START) {
            true => Unpacked::Gzip(AssertUnwindSafe(MultiGzDecoder::new(file))),
            false => Unpacked::Plain(file),
        })?;
        let format = if start == PCAPNG_START {
            PcapNgReader::with_capacity(file, LONGEST_RECORD).ok().map(Format::PcapNg)
        } else if PCAP_STARTS.contains(&&start[..]) {
            PcapReader::with_capacity(file, LONGEST_RECORD).ok().map(Format::Pcap)
        } else {
            Lines::new(file).map(Format::Text)
        };
        let problem = match start.is_empty() {
            true => "it is empty",
            false => "this is not a pcap or pcapng file, nor usbmon's text",
        };
        let format = format.ok_or_else(|| {
            Error::invalid(Layer::Input, problem).advise("record the dock's bus with Wireshark")
        })?;
        Ok(Self { format, has_cut_headers: false })
    }

    /// `None` at the end of the file.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        while let Some(packet) = self.next_packet()? {
            match packet {
                Packet::Transfer(record) => return Ok(Some(record)),
                Packet::Cut => self.has_cut_headers = true,
                Packet::Other => {}
            }
        }
        Ok(None)
    }

    fn next_packet(&mut self) -> Result<Option<Packet>> {
        Ok(Some(match &mut self.format {
            Format::Pcap(reader) => {
                let header = reader.header();
                let Some(packet) = reader.next_raw_packet() else { return Ok(None) };
                let packet = packet.map_err(damaged)?;
                let fraction = match header.ts_resolution {
                    PcapTsResolution::MicroSecond => Duration::from_micros,
                    PcapTsResolution::NanoSecond => Duration::from_nanos,
                };
                let time =
                    Duration::from_secs(packet.ts_sec.into()) + fraction(packet.ts_frac.into());
                headers::parse(header.datalink, time, &packet.data)
            }
            Format::PcapNg(reader) => {
                let Some(block) = reader.next_block() else { return Ok(None) };
                let (Block::EnhancedPacket(packet), state) = block.map_err(damaged)? else {
                    return Ok(Some(Packet::Other));
                };
                let interface = state.interfaces().get(packet.interface_id as usize);
                interface.map_or(Packet::Other, |it| {
                    headers::parse(it.linktype, packet.timestamp, &packet.data)
                })
            }
            Format::Text(lines) => return lines.next_packet(),
        }))
    }
}

fn damaged(_: impl std::error::Error) -> Error {
    Error::invalid(Layer::Input, "the capture is cut short or damaged, or has a record over 32 MiB")
        .advise(DECODED_SO_FAR)
}

const DECODED_SO_FAR: &str = "what comes before that has been decoded";

struct Lines<R> {
    file: BufReader<R>,
    count: usize,
    /// Read to see whether this is usbmon's text at all.
    first: Option<Packet>,
    /// The last time, and what is added to the kernel's since its clock has wrapped.
    time: Duration,
    wraps: Duration,
}

impl<R: Read> Lines<R> {
    fn new(file: R) -> Option<Self> {
        let (first, time, wraps) = Default::default();
        let mut lines = Self { file: BufReader::new(file), count: 0, first, time, wraps };
        lines.first = (0..=LONGEST_PREAMBLE).find_map(|_| text::parse(&lines.next_line().ok()??));
        lines.first.is_some().then_some(lines)
    }

    fn next_line(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        self.file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).map_err(damaged)?;
        self.count += 1;
        Ok((!line.is_empty()).then(|| String::from_utf8_lossy(&line).into()))
    }

    fn next_packet(&mut self) -> Result<Option<Packet>> {
        let mut packet = match self.first.take() {
            Some(packet) => packet,
            None => match self.next_line()? {
                None => return Ok(None),
                // A terminal shows the Ctrl-C that ends the recording.
                Some(line) if matches!(line.trim(), "" | "^C") => Packet::Other,
                Some(line) => text::parse(&line).ok_or_else(|| {
                    let message = format!("line {} is cut short, or not usbmon's", self.count);
                    Error::invalid(Layer::Input, message).advise(DECODED_SO_FAR)
                })?,
            },
        };
        if let Packet::Transfer(Record { time, .. }) = &mut packet {
            if *time + self.wraps + text::CLOCK_PERIOD / 2 < self.time {
                self.wraps += text::CLOCK_PERIOD;
            }
            *time += self.wraps;
            self.time = *time;
        }
        Ok(Some(packet))
    }
}
