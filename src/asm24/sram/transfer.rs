//! Moving the bytes of DMA buffers between the host and the bridge's memory.
//!
//! A driver may write any bytes of a buffer, but an upload must start on a 16 KiB *slot* and end on
//! a 512-byte *sector*. The host cannot read the bytes in between at will. So it keeps its own copy
//! of the SRAM, the *shadow*, and pads each upload from that:
//!
//! ```text
//!  slot boundary                                       sector boundary
//!  | from the shadow | write 1 | from the shadow | write 2 | shadow |
//! ```
//!
//! The padding overwrites whatever the card has stored there since the shadow was last brought up
//! to date. A download is armed first, and lands in the shadow: see `readback.rs`.
//!
//! Three small *windows* of the memory also appear in XDATA, and need no upload or download. Polled
//! and completion buffers lie there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::placement::Pools;
use crate::asm24::access::Traffic;
use crate::asm24::protocol::{Protocol, SramEngine, repeat};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::{
    COMPLETION_PAGE, SECTOR, SLOT, SRAM_BUS, SRAM_SIZE, xdata_address,
};
use crate::usb::Assumption;
use crate::{Error, ErrorKind, Layer, Result};

/// Two writes share an upload if that sends at most this much more padding. At USB 3, it takes
/// about as long as starting another upload.
const LONGEST_GAP: usize = 128 << 10;
const LONGEST_GAP_AT_USB_2: usize = 8 << 10;

/// How far a buffer's last `prepare_read` has come. Ranges are offsets in the SRAM.
#[derive(Clone)]
pub(super) enum Readback {
    Armed {
        range: Range<usize>,
        /// Whether it has been given up for an upload, and armed again.
        has_yielded: bool,
    },
    /// The range is in the shadow.
    Fetched(Range<usize>),
    /// A USB error struck while the read was making way for an upload.
    Lost,
}

/// What else writes to a buffer. Its shadow may then be out of date, so uploads pad no more than
/// they must.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OtherWriter {
    None,
    Card,
    /// A DMA stream, which leaves the buffer's contents unspecified.
    Stream,
}

/// The allocations and the host's copy of the SRAM.
#[derive(Default)]
pub(crate) struct Sram {
    pub pools: Pools,
    /// What the host last wrote or fetched. Empty until it is first needed.
    shadow: Vec<u8>,
    /// The part of the SRAM for which a download is armed.
    pub armed: Option<Range<usize>>,
    /// The prepared reads, by the bus address of their buffer. At most one is armed.
    pub(super) readbacks: BTreeMap<u64, Readback>,
}

impl Sram {
    pub fn shadow(&mut self) -> &mut [u8] {
        self.shadow.resize(SRAM_SIZE, 0);
        &mut self.shadow
    }

    /// Fails if a download is armed, since the SRAM engine does one thing at a time.
    pub fn require_unarmed(&self) -> Result<()> {
        let Some(armed) = &self.armed else { return Ok(()) };
        let message = format!(
            "the read prepared at {:#x} holds the SRAM engine",
            SRAM_BUS + armed.start as u64
        );
        Err(Error::new(Layer::Dma, ErrorKind::Busy, message)
            .advise("finish that read first, or give it up with `cancel_read`"))
    }
}

/// The firmware's SRAM engine, or the error for a firmware that has none.
pub(crate) fn engine(protocol: &mut dyn Protocol) -> Result<&mut dyn SramEngine> {
    protocol.sram().ok_or_else(|| {
        Error::unsupported(Layer::Dma, "this firmware has no DMA path to the SRAM")
            .advise("DMA needs the field firmware, which `usbpci firmware flash` writes")
    })
}

impl Sram {
    /// Stores each of `writes` at its SRAM offset, and returns once the card can see them. They are
    /// all in one buffer, and arrive in order.
    pub fn upload(
        &mut self,
        traffic: &mut Traffic,
        writes: &[(usize, &[u8])],
        other_writer: OtherWriter,
    ) -> Result<()> {
        let longest_gap = match other_writer {
            OtherWriter::None if traffic.slot.protocol.port().speed().is_super() => LONGEST_GAP,
            OtherWriter::None => LONGEST_GAP_AT_USB_2,
            _ => 0,
        };
        // An upload arrives from its start to its end, so it can carry writes whose offsets rise.
        let follows = |(offset, data): &(usize, &[u8]), (next, _): &(usize, &[u8])| {
            let end = offset + data.len();
            end <= *next && next / SLOT * SLOT <= end + longest_gap
        };
        writes.chunk_by(follows).try_for_each(|run| {
            engine(&mut *traffic.slot.protocol)?.expect_buffer_traffic();
            // This lets a simulator report padding that wipes out what the card has written.
            if other_writer != OtherWriter::Stream {
                traffic.slot.protocol.port().assume(Assumption::Padding(&padding(run)));
            }
            let outcome = self
                .post_upload(traffic, run)
                .and_then(|()| engine(&mut *traffic.slot.protocol)?.await_arrival());
            traffic.slot.protocol.port().assume(Assumption::Padding(&[]));
            outcome
        })
    }

