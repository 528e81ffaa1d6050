//! A model of the firmware that ships on docks. Like the real one it works through the chip's
//! registers alone, in one interrupt routine that serves one event at a time.

mod power;
mod requests;
mod tlps;

use crate::sim::chip::Chip;
use crate::sim::chip::regs::*;
use crate::sim::firmware::interface::{Firmware, Wake};
use crate::sim::spec::Build;
use crate::sim::timing;
use crate::sim::tlp::Nanos;

/// Where the program is. It stops between steps, so that the host can act while it works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Boot,
    Idle,
    /// Waiting for the timer after switching 3.3 V on.
    SlotSettling,
    /// Waiting for the timer between two readings of the link's state.
    LinkPolling {
        readings: u8,
        up_in_a_row: u8,
    },
    /// Copying XDATA to the control buffer for an E4.
    Copying {
        bank: u8,
        address: u16,
        done: u16,
        len: u16,
    },
    /// Polling the TLP engine for an F0 IN.
    AwaitingCompletion {
        deadline: Nanos,
    },
    /// Sending the packet at 7000.
    Writing {
        done: u32,
        count: u32,
    },
    /// Filling the packet at 8000. The first of a stream is read inside its F0 request.
    Reading {
        done: u32,
        count: u32,
        is_first: bool,
    },
}

pub(super) struct Field {
    build: Build,
    step: Step,
    usb_started: bool,
    is_usb2: bool,
    /// The dwords that remain of the stream.
    stream_left: u32,
}

impl Firmware for Field {
    fn run(&mut self, chip: &mut Chip, until: Nanos) -> Wake {
        loop {
            let wait = match self.step {
                Step::Boot => self.boot(chip),
                Step::Idle if !chip.usb_interrupt() => Some(Wake::Interrupt),
                Step::Idle => {
                    self.interrupt(chip);
                    None
                }
                Step::SlotSettling | Step::LinkPolling { .. } => self.continue_power_on(chip),
                Step::Copying { .. } => self.copy_bytes(chip, until),
                Step::AwaitingCompletion { deadline } => self.poll_completion(chip, deadline),
                Step::Writing { done, count } => self.write_dword(chip, done, count),
                Step::Reading { done, count, is_first } => {
                    self.read_dword(chip, done, count, is_first)
                }
            };
            match wait {
                Some(wake) => return wake,
                None if chip.now() >= until || chip.restart_requested => {
                    return Wake::At(chip.now());
                }
                None => {}
            }
        }
    }
}

impl Field {
    pub fn new(build: Build) -> Self {
        Self { build, step: Step::Boot, usb_started: false, is_usb2: false, stream_left: 0 }
    }

    /// Serves the first cause only, so a control event overtakes a bulk one.
    fn interrupt(&mut self, chip: &mut Chip) {
        chip.spend(timing::INTERRUPT_ENTRY);
        let pending = chip.read(USB_PENDING);
        if chip.read(SS_EVENT3) & 0x20 != 0 {
            chip.write(SS_EVENT3, 0x20);
        }
        if pending & 0x01 != 0 {
            acknowledge(chip, USB_BUS_EVENT);
        } else if pending & 0x02 != 0 {
            self.control_event(chip);
        } else if pending & 0x08 != 0 {
            acknowledge(chip, SS_EVENT2);
        } else if pending & 0x04 != 0 {
            self.bulk_event(chip);
        } else if pending & 0x20 != 0 {
            acknowledge(chip, EP_DONE);
        } else if pending & 0x10 != 0 {
            if acknowledge(chip, SS_EVENT) & 0x04 != 0 {
                self.is_usb2 = true;
                chip.write(USB3_ENABLE, 0x00);
                chip.write(USB2_PHY, 0x10);
            }
        } else if pending & 0x40 != 0 {
            acknowledge(chip, CBW_EVENT);
            chip.write(CBW_CMD, 0x02);
        }
    }

    fn control_event(&mut self, chip: &mut Chip) {
        let events = chip.read(EP0_EVENT);
        if events & 0x01 != 0 {
            chip.write(EP0_EVENT, 0x01);
            self.serve_request(chip);
        } else if events & 0x02 != 0 {
            chip.write(EP0_CMD, 0x02);
            chip.write(EP0_EVENT, 0x02);
        } else if events & 0x18 != 0 {
            // At USB 3 this frees the host before the request has been read.
            if events & 0x10 != 0 {
                chip.write(EP0_CMD, 0x08);
            }
            if chip.read(SETUP) == 0x40 && chip.read(SETUP + 1) == 0xF0 {
                self.start_tlps(chip);
            } else {
                chip.write(EP0_EVENT, 0x18);
            }
        } else {
            chip.write(EP0_EVENT, 0x04);
        }
    }
}

/// Clears the events in `register`, and returns them.
fn acknowledge(chip: &mut Chip, register: u16) -> u8 {
    let events = chip.read(register);
    chip.write(register, events);
    events
}

/// Sends `len` bytes from the control buffer. With none, it acknowledges a write.
fn reply(chip: &mut Chip, len: usize) {
    chip.store(EP0_LEN, &(len as u16).to_be_bytes());
    chip.write(EP0_CMD, 0x04);
    chip.write(EP0_EVENT, 0x08);
}

fn reply_with(chip: &mut Chip, data: &[u8]) {
    chip.store(CONTROL_BUFFER, data);
    reply(chip, data.len());
}

fn write_each(chip: &mut Chip, writes: &[(u16, u8)]) {
    for &(address, value) in writes {
        chip.write(address, value);
    }
}

fn print(chip: &mut Chip, line: &str) {
    line.bytes().chain([b'\n']).for_each(|byte| chip.write(UART_TX, byte));
}
