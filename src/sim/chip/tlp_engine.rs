//! The engine that sends one TLP of one dword and catches its completion.

use super::events::Event;
use super::regs::*;
use super::state::Chip;
use crate::sim::timing::{PROVEN_POSTING_GAP, TLP_ROUND_TRIP, TLP_TIMEOUT};
use crate::sim::tlp::{Answer, Tlp};

const SEND: u8 = 0x0F;

const FAILED: u8 = 0x01;
const COMPLETED: u8 = 0x02;
const SENT: u8 = 0x04;

impl Chip {
    pub(super) fn send_tlp(&mut self, command: u8) {
        if command != SEND {
            return self.violations.record("not-modelled", format_args!("B254 = {command:02X}"));
        }
        if self.is_wedged {
            return;
        }
        let tlp = Tlp {
            format_type: self.memory.get(TLP_TYPE),
            byte_enables: self.memory.get(TLP_BE),
            address: self.dword(TLP_ADDR_HI) << 32 | self.dword(TLP_ADDR_LO),
            data: self.dword(TLP_DATA) as u32,
        };
        if self.memory.get(TLP_LEN) != 1 {
            let detail = format_args!("B213 = {:02X} for {tlp:x?}", self.memory.get(TLP_LEN));
            self.violations.record("tlp-length", detail);
        }
        if self.answer.is_some() {
            let detail = format_args!("{tlp:x?} sent while a completion is outstanding");
            self.violations.record("tlp-engine-busy", detail);
        }
        let is_config = tlp.format_type & 0xBE == 0x04;
        let has_data = tlp.format_type & 0x40 != 0;
        self.tlps_sent += 1;
        self.memory.set_bits(TLP_STATUS, SENT);

        let stays_in_chip = is_config && tlp.address >> 24 <= 1;
        let answer = if stays_in_chip || self.memory.bank1[BANK1_TLP_ROUTE as usize] & 0x80 != 0 {
            let answer = self.fabric.send(self.now, tlp, &mut self.memory);
            self.after_fabric();
            if stays_in_chip && has_data {
                // It may have retrained the link.
                self.update_link();
            }
            answer
        } else if has_data && !is_config {
            Answer::Posted
        } else {
            Answer::Lost
        };
        let delay = match answer {
            Answer::Posted => return self.check_posting_pace(tlp),
            Answer::Completion { .. } => TLP_ROUND_TRIP,
            Answer::Lost => TLP_TIMEOUT,
        };
        self.answer = Some(answer);
        self.agenda.set(Event::Completion, self.now + delay);
    }

    pub(super) fn acknowledge_tlp(&mut self, flags: u8) {
        self.memory.clear_bits(TLP_STATUS, flags);
        if self.is_wedged && flags & FAILED != 0 {
            self.is_wedged = self.is_slot_powered();
        }
    }

    /// What the engine does when the link has no credits is unknown.
    fn check_posting_pace(&mut self, tlp: Tlp) {
        if self.now < self.posting_until {
            let detail = format_args!("{tlp:x?} within {PROVEN_POSTING_GAP} ns of the last write");
            self.violations.record("posted-too-fast", detail);
        }
        self.posting_until = self.now + PROVEN_POSTING_GAP;
    }

    pub fn awaits_completion(&self) -> bool {
        self.answer.is_some()
    }

    pub(super) fn complete_tlp(&mut self) {
        let Some(Answer::Completion { status, byte_count, data }) = self.answer.take() else {
            return self.memory.set_bits(TLP_STATUS, FAILED);
        };
        self.memory.set(CPL_STATUS, status << 5 | (byte_count >> 8) as u8 & 0x0F);
        self.memory.set(CPL_STATUS + 1, byte_count as u8);
        self.memory.set(CPL_FLAGS, data.is_some() as u8);
        if let Some(data) = data {
            self.memory.store(TLP_DATA, &data.to_be_bytes());
        }
        self.memory.set_bits(TLP_STATUS, COMPLETED);
    }

    fn dword(&self, address: u16) -> u64 {
        (self.memory.word(address) as u64) << 16 | self.memory.word(address + 2) as u64
    }
}
