//! The USB requests that tinygrad makes for a copy, aimed at a simulated card's engine.
//!
//! Requests, their order and their sizes are tinygrad's: its GPU commands are stood in for by the
//! engine's, padded to the same length. Python's own time is left out, which flatters it.

use std::time::Duration;

use crate::usb::{Buffer, Operation, Pipe, Request, Setup, Transport};
use crate::{Error, ErrorKind, Layer, Result};

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_POLLS: usize = 5_000;
const SECTOR: usize = 512;
const SLOT: usize = 16 << 10;
const SRAM_SIZE: usize = 512 << 10;
const HALF: usize = SRAM_SIZE / 2;

const SRAM: u64 = 0x20_0000;
const FENCE: u64 = 0x82_0800;
const FENCE_XDATA: u16 = 0xa800;
const TRIGGER: u64 = 0x82_200c;

const DOORBELL: u64 = 0x00;
const CREDIT_ADDRESS: u64 = 0x08;
/// Plain memory, where the GPU has its write pointer.
const WRITE_POINTER: u64 = 0x20;
const FIFO: u64 = 0x1_0000;
const FIFO_SIZE: u64 = 0x1_0000;

/// The dwords of the GPU's packets.
const POLL_DWORDS: usize = 6;
const COPY_DWORDS: usize = 7;
const WRITE_32_DWORDS: usize = 5;
const WRITE_64_DWORDS: usize = 6;
const SIGNAL_DWORDS: usize = 4;

/// One message to the engine.
struct Packets(Vec<u32>);

impl Packets {
    /// Starts with the wait for earlier work, whose first dword is the message's header.
    fn new() -> Self {
        Self(vec![0; POLL_DWORDS])
    }

    fn push(&mut self, dwords: usize, opcode: u32, bus: u64, operands: &[u32]) {
        let end = self.0.len() + dwords;
        self.0.extend([opcode, bus as u32, (bus >> 32) as u32].iter().chain(operands));
        self.0.resize(end, 0);
    }

    fn poll(&mut self, bus: u64, value: u32) {
        self.push(POLL_DWORDS, 1, bus, &[value]);
    }

    fn copy(&mut self, to_card: bool, bus: u64, card: usize, len: usize) {
        self.push(COPY_DWORDS, if to_card { 2 } else { 3 }, bus, &[len as u32, card as u32, 0]);
    }

    fn write(&mut self, dwords: usize, bus: u64, value: u32) {
        self.push(dwords, 4, bus, &[value]);
    }

    /// A signal that nobody waits for here.
    fn signal(&mut self) {
        self.0.extend([0; SIGNAL_DWORDS]);
    }
}

fn failure(what: impl Into<String>) -> Error {
    Error::new(Layer::Sim, ErrorKind::Device, what)
}

pub struct Baseline {
    usb: Box<dyn Transport>,
    /// The bus address of the engine's registers.
    registers: u64,
    written: u64,
}

impl Baseline {
    pub fn open(mut usb: Box<dyn Transport>, registers: u64) -> Result<Self> {
        usb.perform(Operation::Claim)?;
        let mut host = Self { usb, registers, written: 0 };
        host.write_card(CREDIT_ADDRESS, &[0; 8])?;
        host.zero_fence()?;
        Ok(host)
    }

    /// One buffer at a time, as tinygrad did until August 2026.
    pub fn upload_serial(&mut self, data: &[u8]) -> Result<()> {
        for (index, piece) in data.chunks(SRAM_SIZE).enumerate() {
            self.wait_for_fence(index)?;
            self.write_sram(0, piece)?;
            let mut packets = Packets::new();
            packets.copy(true, SRAM, index * SRAM_SIZE, piece.len());
            packets.write(SIGNAL_DWORDS, FENCE, index as u32 + 1);
            self.submit(packets)?;
        }
        self.wait_for_fence(data.len().div_ceil(SRAM_SIZE))
    }

    /// What tinygrad does once, before its first pipelined upload.
    pub fn prepare_pipeline(&mut self) -> Result<()> {
        self.zero_fence()?;
        [0, HALF].into_iter().try_for_each(|offset| self.write_sram(offset, &vec![0; HALF]))
    }

    /// Two halves in turn, each armed while the other is on the wire, as in tinygrad 0.14.0.
    pub fn upload_pipelined(&mut self, data: &[u8]) -> Result<()> {
        let pieces = || data.chunks(HALF - 4).enumerate();
        let padded = |piece: &[u8]| (piece.len() + 4).next_multiple_of(SECTOR);
        let marker = |index: usize| 0x55_0000 | index as u32;
        let mut packets = Packets::new();
        for (index, piece) in pieces() {
            let half = SRAM + (index % 2 * HALF) as u64;
            packets.poll(half + padded(piece) as u64 - 4, marker(index));
            packets.copy(true, half, index * (HALF - 4), piece.len());
            packets.write(WRITE_64_DWORDS, FENCE, index as u32 + 1);
        }
        packets.signal();
        self.submit(packets)?;
        for (index, piece) in pieces() {
            if index >= 2 {
                self.finish(Pipe::BulkOut)?;
            }
            let mut wire = piece.to_vec();
            wire.resize(padded(piece) - 4, 0);
            wire.extend(marker(index).to_le_bytes());
            self.start_arming(0, index % 2 * HALF, wire.len());
            self.start_fence_read();
            self.finish(Pipe::Control)?;
            if self.finish_fence_read()? + 1 < index {
                self.wait_for_fence(index - 1)?;
            }
            self.usb.submit(Request::BulkOut, wire.into());
        }
        (0..pieces().len().min(2)).try_for_each(|_| self.finish(Pipe::BulkOut).map(drop))?;
        self.wait_for_fence(pieces().len())
    }