    /// Sends `writes`, whose offsets rise, as one padded upload. It may not have arrived on return.
    pub(super) fn post_upload(
        &mut self,
        traffic: &mut Traffic,
        writes: &[(usize, &[u8])],
    ) -> Result<()> {
        traffic.drain()?;
        self.require_unarmed()?;
        let shadow = self.shadow();
        for &(offset, data) in writes {
            shadow[offset..][..data.len()].copy_from_slice(data);
        }
        let span = upload_span(writes);
        let (start, sectors) = (span.start, &shadow[span]);
        // A second attempt only stores the same bytes again.
        repeat(&mut *traffic.slot.protocol, |protocol| {
            engine(protocol)?.upload((start / SLOT) as u8, sectors)
        })
        .map_err(|error| error.context(format_args!("uploading to SRAM offset {start:#x}")))
    }

    /// Arms a download from the start of the SRAM to the end of `range`.
    pub fn arm_download(&mut self, traffic: &mut Traffic, range: Range<usize>) -> Result<()> {
        traffic.drain()?;
        self.require_unarmed()?;
        let len = range.end.next_multiple_of(SECTOR);
        repeat(&mut *traffic.slot.protocol, |protocol| engine(protocol)?.arm_download(len))?;
        self.armed = Some(range);
        Ok(())
    }

    /// Waits for the armed download, and brings it into the shadow.
    pub fn download(&mut self, traffic: &mut Traffic) -> Result<()> {
        traffic.drain()?;
        let Some(Range { start, end }) = self.armed.take() else { return Ok(()) };
        engine(&mut *traffic.slot.protocol)?
            .download(&mut self.shadow()[..end.next_multiple_of(SECTOR)])
            .map_err(|error| error.context(format_args!("downloading SRAM offset {start:#x}")))
    }

    pub fn disarm(&mut self, traffic: &mut Traffic) {
        if let Some((_, engine)) = self.armed.take().zip(traffic.slot.protocol.sram()) {
            engine.disarm();
        }
    }

    /// Reads memory that a window shows, through XDATA.
    pub fn read_window(&mut self, traffic: &mut Traffic, bus: u64, data: &mut [u8]) -> Result<()> {
        let address = window_address(bus, data.len())?;
        traffic.read_xdata(Bank::Main, address, data)
    }

    /// Reads the count in the byte at `bus`. Firmware that can wait first gives it up to `patience`
    /// to reach `wanted`.
    pub fn read_count(
        &mut self,
        traffic: &mut Traffic,
        bus: u64,
        wanted: u8,
        patience: Duration,
    ) -> Result<u8> {
        let address = window_address(bus, 1)?;
        traffic.drain()?;
        let awaited =
            engine(&mut *traffic.slot.protocol)?.await_count(address, wanted, patience)?;
        if let Some(count) = awaited {
            return Ok(count);
        }
        let mut count = [0];
        traffic.read_xdata(Bank::Main, address, &mut count).map(|()| count[0])
    }

    pub fn write_window(&mut self, traffic: &mut Traffic, bus: u64, data: &[u8]) -> Result<()> {
        let address = window_address(bus, data.len())?;
        if COMPLETION_PAGE.span().contains(&bus) {
            // A write to the completion page releases an armed download if the card makes it.
            // Whether the host's would too is unknown.
            self.require_unarmed()?;
        }
        traffic.write_xdata(Bank::Main, address, data)
    }
}

/// The offsets that one upload of `writes` covers.
fn upload_span(writes: &[(usize, &[u8])]) -> Range<usize> {
    let start = writes.first().map_or(0, |(offset, _)| *offset);
    let end = writes.last().map_or(0, |(offset, data)| offset + data.len());
    start / SLOT * SLOT..end.next_multiple_of(SECTOR)
}

/// The bus addresses that one upload of `writes` fills from the shadow.
fn padding(writes: &[(usize, &[u8])]) -> Vec<Range<u64>> {
    let span = upload_span(writes);
    let starts = [span.start].into_iter().chain(writes.iter().map(|(at, data)| at + data.len()));
    let ends = writes.iter().map(|(at, _)| *at).chain([span.end]);
    starts.zip(ends).map(|(start, end)| SRAM_BUS + start as u64..SRAM_BUS + end as u64).collect()
}

/// The XDATA address of the `len` bytes at `bus`, which one window must show.
pub(crate) fn window_address(bus: u64, len: usize) -> Result<u16> {
    xdata_address(bus, len).ok_or_else(|| {
        let message = format!(
            "the host cannot read {len} bytes at {bus:#x} alone: past its first 4 KiB, the SRAM \
             comes back only after the card writes to the completion page"
        );
        Error::unsupported(Layer::Dma, message).advise("stay within the first 4 KiB of the SRAM")
    })
}
