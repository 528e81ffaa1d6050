//! Request F0: single TLPs, their completions, and streams. Streams report no errors.

use super::{Field, Step, reply, reply_with};
use crate::sim::chip::Chip;
use crate::sim::chip::regs::*;
use crate::sim::firmware::interface::Wake;
use crate::sim::timing::{self, STREAM_READ, STREAM_WRITE};
use crate::sim::tlp::Nanos;

const COMPLETION_POLLS: u64 = 500_000;
const FAILED: u8 = 0x01;
const COMPLETED: u8 = 0x02;
const SENT: u8 = 0x04;

impl Field {
    /// Acts on an F0 OUT. A setup packet that arrives first replaces its parameters.
    pub(super) fn start_tlps(&mut self, chip: &mut Chip) {
        chip.spend(chip.hazards.f0_latch());
        let [format_type, enables, mode] = chip.array(SETUP + 2);
        chip.spend(timing::F0_LOAD);
        let [a0, a1, a2, a3, a4, a5, a6, a7, d0, d1, d2, d3] = chip.array(CONTROL_BUFFER);
        chip.write(TLP_TYPE, format_type);
        chip.store(TLP_BE, &[enables, a3, a2, a1, a0, a7, a6, a5, a4]);
        let mode = mode & 3;
        self.stream_left = if mode == 0 { 0 } else { u32::from_le_bytes([d0, d1, d2, d3]) };
        if mode == 3 || (mode != 0 && enables != 0x0F) {
            let detail = format_args!("mode {mode} with byte enables {enables:02X}");
            chip.violations.record("stream-setup", detail);
        }
        match mode {
            0 => {
                if format_type & 0x40 != 0 {
                    chip.store(TLP_DATA, &[d3, d2, d1, d0]);
                }
                fire(chip);
            }
            1 if self.stream_left > 0 => chip.write(BULK_CMD, 0x10),
            2 if self.stream_left > 0 => return self.start_packet(chip, true),
            _ => {}
        }
        end_request(chip);
    }

    pub(super) fn fetch_completion(&mut self, chip: &mut Chip) {
        let format_type = chip.read(TLP_TYPE);
        let is_posted = format_type & 0xDF == 0x40 || format_type & 0xB8 == 0x30;
        if is_posted || self.stream_left > 0 {
            let detail = "F0 IN after a posted write or during a stream";
            chip.violations.record("no-completion-to-fetch", detail);
        }
        let deadline = chip.now() + COMPLETION_POLLS * timing::POLL_TURN;
        self.step = Step::AwaitingCompletion { deadline };
    }

    pub(super) fn poll_completion(&mut self, chip: &mut Chip, deadline: Nanos) -> Option<Wake> {
        let status = chip.read(TLP_STATUS);
        let record = if status & FAILED != 0 {
            chip.write(TLP_STATUS, FAILED);
            [0, 0, 0, 0, 0, 0, 0, 0x01]
        } else if status & COMPLETED != 0 {
            let ([d3, d2, d1, d0], [high, low]) = (chip.array(TLP_DATA), chip.array(CPL_STATUS));
            [d0, d1, d2, d3, high, low, chip.read(CPL_FLAGS), 0x00]
        } else if chip.now() >= deadline {
            [0, 0, 0, 0, 0, 0, 0, 0xFF]
        } else {
            return Some(Wake::At(chip.next_event().min(deadline)));
        };
        reply_with(chip, &record);
        self.step = Step::Idle;
        None
    }

    pub(super) fn bulk_event(&mut self, chip: &mut Chip) {
        if chip.read(BULK_EVENT) & 0x02 == 0 {
            chip.write(BULK_EVENT, 0x08);
            if self.stream_left > 0 {
                self.start_packet(chip, false);
            }
            return;
        }
        chip.write(BULK_EVENT, 0x02);
        let len = u32::from(u16::from_be_bytes(chip.array(BULK_OUT_LEN)));
        let (count, left) = (len / 4, self.stream_left);
        if count == 0 {
            let detail = format_args!("a packet of {len} bytes is taken for 65,536 dwords");
            chip.violations.record("empty-packet", detail);
        } else if left > 0 && (count > left || len % 4 != 0) {
            let detail = format_args!("a packet of {len} bytes with {left} dwords to go");
            chip.violations.record("stream-length", detail);
        }
        // A packet that holds too much is dropped whole, and the endpoint stays unarmed.
        if count <= left {
            self.stream_left -= count;
            self.step = Step::Writing { done: 0, count: if count == 0 { 1 << 16 } else { count } };
        }
    }

    pub(super) fn write_dword(&mut self, chip: &mut Chip, done: u32, count: u32) -> Option<Wake> {
        let source = BULK_OUT_BUFFER.wrapping_add((4 * done) as u16);
        let (d0, d1) = (chip.read(source), chip.read(source + 1));
        chip.store(TLP_DATA, &[chip.read(source + 3), chip.read(source + 2), d1, d0]);
        fire(chip);
        next_address(chip);
        chip.spend(STREAM_WRITE);
        self.step = Step::Writing { done: done + 1, count };
        if done + 1 == count {
            self.step = Step::Idle;
            if self.stream_left > 0 {
                chip.write(BULK_CMD, 0x10);
            }
        }
        None
    }

    fn start_packet(&mut self, chip: &mut Chip, is_first: bool) {
        let count = self.stream_left.min(if self.is_usb2 { 128 } else { 256 });
        self.stream_left -= count;
        self.step = Step::Reading { done: 0, count, is_first };
        start_read(chip);
    }

    /// A failed read yields what the data register held. With no flag at all, this never ends.
    pub(super) fn read_dword(
        &mut self,
        chip: &mut Chip,
        done: u32,
        count: u32,
        is_first: bool,
    ) -> Option<Wake> {
        if chip.read(TLP_STATUS) & (FAILED | COMPLETED) == 0 {
            return Some(Wake::Event);
        }
        let [d3, d2, d1, d0] = chip.array(TLP_DATA);
        chip.store(BULK_IN_BUFFER + 4 * done as u16, &[d0, d1, d2, d3]);
        if done + 1 < count {
            self.step = Step::Reading { done: done + 1, count, is_first };
            start_read(chip);
            return None;
        }
        chip.store(BULK_IN_LEN, &(4 * count as u16).to_be_bytes());
        chip.write(BULK_CMD, 0x02);
        if is_first {
            end_request(chip);
        }
        self.step = Step::Idle;
        None
    }
}

fn end_request(chip: &mut Chip) {
    reply(chip, 0);
    chip.write(EP0_EVENT, 0x18);
}

fn fire(chip: &mut Chip) {
    chip.write(TLP_STATUS, FAILED | COMPLETED | SENT);
    chip.write(TLP_GO, 0x0F);
}

fn start_read(chip: &mut Chip) {
    fire(chip);
    next_address(chip);
    chip.spend(STREAM_READ);
}

/// Adds 4 to the address, which the engine does not do itself.
fn next_address(chip: &mut Chip) {
    const LEAST_FIRST: [u16; 8] = [3, 2, 1, 0, 7, 6, 5, 4];
    let mut carry = 4;
    for offset in LEAST_FIRST {
        let sum = chip.read(TLP_ADDR_LO + offset) as u16 + carry;
        chip.write(TLP_ADDR_LO + offset, sum as u8);
        carry = sum >> 8;
        if carry == 0 {
            return;
        }
    }
}
