//! The engine that moves sectors between the bulk endpoints and the SRAM, with no firmware.

use super::blocks::{Engine, Job};
use super::events::Event;
use super::memory::ENGINE_COMMANDS;
use super::regs::*;
use super::sram_map::{SECTOR, SLOT, SLOTS};
use super::state::Chip;
use crate::sim::spec::EarlyData;
use crate::sim::timing::NEVER;
use crate::usb::Pipe;

/// Hosts arm one transfer ahead at most; the limit only bounds memory.
const QUEUED_JOBS: usize = 32;

impl Chip {
    pub(super) fn arm_sram(&mut self) {
        let pipe = match self.memory.get(SRAM_CMD) {
            0x03 => Pipe::BulkOut,
            0x02 => Pipe::BulkIn,
            other => {
                return self.violations.record("sram-setup", format_args!("C412 = {other:02X}"));
            }
        };
        let first = usize::from(self.memory.get(SRAM_SLOT));
        let slots = usize::from(self.memory.get(SRAM_END)).saturating_sub(first);
        let sectors = self.memory.word(SECTOR_COUNT);
        let job = format_args!("{sectors} sectors in {slots} slots from slot {first}");
        if sectors == 0 || sectors * SECTOR > slots * SLOT || first + slots > SLOTS {
            self.violations.record("sram-range", job);
        } else if self.memory.word(SECTOR_SIZE) != SECTOR
            || usize::from(self.memory.get(SRAM_FIRST)) != 0x80 | first
            || self.memory.get(SRAM_RESET) != 0
        {
            self.violations.record("sram-setup", job);
        } else if pipe == Pipe::BulkIn && first != 0 {
            self.violations.record("download-slot", job);
        }
        let mut lost = 0;
        let is_early = self.sram.is_busy();
        if is_early {
            // tinygrad overlaps uploads on real docks. Those are judged when the card reads them.
            if pipe == Pipe::BulkIn || self.sram.jobs.iter().any(|job| job.pipe == Pipe::BulkIn) {
                self.record_tolerated("early-rearm", format_args!("{job}, with the engine busy"));
            }
            lost = self.hazards.sectors_lost() * SECTOR;
        } else if pipe == Pipe::BulkOut && self.offered(pipe).is_some() {
            match self.dock.early_data {
                EarlyData::Unknown => self.violations.record(
                    "data-before-arming",
                    format_args!("{job}; early-data=held assumes that the chip supports it"),
                ),
                EarlyData::Held => {}
                EarlyData::Lost => lost = SECTOR,
            }
        }
        self.memory.bank0[ENGINE_COMMANDS].fill(self.hazards.garbage());
        self.show_card(ENGINE_COMMANDS.start, ENGINE_COMMANDS.len());
        if sectors > 0 && self.sram.jobs.len() < QUEUED_JOBS {
            let (start, span, len) = (first * SLOT, slots.max(1) * SLOT, sectors * SECTOR);
            let released = pipe == Pipe::BulkOut;
            self.sram.jobs.push_back(Job {
                pipe,
                start,
                span,
                len,
                moved: 0,
                lost,
                is_early,
                released,
            });
            self.plan_bulk();
        }
    }

    pub(super) fn reset_sram_if_asked(&mut self) {
        if self.memory.get(SRAM_RESET) & 0x09 != 0 {
            self.sram = Engine::default();
            self.agenda.set(Event::Landing, NEVER);
        }
    }

    /// The card has written to the completion queue. A write before arming is forgotten.
    pub(super) fn trigger_download(&mut self) {
        if let Some(job) = self.sram.jobs.iter_mut().find(|job| !job.released) {
            job.released = true;
            self.plan_bulk();
        }
    }

    pub(super) fn upload(&mut self, piece: usize) {
        self.land_upload();
        let (Some(transfer), Some(job)) =
            (self.port.front(Pipe::BulkOut), self.sram.jobs.front_mut())
        else {
            return;
        };
        let len = piece.min(transfer.remaining());
        let lost = job.lost.saturating_sub(job.moved).min(len);
        let data = &transfer.buffer[transfer.moved..][lost..len];
        let position = job.position() + lost;
        if job.moved.is_multiple_of(SLOT) {
            let is_start = job.moved == 0;
            self.memory.unchecked[job.position() / SLOT] = is_start && job.is_early && self.strict;
            self.lost_starts += u64::from(is_start && lost > 0);
        }
        job.moved += len;
        let (job_len, job_ended) = (job.len, job.moved == job.len);
        if job_ended {
            self.sram.tail.extend_from_slice(data);
            self.sram.tail_position = position;
            self.sram.jobs.pop_front();
            self.agenda.set(Event::Landing, self.now + self.hazards.landing_delay());
        } else {
            self.memory.land(position, data);
        }
        transfer.moved += len;
        let (sent, transfer_ended) = (transfer.buffer.len(), transfer.remaining() == 0);
        if job_ended != transfer_ended && self.ends_short(if job_ended { job_len } else { sent }) {
            let detail = format_args!("{sent} bytes sent to an engine armed for {job_len}");
            self.violations.record("sram-length", detail);
        }
        if transfer_ended {
            self.finish_transfer(Pipe::BulkOut, Ok(()));
        }
        if !job_ended {
            self.show_card(usize::from(SRAM_WINDOW) + position, len - lost);
        }
    }

    pub(super) fn land_upload(&mut self) {
        let tail = std::mem::take(&mut self.sram.tail);
        if !tail.is_empty() {
            self.store_sram(self.sram.tail_position, &tail);
        }
    }

    pub(super) fn download(&mut self, piece: usize) {
        let packet = self.wire_speed().bulk_packet();
        let (Some(transfer), Some(job)) =
            (self.port.front(Pipe::BulkIn), self.sram.jobs.front_mut())
        else {
            return;
        };
        // The engine sends whole packets, whatever room the host has.
        let len = piece.min(transfer.remaining().min(SLOT).next_multiple_of(packet));
        let status = transfer.receive(&self.memory.sram()[job.position()..][..len]);
        job.moved += len;
        if job.moved == job.len {
            self.sram.jobs.pop_front();
        }
        if transfer.remaining() == 0 || self.ends_short(len) {
            self.finish_transfer(Pipe::BulkIn, status);
        }
    }
}
