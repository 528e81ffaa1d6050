//! A driver for a virtio network card, written against the trait alone.
//!
//! The card writes whenever a frame comes, so no memory has two writers. The host's descriptors,
//! indexes and frames are in an [`Outbox`]. The card's are in the *inbox*, a buffer that is fetched
//! with each interrupt.

use std::collections::VecDeque;
use std::time::Duration;

use usbpci::device::{InterruptKind, Interrupts};
use usbpci::dma::{Grant, Outbox};
use usbpci::{DmaBuffer, DmaRequest, DmaUse, ErrorKind, PciDevice, PciDeviceExt, Result};

use super::virtio::{Virtio, descriptor, fault};

pub const LONGEST_FRAME: usize = 1514;
/// Virtio's header comes before each frame.
const HEADER: usize = 12;
const BUFFER_SIZE: usize = 1536;

const RECEIVE: usize = 0;
const SEND: usize = 1;
const CONTROL: usize = 2;
const ENTRIES: [u16; 3] = [128, 128, 64];
const HAS_CONTROL_QUEUE: u64 = 1 << 17;
const HAS_RECEIVE_MODES: u64 = 1 << 18;
const RECEIVE_EVERYTHING: [u8; 3] = [0, 0, 1];

const HAS_NEXT: u16 = 1;
const CARD_WRITES: u16 = 2;
/// Both kinds of ring have their flags, then their index, and then their entries.
const INDEX: usize = 2;
const FIRST_ENTRY: usize = 4;

/// Offsets in the outbox's tables, by queue. The rings come last, for the sake of their indexes.
const COMMAND: usize = 0x1400;
const DESCRIPTORS: [usize; 3] = [0, 0x800, 0x1000];
const AVAILABLE: [usize; 3] = [0x1600, 0x1800, 0x1a00];
const TABLES_SIZE: usize = 0x1c00;
const OUTGOING_SIZE: usize = 128 << 10;

/// Offsets in the inbox. The rings come first, so that no index is ahead of its frames.
const USED: [usize; 3] = [0, 0x500, 0xa00];
const COMMAND_STATUS: usize = 0xf00;
const BUFFERS: usize = 0x1000;
const INBOX_SIZE: usize = BUFFERS + ENTRIES[RECEIVE] as usize * BUFFER_SIZE;

/// How many buffers have passed each stage of a queue.
#[derive(Clone, Copy, Default)]
struct Counts {
    offered: u16,
    announced: u16,
    returned: u16,
}

pub struct Net {
    /// First, so that the card stops before its memory is freed.
    virtio: Virtio,
    interrupts: Box<dyn Interrupts>,
    outbox: Outbox,
    inbox: DmaBuffer,
    counts: [Counts; 3],
    /// The descriptors for sending that are free, and the frame that each of the others holds.
    free: VecDeque<u16>,
    sending: Vec<Option<Grant>>,
}

impl Net {
    pub fn open(card: &dyn PciDevice) -> Result<Self> {
        let virtio = Virtio::open(card, HAS_CONTROL_QUEUE | HAS_RECEIVE_MODES)?;
        card.set_bus_master(true)?;
        let mut net = Self {
            virtio,
            interrupts: card.interrupts(InterruptKind::MsiX, 1)?,
            outbox: Outbox::new(card, OUTGOING_SIZE, TABLES_SIZE)?,
            inbox: card.alloc_dma(DmaRequest::new(INBOX_SIZE, DmaUse::Bidirectional))?,
            counts: Default::default(),
            free: (0..ENTRIES[SEND]).collect(),
            sending: (0..ENTRIES[SEND]).map(|_| None).collect(),
        };
        net.interrupts.reserve(0)?;
        // The host's only write to the inbox, before the card knows of it.
        net.inbox.write(0, &[0; BUFFERS])?;
        let (tables, inbox) = (net.outbox.tables_address(), net.inbox.bus_address());
        for queue in [RECEIVE, SEND, CONTROL] {
            let places = [(tables, DESCRIPTORS), (tables, AVAILABLE), (inbox, USED)];
            let addresses = places.map(|(base, offsets)| base + offsets[queue] as u64);
            net.virtio.add_queue(ENTRIES[queue], addresses)?;
        }
        for id in 0..ENTRIES[RECEIVE] {
            let address = inbox + (BUFFERS + usize::from(id) * BUFFER_SIZE) as u64;
            net.describe(RECEIVE, id, descriptor(address, BUFFER_SIZE, CARD_WRITES, 0))?;
            net.offer(RECEIVE, id)?;
        }
        // While the card gives descriptors back in order, these entries never change again.
        for id in 0..ENTRIES[SEND] {
            net.outbox
                .set(AVAILABLE[SEND] + FIRST_ENTRY + 2 * usize::from(id), &id.to_le_bytes())?;
        }
        net.outbox.set(COMMAND, &RECEIVE_EVERYTHING)?;
        net.virtio.start()?;
        net.send_command()?;
        Ok(net)
    }

