//! A copy engine for the cards that have video memory. It is the simulator's own invention, with
//! the three abilities of a GPU's: to poll a dword, to copy, and to write a dword.
//!
//! It exists only while a vendor capability enables it, so that until then the BAR is all memory.
//! That capability is at 0xc0, with the signature `usbpciCE`. At +0x0c it has the largest BAR's
//! index and, above it, the window's offset in MiB; at +0x10 it has the enable bit.
//!
//! A command is dwords in the window's channel: an opcode, a 64-bit bus address, and then a value
//! for 1 (await) and 4 (store), or a length and a 64-bit offset in the BAR for 2 (copy in) and 3
//! (copy out). A lone 0 does nothing. A malformed command halts the engine until it is stopped.

use std::collections::VecDeque;

use super::copy_window::Location;
use super::engine::{Card, Engine};
use crate::sim::hazards::Hazards;
use crate::sim::timing::{MICROSECOND, MILLISECOND};
use crate::sim::tlp::Nanos;

const DOORBELL: u64 = 0;
const CREDIT_ADDRESS: u64 = 8;
const STOP: u64 = 16;
const FIFO: u64 = 64 << 10;
const FIFO_SIZE: u32 = 64 << 10;
const LONGEST_MESSAGE: usize = 1 << 20;
/// Data moves in steps, so that a host that overwrites it too soon loses some.
const STEP: usize = 16 << 10;

enum Task {
    Await {
        bus: u64,
        value: u32,
        since: Nanos,
    },
    /// `step_time` is what a full step takes.
    Copy {
        to_card: bool,
        bus: u64,
        card: u64,
        left: usize,
        step_time: Nanos,
    },
}

pub(super) struct CopyEngine {
    location: Location,
    hazards: Hazards,
    /// Bytes of the FIFO, counted over all laps: those announced and those taken.
    doorbell: u32,
    taken: u32,
    messages_taken: u32,
    /// What is left of the message in hand.
    dwords: VecDeque<u32>,
    task: Option<Task>,
    due: Option<Nanos>,
    /// Set by a fault, until the host stops the engine; and for good by a reset of the function.
    halted: bool,
    is_gone: bool,
}

/// The engine halts. The reason, if there is one, has yet to be recorded.
struct Fault(Option<String>);

fn routed(passed: bool) -> Result<(), Fault> {
    if passed { Ok(()) } else { Err(Fault(None)) }
}

impl CopyEngine {
    pub fn new(location: Location, hazards: Hazards) -> Self {
        Self {
            location,
            hazards,
            doorbell: 0,
            taken: 0,
            messages_taken: 0,
            dwords: VecDeque::new(),
            task: None,
            due: None,
            halted: false,
            is_gone: false,
        }
    }

    fn stop(&mut self) {
        (self.doorbell, self.taken, self.messages_taken) = (0, 0, 0);
        (self.task, self.due, self.halted) = (None, None, false);
        self.dwords.clear();
    }

    fn register<const N: usize>(&self, offset: u64, card: &mut Card<'_>) -> [u8; N] {
        let mut bytes = [0; N];
        card.memory(self.location.bar).read(self.location.window + offset, &mut bytes);
        bytes
    }

    fn fifo_dword(&mut self, card: &mut Card<'_>) -> Result<u32, Fault> {
        if !(4..=FIFO_SIZE).contains(&self.doorbell.wrapping_sub(self.taken)) {
            let Self { doorbell, taken, .. } = self;
            return Err(Fault(Some(format!("the doorbell is at {doorbell}, with {taken} taken"))));
        }
        let at = FIFO + u64::from(self.taken % FIFO_SIZE);
        self.taken = self.taken.wrapping_add(4);
        Ok(u32::from_le_bytes(self.register(at, card)))
    }

