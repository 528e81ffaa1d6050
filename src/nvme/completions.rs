//! The completion queue, and waiting on it by polls or by interrupts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use byteorder::{ByteOrder, LE};

use super::command::Command;
use super::status::Status;
use crate::device::{InterruptKind, Interrupts};
use crate::{Clock, DmaBuffer, DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, Result};

/// The fewest that NVMe allows, and enough for one command at a time.
pub(super) const ENTRIES: u16 = 2;
const ENTRY_SIZE: usize = 16;
/// An entry ends with the command's ID, and then a word of the phase bit and the status.
const COMMAND_ID: usize = 12;
const STATUS: usize = 14;
/// The error log uses this ID for errors that belong to no command.
const NO_COMMAND: u16 = 0xffff;

const CLEARING_TIMEOUT: Duration = Duration::from_millis(100);
/// How long an interrupt may come after its completion.
const INTERRUPT_DELAY: Duration = Duration::from_millis(500);

/// What all attempts to open one disk share.
#[derive(Default)]
pub(super) struct Setup {
    pub interrupts: bool,
    /// It runs on through restarts, so that a late completion passes for no later command's.
    pub next_id: Arc<AtomicU16>,
}

pub(super) struct Completions {
    interrupts: Option<Box<dyn Interrupts>>,
    buffer: DmaBuffer,
    clock: Clock,
    next_id: Arc<AtomicU16>,
    /// The IDs in entries that could not be cleared.
    leftovers: Vec<u16>,
}

impl Completions {
    pub fn new(device: &dyn PciDevice, setup: &Setup) -> Result<Self> {
        let request = DmaRequest::new(usize::from(ENTRIES) * ENTRY_SIZE, DmaUse::Completion);
        let interrupts = setup.interrupts.then(|| device.interrupts(InterruptKind::MsiX, 1));
        Ok(Self {
            interrupts: interrupts.transpose()?,
            buffer: device.alloc_dma(request)?,
            clock: device.clock(),
            next_id: setup.next_id.clone(),
            leftovers: Vec::new(),
        })
    }

    pub fn bus_address(&self) -> u64 {
        self.buffer.bus_address()
    }

    pub fn has_interrupts(&self) -> bool {
        self.interrupts.is_some()
    }

    pub fn fresh_id(&self) -> u16 {
        loop {
            let id = self.next_id.fetch_add(1, Relaxed);
            if id != NO_COMMAND && !self.leftovers.contains(&id) {
                return id;
            }
        }
    }

    /// Clears the phase bits for a new queue, and waits to see that: a write that landed after the
    /// doorbell could erase a completion.
    ///
    /// Nobody has shown that a host can write the bridge's completion page at all. If it cannot,
    /// the IDs alone tell new entries from old ones.
    pub fn clear(&mut self) -> Result<()> {
        let mut entries = [[0; ENTRY_SIZE]; ENTRIES as usize];
        for index in 0..entries.len() {
            self.buffer.write(index * ENTRY_SIZE + STATUS, &[0])?;
        }
        let cleared = self.clock.poll(CLEARING_TIMEOUT, || {
            self.buffer.read(0, entries.as_flattened_mut())?;
            Ok(entries.iter().all(|entry| entry[STATUS] & 1 == 0).then_some(()))
        })?;
        self.leftovers.clear();
        if cleared.is_none() {
            tracing::info!("{} keeps its old completions", self.buffer);
            self.leftovers.extend(entries.map(|entry| LE::read_u16(&entry[COMMAND_ID..])));
        }
        Ok(())
    }

    /// The status of `command`, which has `id` and follows `position` others in its queue.
    pub fn await_status(&self, command: Command, id: u16, position: u16) -> Result<Status> {
        let mut has_fired = false;
        let status = self.clock.poll(command.timeout(), || {
            let Some(interrupts) = &self.interrupts else { return self.status(id, position) };
            // The bridge may show the interrupt before the completion, which lies in another page.
            has_fired = has_fired || interrupts.wait(0, INTERRUPT_DELAY)? > 0;
            let status = self.status(id, position)?;
            if has_fired || status.is_none() || interrupts.wait(0, INTERRUPT_DELAY)? > 0 {
                return Ok(status);
            }
            let message = format!("the {command} finished, but its interrupt never came");
            Err(Error::new(Layer::Nvme, ErrorKind::Device, message)
                .advise("use the drive without interrupts"))
        })?;
        status.ok_or_else(|| {
            let message = format!("the {command} did not finish within {:?}", command.timeout());
            Error::new(Layer::Nvme, ErrorKind::Timeout, message).advise("run `usbpci reset bus`")
        })
    }

    /// Dword 0 of the completion at `position`, which has been awaited.
    pub fn result(&self, position: u16) -> Result<u32> {
        let mut bytes = [0; 4];
        self.buffer.read(usize::from(position % ENTRIES) * ENTRY_SIZE, &mut bytes)?;
        Ok(u32::from_le_bytes(bytes))
    }

    fn status(&self, id: u16, position: u16) -> Result<Option<Status>> {
        let mut bytes = [0; ENTRY_SIZE - COMMAND_ID];
        self.buffer.read(usize::from(position % ENTRIES) * ENTRY_SIZE + COMMAND_ID, &mut bytes)?;
        let (found, word) = (LE::read_u16(&bytes), LE::read_u16(&bytes[2..]));
        let phase = !(position / ENTRIES) & 1;
        Ok((found == id && word & 1 == phase).then_some(Status(word >> 1 & 0x7ff)))
    }
}
