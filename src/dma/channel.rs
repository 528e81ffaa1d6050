//! Sending messages to a FIFO in a card's BAR, without ever reading that BAR.
//!
//! A read over USB costs a round trip, and writes need none. So the host keeps its own account of
//! what is in the FIFO. Only when that looks full does it read the card's count of the messages
//! that it has taken, the *credits*, which the card keeps in polled DMA memory. A large message is
//! quicker by DMA, so it goes to the *spill* buffer, and the FIFO gets its address.

use std::collections::VecDeque;
use std::time::Duration;

use super::blocking_queue::open_queue;
use super::{Grant, Ring};
use crate::{
    Clock, DmaBuffer, DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, Region, Result,
};

/// Set in the length of a message that lies in the spill buffer.
const BY_REFERENCE: u32 = 1 << 31;
const HEADER: usize = 4;
const REFERENCE: usize = HEADER + 8;
/// The host reads only one byte of the card's count of messages, so no more may be outstanding.
const MOST_UNANSWERED: usize = 255;
const TIMEOUT: Duration = Duration::from_secs(10);

/// The sending end of a FIFO in a card's memory. The host only writes there, since reads are slow.
///
/// A message is a little-endian dword with its length in bytes, followed by those bytes, padded
/// to a dword. For a large one, bit 31 of the length is set and a 64-bit bus address follows
/// instead. Messages wrap round the FIFO's end. The doorbell is given the count of bytes written
/// so far, and the card returns credits by storing the count of messages that it has taken at
/// [`credit_address`](Self::credit_address).
pub struct Channel {
    fifo: Region,
    doorbell: Region,
    credits: DmaBuffer,
    /// Where large messages wait, if there is such a place.
    spill: Option<DmaBuffer>,
    spill_ring: Ring,
    longest_inline: usize,
    /// Bytes written to the FIFO, and how many of them the doorbell has announced.
    written: u64,
    announced: u64,
    /// For each message that the card may not have taken yet: its start in the FIFO, and its place
    /// in `spill`.
    unanswered: VecDeque<(u64, Option<Grant>)>,
    /// The credits as they were last read.
    answered: u8,
    /// Scratch space for what goes into the FIFO.
    entry: Vec<u8>,
    clock: Clock,
}

impl Channel {
    /// A channel into `fifo`, whose size is a power of two, with the dword at `doorbell`.
    /// Large messages go by reference through `spill`, a contiguous [`DmaUse::ToCard`] buffer.
    pub fn new(
        device: &dyn PciDevice,
        fifo: Region,
        doorbell: Region,
        spill: Option<DmaBuffer>,
    ) -> Result<Self> {
        let is_scattered = spill.as_ref().is_some_and(|spill| spill.segments().len() > 1);
        if !fifo.len().is_power_of_two() || !(16..=1 << 30).contains(&fifo.len()) || is_scattered {
            return Err(Error::invalid(Layer::Dma, format!("{fifo} cannot hold a channel"))
                .advise(
                    "give a power of two from 16 bytes to 1 GiB, and a contiguous spill buffer",
                ));
        }
        let clock = device.clock();
        let longest_inline = match &spill {
            Some(spill) => open_queue(spill, None, clock.clone())?.crossover().write,
            None => usize::MAX,
        };
        Ok(Self {
            longest_inline: longest_inline.min(fifo.len() as usize - HEADER),
            fifo,
            doorbell,
            credits: device.alloc_dma(DmaRequest::new(4, DmaUse::Polled).aligned(4))?,
            spill_ring: Ring::new(spill.as_ref().map_or(0, DmaBuffer::len), 4),
            spill,
            written: 0,
            announced: 0,
            unanswered: VecDeque::new(),
            answered: 0,
            entry: Vec::new(),
            clock,
        })
    }

    /// The bus address of the dword in which the card counts the messages that it has taken.
    pub fn credit_address(&self) -> u64 {
        self.credits.bus_address()
    }