    fn take_message(&mut self, at: Nanos, card: &mut Card<'_>) -> Result<(), Fault> {
        let header = self.fifo_dword(card)?;
        let len = (header & 0x7fff_ffff) as usize;
        if len > LONGEST_MESSAGE || !len.is_multiple_of(4) {
            return Err(Fault(Some(format!("a message of {len} bytes"))));
        }
        if header >> 31 == 0 {
            for _ in 0..len / 4 {
                let dword = self.fifo_dword(card)?;
                self.dwords.push_back(dword);
            }
        } else {
            let bus = u64::from(self.fifo_dword(card)?) | u64::from(self.fifo_dword(card)?) << 32;
            let mut bytes = vec![0; len];
            routed(card.dma_read(at, bus, &mut bytes))?;
            self.dwords.extend(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        }
        self.messages_taken = self.messages_taken.wrapping_add(1);
        match u64::from_le_bytes(self.register(CREDIT_ADDRESS, card)) {
            0 => Ok(()),
            credits => routed(card.dma_write(at, credits, &self.messages_taken.to_le_bytes())),
        }
    }

    fn operand(&mut self) -> Result<u32, Fault> {
        self.dwords.pop_front().ok_or_else(|| Fault(Some("a message ends in a command".into())))
    }

    fn address(&mut self) -> Result<u64, Fault> {
        Ok(u64::from(self.operand()?) | u64::from(self.operand()?) << 32)
    }

    /// Starts the next command, and returns how long it takes until it does anything.
    fn begin(&mut self, at: Nanos, card: &mut Card<'_>) -> Result<Nanos, Fault> {
        let opcode = self.operand()?;
        if opcode == 0 {
            return Ok(0);
        }
        let (bus, value) = (self.address()?, self.operand()?);
        match opcode {
            1 => self.task = Some(Task::Await { bus, value, since: at }),
            2 | 3 => {
                let (address, left) = (self.address()?, value as usize);
                if left == 0 || address.saturating_add(left as u64) > self.location.window {
                    return Err(Fault(Some(format!("a copy of {left} bytes at {address:#x}"))));
                }
                let step_time = self.hazards.drain_time(left) * STEP as u64 / left as u64;
                let to_card = opcode == 2;
                self.task = Some(Task::Copy { to_card, bus, card: address, left, step_time });
                return Ok(step_time * left.min(STEP) as u64 / STEP as u64);
            }
            4 => routed(card.dma_write(at, bus, &value.to_le_bytes()))?,
            _ => return Err(Fault(Some(format!("command {opcode:#x}")))),
        }
        Ok(0)
    }

    /// Does one thing, and returns how long it is until the next, if there is one.
    fn step(&mut self, at: Nanos, card: &mut Card<'_>) -> Result<Option<Nanos>, Fault> {
        match self.task.take() {
            Some(task @ Task::Await { bus, value, since }) => {
                let mut seen = [0; 4];
                routed(card.dma_read(at, bus, &mut seen))?;
                if u32::from_le_bytes(seen) == value {
                    return Ok(Some(0));
                }
                self.task = Some(task);
                // Slower as the wait goes on, only so that a long one is cheap to simulate.
                Ok(Some(((at - since) / 32).clamp(2 * MICROSECOND, 10 * MILLISECOND)))
            }
            Some(Task::Copy { to_card, bus, card: address, left, step_time }) => {
                let data = &mut [0; STEP][..left.min(STEP)];
                if !to_card {
                    card.memory(self.location.bar).read(address, data);
                    routed(card.dma_write(at, bus, data))?;
                } else if !card.dma_read(at, bus, data) {
                    return Err(Fault(None));
                } else if !card.memory(self.location.bar).write(address, data) {
                    return Err(Fault(Some("the simulated memory is full".into())));
                }
                let (moved, left) = (data.len() as u64, left - data.len());
                let (bus, card) = (bus.wrapping_add(moved), address + moved);
                self.task =
                    (left > 0).then_some(Task::Copy { to_card, bus, card, left, step_time });
                Ok(Some(step_time * left.min(STEP) as u64 / STEP as u64))
            }
            None if !self.dwords.is_empty() => self.begin(at, card).map(Some),
            None if self.taken != self.doorbell => self.take_message(at, card).map(|()| Some(0)),
            None => Ok(None),
        }
    }
}

impl Engine for CopyEngine {
    fn read(&mut self, _: Nanos, _: u8, _: u64) -> Option<u32> {
        None
    }

    fn written(&mut self, at: Nanos, bar: u8, offset: u64, card: &mut Card<'_>) {
        let is_ours = bar == self.location.bar && !self.is_gone;
        match offset.checked_sub(self.location.window).filter(|_| is_ours) {
            Some(STOP) => self.stop(),
            Some(DOORBELL) if !self.halted => {
                self.doorbell = u32::from_le_bytes(self.register(DOORBELL, card));
                self.due.get_or_insert(at + 1);
            }
            _ => {}
        }
    }

    fn next_event(&self) -> Option<Nanos> {
        self.due
    }

    fn run(&mut self, at: Nanos, card: &mut Card<'_>) {
        self.due = loop {
            match self.step(at, card) {
                Ok(Some(0)) => {}
                Ok(pause) => break pause.map(|pause| at + pause),
                Err(Fault(reason)) => {
                    reason.inspect(|reason| card.rules.forbidden("copy-engine", reason));
                    self.halted = true;
                    break None;
                }
            }
        };
    }

    fn reset(&mut self) {
        self.stop();
        self.is_gone = true;
    }
}
