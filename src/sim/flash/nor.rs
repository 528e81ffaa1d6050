//! An SPI NOR chip: erasing sets bits, programming only clears them.

use super::contents;
use super::file::{FlashFile, State};
use crate::Result;
use crate::sim::spec::Spec;
use crate::sim::timing::MILLISECOND;
use crate::sim::tlp::Nanos;
use crate::sim::violations::Violations;

pub const PAGE: usize = 256;
pub const SECTOR: usize = 4 << 10;
pub const BLOCK: usize = 64 << 10;
/// The dock's serial number in the one-time area, and the XOR of its bytes.
const SERIAL: [u8; 5] = [0x51, 0x3A, 0x00, 0x01, 0x6A];

const BUSY: u8 = 0x01;
const WRITE_ENABLED: u8 = 0x02;
const PROTECTION: u8 = 0x1C;

// Typical of such chips; no figure is published for the dock's.
const ERASE_TIME: Nanos = 20 * MILLISECOND;
const PROGRAM_TIME: Nanos = 2 * MILLISECOND;
const STATUS_TIME: Nanos = 8 * MILLISECOND;

pub struct Nor {
    cells: Vec<u8>,
    state: State,
    file: Option<FlashFile>,
    write_enabled: bool,
    in_otp: bool,
    serial: &'static [u8],
    busy_until: Nanos,
    /// The erases and programs so far.
    pub changes: u64,
    cut_after: Option<u64>,
    /// Set when `cut=N` strikes, until power returns.
    pub power_failed: bool,
    violations: Violations,
}

impl Nor {
    pub fn new(spec: &Spec, violations: Violations) -> Result<Self> {
        let factory = || contents::factory(&spec.firmware, spec.build);
        let (file, cells, state) = match &spec.flash {
            Some(path) => FlashFile::open(path, factory).map(|(f, c, s)| (Some(f), c, s))?,
            None => (None, factory()?, State::default()),
        };
        Ok(Self {
            cells,
            state,
            file,
            write_enabled: false,
            in_otp: false,
            serial: if spec.dock.has_serial { &SERIAL } else { &[] },
            busy_until: 0,
            changes: 0,
            cut_after: spec.cut,
            power_failed: false,
            violations,
        })
    }

    pub fn power_up(&mut self) {
        (self.write_enabled, self.in_otp, self.power_failed) = (false, false, false);
        self.busy_until = 0;
    }

    pub fn cells(&self) -> &[u8] {
        &self.cells
    }

    pub fn is_in_otp(&self) -> bool {
        self.in_otp
    }

    /// The stored bits of the status register.
    pub fn status(&self) -> u8 {
        self.state.status
    }

    pub fn set_status(&mut self, status: u8) {
        self.set_state(State { status: status & !(BUSY | WRITE_ENABLED), ..self.state });
    }

    /// Whether the boot strap has put the chip in its ROM, and nothing has happened since.
    pub fn is_strapped(&self) -> bool {
        self.state.in_rom_with.is_some_and(|crc| crc == crc32fast::hash(&self.cells))
    }

    pub fn set_strapped(&mut self, strapped: bool) {
        let in_rom_with = strapped.then(|| crc32fast::hash(&self.cells));
        self.set_state(State { in_rom_with, ..self.state });
    }

    fn set_state(&mut self, state: State) {
        if !self.power_failed && std::mem::replace(&mut self.state, state) != state {
            self.file.iter().for_each(|file| file.store_state(state));
        }
    }

