//! Endpoint 0: the stages of a control transfer, as events and commands in registers.

use super::blocks::Stage;
use super::events::Event;
use super::regs::*;
use super::state::Chip;
use crate::sim::timing::CONTROL_STAGE;
use crate::usb::{Fault, Pipe};

const SETUP_RECEIVED: u8 = 0x01;
const HOST_WANTS_TO_SEND: u8 = 0x02;
const DATA_RECEIVED: u8 = 0x04;
const HOST_WANTS_DATA: u8 = 0x08;
const USB3_STATUS: u8 = 0x10;

const STALL: u8 = 0x01;
const ACCEPT: u8 = 0x02;
const SEND: u8 = 0x04;
const FINISH_STATUS: u8 = 0x08;

/// In `SS_EVENT3`. Vendor requests cannot send data until it is acknowledged.
pub(super) const BLOCKS_READS: u8 = 0x20;
const VENDOR_IN: u8 = 0xC0;
const BUFFER_SIZE: usize = 512;

impl Chip {
    /// The host's next move.
    pub(super) fn next_control_stage(&mut self) {
        match self.control {
            _ if self.usb.whole_transfers => {}
            Stage::Idle => self.receive_setup(),
            Stage::DataIn | Stage::StatusIn => self.memory.set_bits(EP0_EVENT, HOST_WANTS_DATA),
            Stage::DataOutHeld | Stage::StatusOut => {
                self.memory.set_bits(EP0_EVENT, HOST_WANTS_TO_SEND);
            }
            Stage::DataOut => self.receive_control_data(),
            Stage::BeforeStatus => {
                self.control = Stage::Status;
                self.memory.set_bits(EP0_EVENT, USB3_STATUS);
            }
            Stage::Setup | Stage::Unterminated | Stage::Status => {}
        }
    }

    pub(super) fn expire_control(&mut self) {
        self.finish_transfer(Pipe::Control, Err(Fault::Cancelled));
    }

    pub(super) fn acknowledge_control(&mut self, bits: u8) {
        self.memory.clear_bits(EP0_EVENT, bits);
        if self.control != Stage::Setup || bits & SETUP_RECEIVED == 0 {
            return;
        }
        let has_data = self.memory.get(SETUP + 6) | self.memory.get(SETUP + 7) != 0;
        let is_in = self.memory.get(SETUP) & 0x80 != 0;
        self.enter(match (has_data, is_in) {
            (false, _) => self.by_speed(Stage::StatusIn, Stage::BeforeStatus),
            (true, true) => Stage::DataIn,
            (true, false) => self.by_speed(Stage::DataOutHeld, Stage::DataOut),
        });
    }

    pub(super) fn command_control(&mut self, command: u8) {
        match (self.control, command) {
            (Stage::Idle | Stage::Setup, _) => {}
            (_, STALL) => self.finish_transfer(Pipe::Control, Err(Fault::Stall)),
            (Stage::DataIn, SEND) if self.is_read_blocked() => {
                self.finish_transfer(Pipe::Control, Err(Fault::Io));
            }
            (Stage::DataIn, SEND) => self.send_control_data(),
            (Stage::DataOutHeld, ACCEPT) => self.enter(Stage::DataOut),
            (Stage::StatusIn, SEND) if self.memory.word(EP0_LEN) != 0 => {
                self.finish_transfer(Pipe::Control, Err(Fault::Overflow));
            }
            (Stage::StatusIn, SEND)
            | (Stage::StatusOut, ACCEPT)
            | (Stage::Status, FINISH_STATUS) => {
                self.finish_transfer(Pipe::Control, Ok(()));
            }
            _ => {}
        }
    }

    fn is_read_blocked(&self) -> bool {
        self.memory.get(SS_EVENT3) & BLOCKS_READS != 0 && self.memory.get(SETUP) == VENDOR_IN
    }

    fn receive_setup(&mut self) {
        let Some(setup) = self.port.front(Pipe::Control).and_then(|front| front.setup()) else {
            return;
        };
        self.memory.store(SETUP, &setup.to_bytes());
        self.memory.set(EP0_EVENT, SETUP_RECEIVED);
        self.control = Stage::Setup;
    }

    fn receive_control_data(&mut self) {
        let packet_size = self.by_speed(64, BUFFER_SIZE);
        let Some(transfer) = self.port.front(Pipe::Control) else { return };
        transfer.moved = transfer.buffer.len();
        if transfer.moved > packet_size {
            let detail = format_args!("{} bytes, in packets of {packet_size}", transfer.moved);
            self.violations.record("control-data-too-long", detail);
        }
        for packet in transfer.buffer.chunks(packet_size) {
            self.memory.store(CONTROL_BUFFER, packet);
        }
        self.memory.set_bits(EP0_EVENT, DATA_RECEIVED);
        self.enter(self.by_speed(Stage::StatusIn, Stage::BeforeStatus));
    }

    fn send_control_data(&mut self) {
        let packet_size = self.by_speed(64, BUFFER_SIZE);
        let len = self.memory.word(EP0_LEN).min(BUFFER_SIZE);
        let Some(transfer) = self.port.front(Pipe::Control) else { return };
        if let Err(fault) = transfer.receive(self.memory.load(CONTROL_BUFFER, len)) {
            self.finish_transfer(Pipe::Control, Err(fault));
        } else if len > 0 && len.is_multiple_of(packet_size) && transfer.remaining() > 0 {
            self.enter(Stage::Unterminated);
        } else {
            self.enter(self.by_speed(Stage::StatusOut, Stage::BeforeStatus));
        }
    }

    fn enter(&mut self, stage: Stage) {
        self.control = stage;
        self.agenda.set(Event::Control, self.now + CONTROL_STAGE);
    }

    fn by_speed<T>(&self, usb2: T, usb3: T) -> T {
        if self.wire_speed().is_super() { usb3 } else { usb2 }
    }
}
