//! What each of the chip's blocks remembers beyond its registers.

use std::collections::VecDeque;

use super::sram_map::{SLOT, SRAM_SIZE};
use crate::sim::tlp::Nanos;
use crate::usb::{Pipe, Speed};

/// The USB controller's place on the bus.
#[derive(Default)]
pub(super) struct Attachment {
    pub unplugged: bool,
    /// Whether the firmware has switched the controller on.
    pub started: bool,
    /// Whether the firmware takes whole transfers, leaving the endpoint registers out.
    pub whole_transfers: bool,
    pub speed: Option<Speed>,
    /// Counts the times that the device has left the bus.
    pub departures: u64,
}

/// How far the control transfer on endpoint 0 has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Idle,
    /// Commands are ignored until the firmware acknowledges the setup packet, so a late answer
    /// to one request is not taken for the answer to the next.
    Setup,
    DataIn,
    /// The data ended on a full packet short of `wLength`, so the host waits for more.
    Unterminated,
    /// USB 2 holds OUT data off until the firmware accepts it.
    DataOutHeld,
    DataOut,
    /// The status stage of a read at USB 2.
    StatusOut,
    /// The status stage of a write at USB 2.
    StatusIn,
    /// The host has yet to start the USB 3 status stage.
    BeforeStatus,
    Status,
}

/// The bulk endpoints, while they serve the firmware and not the SRAM engine.
#[derive(Default)]
pub(super) struct RawEndpoints {
    pub out_armed: bool,
    pub in_packets: VecDeque<Vec<u8>>,
}

/// What firmware has done since a CPU restart, until it powers the slot.
#[derive(Clone, Copy, Default)]
pub(super) struct Restart {
    /// How many of the registers in `restart.rs`'s `PHY_TUNING` have been written.
    pub tuned: usize,
    pub has_rejoined: bool,
}

/// The state of the last connection, and how far firmware has come in clearing it.
#[derive(Clone, Copy, Default)]
pub(super) struct Leftovers {
    pub step: usize,
    pub registers_done: u16,
    pub last_write: Nanos,
}

/// The slot's power, and the PCIe link.
#[derive(Default)]
pub(super) struct Link {
    pub powered_since: Option<Nanos>,
    pub training_since: Option<Nanos>,
    pub aux_on: bool,
    /// The auxiliary enable came before training began, which late silicon does not forgive.
    pub out_of_order: bool,
    pub is_up: bool,
    /// Until then the card does not answer, since a mishap has taken the link down.
    pub lost_until: Nanos,
}

/// The INA231 that watches the 12 V supply.
#[derive(Default)]
pub(super) struct Monitor {
    pub pointer: u8,
    pub configuration: Option<u16>,
}

/// One arming of the SRAM engine.
pub(super) struct Job {
    pub pipe: Pipe,
    /// The slots, in bytes. A job that is longer wraps round in them.
    pub start: usize,
    pub span: usize,
    pub len: usize,
    pub moved: usize,
    /// Leading bytes that never reach the SRAM.
    pub lost: usize,
    /// Whether the engine was busy when this was armed.
    pub is_early: bool,
    /// A download waits for the card to write to the completion queue.
    pub released: bool,
}

impl Job {
    pub fn position(&self) -> usize {
        (self.start + self.moved % self.span) % SRAM_SIZE
    }
}

/// The SRAM engine.
#[derive(Default)]
pub(super) struct Engine {
    pub jobs: VecDeque<Job>,
    /// The end of an upload that has left the wire but is not in the SRAM yet, and its place.
    pub tail: Vec<u8>,
    pub tail_position: usize,
}

impl Engine {
    pub fn is_busy(&self) -> bool {
        !self.jobs.is_empty() || !self.tail.is_empty()
    }

    /// The most that can move on `pipe` in one step. Steps of a slot let a card see an upload
    /// overwrite what it has yet to read, at the price of few events.
    pub fn next_piece(&self, pipe: Pipe) -> Option<usize> {
        let job = self.jobs.front().filter(|job| job.pipe == pipe && job.released)?;
        Some((SLOT - job.moved % SLOT).min(job.len - job.moved))
    }
}