    /// A command that sends `data`, or nothing.
    pub fn command(&mut self, now: Nanos, opcode: u8, address: Option<usize>, data: &[u8]) {
        if self.refuses_while_busy(now, opcode) {
            return;
        }
        let address = address.map(|address| address % self.cells.len());
        match (opcode, address, data) {
            (0x06, None, []) => self.write_enabled = true,
            (0x04, None, []) => self.write_enabled = false,
            (0xB1 | 0xC1, None, []) => self.in_otp = opcode == 0xB1,
            (0x01 | 0x02 | 0x20 | 0xD8, ..) if !self.write_enabled || self.in_otp => {
                let why = if self.in_otp { "in the one-time area" } else { "without write enable" };
                self.violations.record("flash-write-refused", format_args!("{opcode:02X} {why}"));
            }
            (0x01, None, &[status]) => {
                self.set_status(status);
                self.work_until(now + STATUS_TIME);
            }
            (0x02, Some(address), [_, ..]) => {
                self.program(address, data);
                self.work_until(now + PROGRAM_TIME);
            }
            (0x20 | 0xD8, Some(address), []) => {
                self.erase(address, if opcode == 0x20 { SECTOR } else { BLOCK });
                self.work_until(now + ERASE_TIME);
            }
            _ => self.unknown(opcode, address, data.len()),
        }
    }

    /// A command that fills `data`.
    pub fn query(&mut self, now: Nanos, opcode: u8, address: Option<usize>, data: &mut [u8]) {
        data.fill(0xFF);
        let repeat = |data: &mut [u8], answer: &[u8]| {
            data.iter_mut().zip(answer.iter().cycle()).for_each(|(out, byte)| *out = *byte);
        };
        match (opcode, address) {
            (0x05, None) if now < self.busy_until => {
                data.fill(self.status() | WRITE_ENABLED | BUSY)
            }
            (0x05, None) => data.fill(self.status() | u8::from(self.write_enabled) << 1),
            _ if self.refuses_while_busy(now, opcode) => {}
            (0x9F, None) => repeat(data, &[0x85, 0x40, self.cells.len().ilog2() as u8]),
            (0x03, Some(address)) if self.in_otp => {
                data.iter_mut()
                    .zip(self.serial.iter().skip(address))
                    .for_each(|(out, b)| *out = *b);
            }
            (0x03, Some(address)) => {
                let from = &self.cells[address % self.cells.len()..];
                let (head, wrapped) = data.split_at_mut(from.len().min(data.len()));
                head.copy_from_slice(&from[..head.len()]);
                wrapped.copy_from_slice(&self.cells[..wrapped.len()]);
            }
            _ => self.unknown(opcode, address, data.len()),
        }
    }

    /// Erases the aligned `size` bytes around `address`.
    pub fn erase(&mut self, address: usize, size: usize) {
        self.change(address - address % size, size, |cells| cells.fill(0xFF));
    }

    /// Programs within one page: what runs past its end wraps round to its start.
    pub fn program(&mut self, address: usize, data: &[u8]) {
        let offset = address % PAGE;
        if offset + data.len() > PAGE {
            let detail = format_args!("{} bytes at {address:#x}", data.len());
            self.violations.record("flash-page-wrap", detail);
        }
        self.change(address - offset, PAGE, |page| {
            (offset..).zip(data).for_each(|(at, byte)| page[at % PAGE] &= byte);
        });
    }

    /// Which blocks each protection code covers differs between chips, so any code covers all.
    fn change(&mut self, start: usize, len: usize, alter: impl FnOnce(&mut [u8])) {
        if self.power_failed {
            return;
        }
        if self.status() & PROTECTION != 0 {
            return self
                .violations
                .record("flash-protected", format_args!("a write at {start:#x}"));
        }
        self.set_strapped(false);
        let cells = &mut self.cells[start..start + len];
        alter(cells);
        self.file.iter().for_each(|file| file.store(start, cells));
        self.changes += 1;
        self.power_failed = self.cut_after == Some(self.changes);
    }

    fn work_until(&mut self, time: Nanos) {
        (self.busy_until, self.write_enabled) = (time, false);
    }

    fn refuses_while_busy(&self, now: Nanos, opcode: u8) -> bool {
        if now < self.busy_until {
            self.violations.record("flash-busy", format_args!("command {opcode:02X}"));
        }
        now < self.busy_until
    }

    fn unknown(&self, opcode: u8, address: Option<usize>, len: usize) {
        let detail = format_args!("{opcode:02X} at {address:x?} with {len} bytes");
        self.violations.record("flash-command", detail);
    }
}