    /// Queues a frame until the next `flush` or `receive`. Returns false if there is no room.
    pub fn send(&mut self, frame: &[u8]) -> Result<bool> {
        let Some(&id) = self.free.front() else { return Ok(false) };
        let packet = [&[0; HEADER], frame].concat();
        let Some((address, grant)) = self.outbox.push(&packet)? else { return Ok(false) };
        self.free.pop_front();
        self.sending[usize::from(id)] = Some(grant);
        self.describe(SEND, id, descriptor(address, packet.len(), 0, 0))?;
        self.offer(SEND, id).map(|()| true)
    }

    /// Gives the card the queued frames, and the buffers that have been emptied.
    pub fn flush(&mut self) -> Result<()> {
        let has_news = |&queue: &usize| self.counts[queue].offered != self.counts[queue].announced;
        let queues = Vec::from_iter([RECEIVE, SEND, CONTROL].into_iter().filter(has_news));
        let values = self.counts.map(|counts| counts.offered.to_le_bytes());
        let indexes = queues.iter().map(|&queue| (AVAILABLE[queue] + INDEX, &values[queue][..]));
        self.outbox.publish(&Vec::from_iter(indexes))?;
        for queue in queues {
            self.virtio.ring(queue)?;
            self.counts[queue].announced = self.counts[queue].offered;
        }
        Ok(())
    }

    /// Waits for the card's next interrupt, and gives the frames that have come, if any.
    /// Gives `None` if the card has stayed silent.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Vec<Vec<u8>>>> {
        self.flush()?;
        let arrived = match self.interrupts.fetch(0, &self.inbox, timeout) {
            Ok(Some(arrived)) => arrived,
            Ok(None) => return Ok(None),
            // The frames are still in the inbox, and come with the command's interrupt.
            Err(error) if error.kind() == ErrorKind::Indeterminate => {
                return self.send_command().map(|()| Some(Vec::new()));
            }
            Err(error) => return Err(error),
        };
        self.take_used(&arrived, CONTROL)?;
        for (id, _) in self.take_used(&arrived, SEND)? {
            let grant = self.sending[usize::from(id)].take();
            self.outbox.release(grant.ok_or_else(|| fault("the card has sent a frame twice"))?);
            self.free.push_back(id);
        }
        let mut frames = Vec::new();
        for (id, len) in self.take_used(&arrived, RECEIVE)? {
            let mut frame = vec![0; len.clamp(HEADER, BUFFER_SIZE) - HEADER];
            arrived.read(BUFFERS + usize::from(id) * BUFFER_SIZE + HEADER, &mut frame)?;
            frames.push(frame);
            self.offer(RECEIVE, id)?;
        }
        Ok(Some(frames))
    }

    /// Where the card counts the frames that it has received.
    #[allow(dead_code, reason = "the benchmark watches it")]
    pub fn received_count_address(&self) -> u64 {
        self.inbox.bus_address() + (USED[RECEIVE] + INDEX) as u64
    }

    /// Tells the card to receive frames for any address. It answers with an interrupt.
    fn send_command(&mut self) -> Result<()> {
        let Counts { offered, returned, .. } = self.counts[CONTROL];
        let most = ENTRIES[CONTROL] / 2;
        if offered.wrapping_sub(returned) == most {
            return Err(fault(format!("no answer to {most} commands has come through")));
        }
        let id = offered % most * 2;
        let command = self.outbox.tables_address() + COMMAND as u64;
        let status = self.inbox.bus_address() + COMMAND_STATUS as u64;
        self.describe(
            CONTROL,
            id,
            descriptor(command, RECEIVE_EVERYTHING.len(), HAS_NEXT, id + 1),
        )?;
        self.describe(CONTROL, id + 1, descriptor(status, 1, CARD_WRITES, 0))?;
        self.offer(CONTROL, id)?;
        self.flush()
    }

    fn describe(&mut self, queue: usize, id: u16, descriptor: [u8; 16]) -> Result<()> {
        self.outbox.set(DESCRIPTORS[queue] + descriptor.len() * usize::from(id), &descriptor)
    }

    fn offer(&mut self, queue: usize, id: u16) -> Result<()> {
        let offered = &mut self.counts[queue].offered;
        let entry = usize::from(*offered % ENTRIES[queue]);
        *offered = offered.wrapping_add(1);
        self.outbox.set(AVAILABLE[queue] + FIRST_ENTRY + 2 * entry, &id.to_le_bytes())
    }

    /// The descriptors that the card has newly given back, and how much it wrote to each.
    fn take_used(&mut self, arrived: &DmaBuffer, queue: usize) -> Result<Vec<(u16, usize)>> {
        let Counts { offered, returned, .. } = &mut self.counts[queue];
        let mut index = [0; 2];
        arrived.read(USED[queue] + INDEX, &mut index)?;
        let mut used = Vec::new();
        while *returned != u16::from_le_bytes(index) {
            let (entry, mut fields) = (usize::from(*returned % ENTRIES[queue]), [[0; 4]; 2]);
            arrived.read(USED[queue] + FIRST_ENTRY + 8 * entry, fields.as_flattened_mut())?;
            let [id, len] = fields.map(u32::from_le_bytes);
            if returned == offered || id >= ENTRIES[queue].into() {
                return Err(fault(format!("queue {queue} gave back a buffer that it never had")));
            }
            used.push((id as u16, len as usize));
            *returned = returned.wrapping_add(1);
        }
        Ok(used)
    }
}