    /// Writes `message`, first waiting for credits if the channel is full. The card hears of it
    /// at the next [`ring`](Self::ring).
    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        let len = message.len();
        let spill_size = self.spill_ring.capacity().min(BY_REFERENCE as usize - 1);
        let by_reference = len > self.longest_inline && len <= spill_size;
        let entry_len = if by_reference { REFERENCE } else { HEADER + len.next_multiple_of(4) };
        if entry_len as u64 > self.fifo.len() {
            let most = spill_size.max(self.fifo.len() as usize - HEADER);
            return Err(Error::invalid(
                Layer::Dma,
                format!("a message of {len} bytes is too long"),
            )
            .advise(format!("this channel takes up to {most}")));
        }
        let grant = self.wait_for_room(entry_len as u64, by_reference.then_some(len))?;
        let outcome = self.write_entry(message, grant.as_ref().map(Grant::offset), entry_len);
        if outcome.is_ok() {
            self.unanswered.push_back((self.written, grant));
            self.written += entry_len as u64;
        } else if let Some(grant) = grant {
            self.spill_ring.release(grant);
        }
        outcome
    }

    /// Tells the card of the messages sent since the last call.
    pub fn ring(&mut self) -> Result<()> {
        if self.announced != self.written {
            self.doorbell.write_u32(0, self.written as u32)?;
            self.announced = self.written;
        }
        Ok(())
    }

    /// Starts again from an empty FIFO and no credits, once the card's end has been reset.
    pub fn reset(&mut self) -> Result<()> {
        (self.written, self.announced, self.answered) = (0, 0, 0);
        self.unanswered.clear();
        self.spill_ring.clear();
        self.credits.zero_byte(0)
    }

    fn write_entry(&mut self, message: &[u8], spilled: Option<usize>, len: usize) -> Result<()> {
        self.entry.clear();
        if let Some((spill, offset)) = self.spill.as_ref().zip(spilled) {
            spill.write(offset, message)?;
            self.entry.extend((BY_REFERENCE | message.len() as u32).to_le_bytes());
            self.entry.extend(spill.bus_address_at(offset)?.to_le_bytes());
        } else {
            self.entry.extend((message.len() as u32).to_le_bytes());
            self.entry.extend_from_slice(message);
            self.entry.resize(len, 0);
        }
        let at = self.written % self.fifo.len();
        let (before_end, wrapped) = self.entry.split_at(len.min((self.fifo.len() - at) as usize));
        self.fifo.write(at, before_end)?;
        self.fifo.write(0, wrapped)
    }

    /// Waits until the FIFO has room for `entry_len` bytes, and the spill buffer for `spilled`.
    /// Gives the place in the spill buffer.
    fn wait_for_room(&mut self, entry_len: u64, spilled: Option<usize>) -> Result<Option<Grant>> {
        if let Some(room) = self.try_for_room(entry_len, spilled) {
            return Ok(room);
        }
        self.ring()?;
        let room = self.clock.clone().poll(TIMEOUT, || {
            self.take_credits()?;
            Ok(self.try_for_room(entry_len, spilled))
        })?;
        room.ok_or_else(|| {
            let message = format!("the card takes no message from {} for {TIMEOUT:?}", self.fifo);
            Error::new(Layer::Dma, ErrorKind::Timeout, message)
                .advise("check that its end of the channel runs and that bus mastering is on")
        })
    }

    /// As `wait_for_room`, but gives `None` at once if there is no room.
    fn try_for_room(&mut self, entry_len: u64, spilled: Option<usize>) -> Option<Option<Grant>> {
        let used = self.unanswered.front().map_or(0, |(start, _)| self.written - start);
        if used + entry_len > self.fifo.len() || self.unanswered.len() == MOST_UNANSWERED {
            return None;
        }
        spilled.map_or(Some(None), |len| self.spill_ring.take(len).map(Some))
    }

    /// Frees the room of the messages that the card has taken. It reads one byte of the card's
    /// count, since a longer value could change in the middle of the read.
    fn take_credits(&mut self) -> Result<()> {
        // The firmware's wait compares modulo 256, and would take a count that is 128 or more ahead
        // for one that is behind. So with that many outstanding, the count is only read.
        let patience = if self.unanswered.len() < 128 { TIMEOUT } else { Duration::ZERO };
        let count = self.credits.read_count(self.answered.wrapping_add(1), patience)?;
        let taken = usize::from(count.wrapping_sub(self.answered));
        if taken > self.unanswered.len() {
            let message = format!("the card took more messages from {} than were sent", self.fifo);
            return Err(Error::new(Layer::Dma, ErrorKind::Protocol, message).advise("reset it"));
        }
        let grants = self.unanswered.drain(..taken).filter_map(|(_, grant)| grant);
        grants.for_each(|grant| self.spill_ring.release(grant));
        self.answered = count;
        Ok(())
    }
}