    pub fn download(&mut self, data: &mut [u8]) -> Result<()> {
        for (index, piece) in data.chunks_mut(SRAM_SIZE).enumerate() {
            let length = piece.len().next_multiple_of(SECTOR);
            self.start_arming(1 << 15, 0, length);
            self.finish(Pipe::Control)?;
            let mut packets = Packets::new();
            packets.copy(false, SRAM, index * SRAM_SIZE, piece.len());
            packets.write(WRITE_32_DWORDS, TRIGGER, 0);
            packets.signal();
            self.submit(packets)?;
            self.usb.submit(Request::BulkIn { length }, Buffer::default());
            let received = self.finish(Pipe::BulkIn)?;
            piece.copy_from_slice(
                received.get(..piece.len()).ok_or_else(|| failure("a short download"))?,
            );
        }
        Ok(())
    }

    /// Three write streams: the packets, the write pointer and the doorbell.
    fn submit(&mut self, Packets(mut dwords): Packets) -> Result<()> {
        dwords[0] = 4 * (dwords.len() as u32 - 1);
        let bytes: Vec<u8> = dwords.into_iter().flat_map(u32::to_le_bytes).collect();
        let at = self.written % FIFO_SIZE;
        let (before_end, wrapped) = bytes.split_at(bytes.len().min((FIFO_SIZE - at) as usize));
        self.write_card(FIFO + at, before_end)?;
        if !wrapped.is_empty() {
            self.write_card(FIFO, wrapped)?;
        }
        self.written += bytes.len() as u64;
        self.write_card(WRITE_POINTER, &self.written.to_le_bytes())?;
        self.write_card(DOORBELL, &self.written.to_le_bytes())
    }

    fn write_card(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        let mut payload = (self.registers + offset).to_le_bytes().to_vec();
        payload.extend((data.len() as u32 / 4).to_le_bytes());
        self.start_control(0xf0, 0x0f60, 1, payload);
        self.finish(Pipe::Control)?;
        self.usb.submit(Request::BulkOut, data.into());
        self.finish(Pipe::BulkOut).map(drop)
    }

    fn write_sram(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        let mut wire = data.to_vec();
        wire.resize(data.len().next_multiple_of(SECTOR), 0);
        self.start_arming(0, offset, wire.len());
        self.finish(Pipe::Control)?;
        self.usb.submit(Request::BulkOut, wire.into());
        self.finish(Pipe::BulkOut).map(drop)
    }

    fn zero_fence(&mut self) -> Result<()> {
        (FENCE_XDATA..FENCE_XDATA + 8).try_for_each(|address| {
            self.start_control(0xe5, address, 0, Vec::new());
            self.finish(Pipe::Control).map(drop)
        })
    }

    fn wait_for_fence(&mut self, count: usize) -> Result<()> {
        for _ in 0..MOST_POLLS {
            self.start_fence_read();
            if self.finish_fence_read()? >= count {
                return Ok(());
            }
        }
        Err(failure(format!("the fence does not reach {count}")))
    }

    fn start_fence_read(&mut self) {
        let setup =
            Setup { request_type: 0xc0, request: 0xe4, value: FENCE_XDATA, index: 0, length: 8 };
        self.usb.submit(Request::Control { setup, timeout: TIMEOUT }, Buffer::default());
    }

    fn finish_fence_read(&mut self) -> Result<usize> {
        let fence =
            self.finish(Pipe::Control)?[..].try_into().map_err(|_| failure("a short fence"))?;
        Ok(u64::from_le_bytes(fence) as usize)
    }

    fn start_arming(&mut self, direction: u16, offset: usize, len: usize) {
        let slots = (len.div_ceil(SLOT) << 8 | (offset / SLOT)) as u16;
        self.start_control(0xf2, direction | (len / SECTOR) as u16, slots, Vec::new());
    }

    fn start_control(&mut self, request: u8, value: u16, index: u16, data: Vec<u8>) {
        let setup = Setup { request_type: 0x40, request, value, index, length: data.len() as u16 };
        self.usb.submit(Request::Control { setup, timeout: TIMEOUT }, data.into());
    }

    fn finish(&mut self, pipe: Pipe) -> Result<Buffer> {
        let done =
            self.usb.reap(pipe, TIMEOUT).ok_or_else(|| failure("a transfer does not end"))?;
        done.status.map_err(|fault| failure(format!("a transfer ended as {fault:?}")))?;
        Ok(done.buffer)
    }
}
