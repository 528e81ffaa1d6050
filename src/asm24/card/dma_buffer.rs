//! One allocation of the chip's DMA memory.

use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use super::lane::SramLane;
use super::session::Shared;
use crate::asm24::sram::{Pools, engine, window_address};
use crate::asm24::wire::sram_map::SRAM_BUS;
use crate::device::{DmaMemory, Lane, Lanes, Segment};
use crate::sync::lock;
use crate::{DmaBuffer, DmaRequest, DmaUse, Error, Layer, Result};

const ORDER_OF_A_READ: &str = "call `prepare_read` on this range first, then have the card write \
    the data and after it a `DmaUse::Completion` buffer, and then read; for a few bytes that are \
    read at any time, allocate `DmaUse::Polled`";

/// How far the last `prepare_read` has come. Ranges are offsets in the SRAM.
enum Readback {
    None,
    Armed(Range<usize>),
    Fetched(Range<usize>),
}

struct ChipMemory {
    session: Shared,
    bus: u64,
    usage: DmaUse,
    /// Locked before the session.
    readback: Mutex<Readback>,
}

pub(super) fn allocate(session: &Shared, request: DmaRequest) -> Result<DmaBuffer> {
    allocate_by(session, request, Pools::take)
}

/// Polled memory for interrupt messages.
pub(super) fn allocate_mailboxes(session: &Shared, len: usize) -> Result<DmaBuffer> {
    allocate_by(session, DmaRequest::new(len, DmaUse::Polled).aligned(4), Pools::take_mailboxes)
}

fn allocate_by(
    session: &Shared,
    request: DmaRequest,
    take: fn(&mut Pools, DmaRequest) -> Result<u64>,
) -> Result<DmaBuffer> {
    request.validate()?;
    let bus = {
        let mut session = lock(session);
        engine(&mut *session.traffic.slot.protocol)?;
        take(&mut session.sram.pools, request)?
    };
    let readback = Mutex::new(Readback::None);
    let memory = ChipMemory { session: session.clone(), bus, usage: request.usage, readback };
    if memory.is_polled() {
        memory.zero(request.len)?;
    }
    Ok(DmaBuffer::with_lanes(Segment { address: bus, len: request.len }, memory))
}

impl ChipMemory {
    fn is_polled(&self) -> bool {
        matches!(self.usage, DmaUse::Polled | DmaUse::Completion)
    }

    fn in_sram(&self, offset: usize, len: usize) -> Range<usize> {
        let start = (self.bus - SRAM_BUS) as usize + offset;
        start..start + len
    }

    /// A write costs a transfer for each byte, so only the bytes that need it are written.
    fn zero(&self, len: usize) -> Result<()> {
        let mut old = vec![0; len];
        self.read(0, &mut old)?;
        (0..len).filter(|&at| old[at] != 0).try_for_each(|at| self.write(at, &[0]))
    }

    fn wrong_way(&self, verb: &str) -> Error {
        let message =
            format!("the host cannot {verb} the {:?} buffer at {:#x}", self.usage, self.bus);
        Error::unsupported(Layer::Dma, message).advise("allocate it as `DmaUse::Bidirectional`")
    }
}

impl DmaMemory for ChipMemory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        match self.usage {
            DmaUse::FromCard => Err(self.wrong_way("write")),
            _ if self.is_polled() => lock(&self.session).with_sram(|sram, traffic| {
                sram.write_window(traffic, self.bus + offset as u64, data)
            }),
            _ => lock(&self.session).with_sram(|sram, traffic| {
                sram.upload(traffic, self.in_sram(offset, 0).start, data)
            }),
        }
    }

    fn prepare_read(&self, offset: usize, len: usize) -> Result<()> {
        match self.usage {
            DmaUse::ToCard => return Err(self.wrong_way("fetch")),
            _ if self.is_polled() => return Ok(()),
            _ => {}
        }
        let mut readback = lock(&self.readback);
        let mut session = lock(&self.session);
        if let Readback::Armed(_) = std::mem::replace(&mut *readback, Readback::None) {
            session.with_sram(|sram, traffic| sram.disarm(traffic));
        }
        session.with_sram(|sram, traffic| sram.arm_download(traffic, self.in_sram(offset, len)))?;
        *readback = Readback::Armed(self.in_sram(offset, len));
        Ok(())
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let mut readback = lock(&self.readback);
        let mut session = lock(&self.session);
        if self.is_polled() {
            return session.with_sram(|sram, traffic| {
                sram.read_window(traffic, self.bus + offset as u64, data)
            });
        }
        let wanted = self.in_sram(offset, data.len());
        let covers = |range: &Range<usize>| range.start <= wanted.start && wanted.end <= range.end;
        match &*readback {
            _ if self.usage == DmaUse::ToCard => {}
            Readback::Fetched(range) if covers(range) => {}
            Readback::Armed(range) if covers(range) => {
                let range = range.clone();
                *readback = Readback::None;
                session
                    .with_sram(|sram, traffic| sram.download(traffic))
                    .inspect_err(|_| session.with_sram(|sram, traffic| sram.disarm(traffic)))?;
                *readback = Readback::Fetched(range);
            }
            _ => {
                let bus = self.bus + offset as u64;
                window_address(bus, data.len()).map_err(|error| error.advise(ORDER_OF_A_READ))?;
                session.with_sram(|sram, traffic| sram.read_window(traffic, bus, data))?;
                session.sram.shadow()[wanted].copy_from_slice(data);
                return Ok(());
            }
        }
        data.copy_from_slice(&session.sram.shadow()[wanted]);
        Ok(())
    }
}

impl Lanes for ChipMemory {
    fn open(&self, offset: usize) -> Result<Box<dyn Lane>> {
        if !matches!(self.usage, DmaUse::ToCard | DmaUse::Bidirectional) {
            return Err(self.wrong_way("stream through"));
        }
        Ok(Box::new(SramLane::new(self.session.clone(), self.in_sram(offset, 0).start)))
    }

    fn read_count(&self, offset: usize, wanted: u8, patience: Duration) -> Result<u8> {
        let bus = self.bus + offset as u64;
        lock(&self.session)
            .with_sram(|sram, traffic| sram.read_count(traffic, bus, wanted, patience))
    }
}

impl Drop for ChipMemory {
    fn drop(&mut self) {
        let is_armed = matches!(*lock(&self.readback), Readback::Armed(_));
        let mut session = lock(&self.session);
        if is_armed {
            session.with_sram(|sram, traffic| sram.disarm(traffic));
        }
        session.sram.pools.release(self.bus);
    }
}
