//! The bulk endpoints. Each serves the firmware a packet at a time, or else the SRAM engine.

use super::events::Event;
use super::regs::*;
use super::state::Chip;
use crate::sim::spec::EarlyStream;
use crate::sim::timing::{self, NEVER};
use crate::usb::Pipe;

const FLUSH_IN: u8 = 0x01;
const ARM_IN: u8 = 0x02;
const FLUSH_OUT: u8 = 0x08;
const ARM_OUT: u8 = 0x10;

const PACKET_STORED: u8 = 0x02;
const PACKET_TAKEN: u8 = 0x08;

const BUFFER_SIZE: usize = 0x1000;
/// A packet left by an abandoned read, and the first of the next read.
const QUEUED_PACKETS: usize = 2;

pub(super) fn event(pipe: Pipe) -> Event {
    if pipe == Pipe::BulkOut { Event::BulkOut } else { Event::BulkIn }
}

impl Chip {
    pub(super) fn command_bulk(&mut self, command: u8) {
        if command & FLUSH_IN != 0 {
            self.bulk.in_packets.clear();
        }
        if command & FLUSH_OUT != 0 {
            self.bulk.out_armed = false;
            self.agenda.set(Event::LatePacket, NEVER);
        }
        self.bulk.out_armed |= command & ARM_OUT != 0;
        if command & ARM_IN != 0 && self.bulk.in_packets.len() < QUEUED_PACKETS {
            let len = self.memory.word(BULK_IN_LEN).min(BUFFER_SIZE);
            // With the cable out there is no packet size to exceed.
            if self.usb_speed().is_some_and(|speed| len > speed.bulk_packet()) {
                let detail = format_args!("bulk IN armed with {len} bytes");
                self.violations.record("more-than-a-packet", detail);
            }
            self.bulk.in_packets.push_back(self.memory.load(BULK_IN_BUFFER, len).to_vec());
        }
        self.plan_bulk();
    }

    /// Starts the next piece of data on each endpoint that is free and has one.
    pub(super) fn plan_bulk(&mut self) {
        let is_raw_mode = self.memory.get(USB_ADDR) & 0x80 != 0 && self.memory.get(MSC_CTRL) == 0;
        if !is_raw_mode || self.usb.whole_transfers {
            return;
        }
        self.plan(Pipe::BulkOut);
        self.plan(Pipe::BulkIn);
    }

    fn plan(&mut self, pipe: Pipe) {
        let Some(transfer) = self.port.front(pipe) else { return };
        let (ready, remaining) = (transfer.ready, transfer.remaining());
        if self.agenda.has(event(pipe)) {
            return;
        }
        if transfer.goes_astray {
            return self.agenda.set(event(pipe), ready.max(self.now));
        }
        if let Some(piece) = self.raw_packet(pipe).or_else(|| self.sram.next_piece(pipe)) {
            let duration = timing::on_the_wire(self.wire_speed(), piece.min(remaining));
            self.agenda.set(event(pipe), ready.max(self.now) + duration);
        }
    }

    /// The size of the packet that the firmware has armed `pipe` for.
    fn raw_packet(&self, pipe: Pipe) -> Option<usize> {
        match pipe {
            Pipe::BulkOut => self.bulk.out_armed.then(|| self.wire_speed().bulk_packet()),
            _ => self.bulk.in_packets.front().map(Vec::len),
        }
    }

    /// A piece of data has crossed the wire.
    pub(super) fn move_bulk(&mut self, pipe: Pipe) {
        if self.usb.whole_transfers {
            return;
        }
        if self.port.front(pipe).is_some_and(|it| std::mem::take(&mut it.goes_astray)) {
            self.mishandle_packet(pipe);
            return self.plan_bulk();
        }
        let (raw, sram) = (self.raw_packet(pipe), self.sram.next_piece(pipe));
        if raw.is_some() && sram.is_some() {
            let detail = format!("endpoint {:02x} is armed for both", pipe.endpoint());
            self.violations.record("stream-and-sram", detail);
        }
        match (pipe, raw, sram) {
            (Pipe::BulkOut, Some(size), _) => self.store_packet(size),
            (Pipe::BulkOut, None, Some(piece)) => self.upload(piece),
            (_, Some(_), _) => self.send_packet(),
            (_, None, Some(piece)) => self.download(piece),
            (_, None, None) => {}
        }
        self.plan_bulk();
    }

    /// Counts a packet that was offered together with its stream's request.
    pub fn mishandles_early_packet(&mut self) -> bool {
        let is_due = self.dock.early_stream_after == 0;
        self.dock.early_stream_after = self.dock.early_stream_after.saturating_sub(1);
        is_due && self.dock.early_stream != EarlyStream::Held
    }

    fn mishandle_packet(&mut self, pipe: Pipe) {
        let (size, is_dropped) =
            (self.wire_speed().bulk_packet(), self.dock.early_stream == EarlyStream::Dropped);
        let Some(transfer) = self.port.front(pipe) else { return };
        let len = size.min(transfer.remaining());
        if pipe == Pipe::BulkIn {
            let stale = self.memory.load(BULK_IN_BUFFER, if is_dropped { 0 } else { len });
            let status = transfer.receive(stale);
            return self.finish_transfer(pipe, status);
        }
        let packet = transfer.buffer[..len].to_vec();
        transfer.moved += len;
        if transfer.remaining() == 0 {
            self.finish_transfer(pipe, Ok(()));
        }
        if !is_dropped {
            self.store_sram(0, &packet);
        }
    }

    fn store_packet(&mut self, size: usize) {
        let Some(transfer) = self.port.front(Pipe::BulkOut) else { return };
        let len = size.min(transfer.remaining());
        self.memory.store(BULK_OUT_BUFFER, &transfer.buffer[transfer.moved..][..len]);
        self.memory.store(BULK_OUT_LEN, &(len as u16).to_be_bytes());
        self.bulk.out_armed = false;
        transfer.moved += len;
        if transfer.remaining() > 0 {
            return self.report_packet();
        }
        self.agenda.set(Event::LatePacket, self.now + self.hazards.last_packet_delay());
        self.finish_transfer(Pipe::BulkOut, Ok(()));
    }

    pub(super) fn report_packet(&mut self) {
        self.raise_bulk_event(PACKET_STORED);
    }

    fn send_packet(&mut self) {
        let Some(packet) = self.bulk.in_packets.pop_front() else { return };
        if self.bulk.in_packets.is_empty() && self.bytes(BULK_IN_BUFFER, packet.len()) != packet {
            let detail = "the buffer at 8000 changed before the host took its packet";
            self.violations.record("packet-overwritten", detail);
        }
        self.raise_bulk_event(PACKET_TAKEN);
        let Some(transfer) = self.port.front(Pipe::BulkIn) else { return };
        let status = transfer.receive(&packet);
        if transfer.remaining() == 0 || self.ends_short(packet.len()) {
            self.finish_transfer(Pipe::BulkIn, status);
        }
    }

    /// Whether `len` bytes end with a short packet.
    pub(super) fn ends_short(&self, len: usize) -> bool {
        len == 0 || !len.is_multiple_of(self.wire_speed().bulk_packet())
    }

    fn raise_bulk_event(&mut self, bit: u8) {
        if self.memory.get(BULK_IRQ_CFG) == 0xF0 {
            self.memory.set_bits(BULK_EVENT, bit);
        }
    }
}
