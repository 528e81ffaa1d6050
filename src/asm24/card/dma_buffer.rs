//! A DMA buffer behind a bridge: one allocation of the chip's memory.
//!
//! How the host reaches its bytes depends on its [`DmaUse`]:
//!
//! | Use                    | Write                   | Read                                 |
//! |------------------------|-------------------------|--------------------------------------|
//! | `ToCard`               | an upload               | from the host's copy                 |
//! | `FromCard`             | refused                 | a download, after `prepare_read`     |
//! | `Bidirectional`        | an upload               | a download, after `prepare_read`     |
//! | `Polled`, `Completion` | through XDATA, bytewise | through XDATA                        |

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::session::{Session, Shared, Tenancy};
use super::sram_queue::SramQueue;
use crate::asm24::access::Traffic;
use crate::asm24::protocol::repeat;
use crate::asm24::sram::{OtherWriter, Pools, Sram, engine, window_address};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::{SECTOR, SRAM_BUS};
use crate::device::{DmaMemory, Segment, StreamMemory, TransferQueue};
use crate::remedy::Setting;
use crate::sync::lock;
use crate::usb::Assumption;
use crate::{DmaBuffer, DmaRequest, DmaUse, Error, Layer, Result};

struct ChipMemory {
    /// Declared first, so that it is dropped first. If this buffer is the function's last handle,
    /// that stops the card's DMA before the memory is free for another use.
    _tenancy: Arc<Tenancy>,
    allocation: Allocation,
    usage: DmaUse,
    /// Whether a DMA stream has used it, which leaves the host's copy of it out of date.
    has_streamed: AtomicBool,
}

/// A block of the chip's memory, which is free again once this is dropped.
struct Allocation {
    session: Shared,
    bus: u64,
}

pub(super) fn allocate(tenancy: &Arc<Tenancy>, request: DmaRequest) -> Result<DmaBuffer> {
    request.or_packed(|request| allocate_by(tenancy, request, Pools::take))
}

/// Polled memory for interrupt messages.
pub(super) fn allocate_mailboxes(tenancy: &Arc<Tenancy>, len: usize) -> Result<DmaBuffer> {
    allocate_by(tenancy, DmaRequest::new(len, DmaUse::Polled).aligned(4), Pools::take_mailboxes)
}

fn allocate_by(
    tenancy: &Arc<Tenancy>,
    request: DmaRequest,
    take: fn(&mut Pools, DmaRequest) -> Result<u64>,
) -> Result<DmaBuffer> {
    request.validate()?;
    let bus = {
        let mut session = lock(&tenancy.session);
        engine(&mut *session.traffic.slot.protocol)?;
        let bus = take(&mut session.sram.pools, request)?;
        session.note_dma(tenancy.function);
        let addresses = bus..bus + request.len.next_multiple_of(SECTOR) as u64;
        // Tells a simulator that overwriting what the card left here earlier is no violation.
        session.traffic.slot.protocol.port().assume(Assumption::Unwanted(addresses));
        bus
    };
    let memory = ChipMemory {
        _tenancy: tenancy.clone(),
        allocation: Allocation { session: tenancy.session.clone(), bus },
        usage: request.usage,
        has_streamed: AtomicBool::new(false),
    };
    if memory.is_polled() {
        memory.zero(request.len)?;
    }
    Ok(DmaBuffer::with_streams(Segment { address: bus, len: request.len }, memory))
}

impl ChipMemory {
    fn is_polled(&self) -> bool {
        matches!(self.usage, DmaUse::Polled | DmaUse::Completion)
    }

    fn in_sram(&self, offset: usize) -> usize {
        (self.allocation.bus - SRAM_BUS) as usize + offset
    }

    /// Zeroes a polled buffer. Each byte that is written costs a transfer, so bytes that are zero
    /// already are skipped.
    fn zero(&self, len: usize) -> Result<()> {
        let dirty = self.nonzero_offsets(len)?;
        dirty.iter().try_for_each(|&at| self.write(at, &[0]))?;
        // No host is known to have written the completion page. If it cannot, that is no error:
        // the card's write there still releases a download.
        let is_unproven = self.usage == DmaUse::Completion && !dirty.is_empty();
        if is_unproven && !self.nonzero_offsets(len)?.is_empty() {
            tracing::warn!(
                "the completion buffer at {:#x} could not be zeroed, so an old completion may pass \
                 for a new one; please send us the report of `usbpci selftest`",
                self.allocation.bus
            );
        }
        Ok(())
    }

    fn nonzero_offsets(&self, len: usize) -> Result<Vec<usize>> {
        let mut bytes = vec![0; len];
        self.read(0, &mut bytes)?;
        Ok(Vec::from_iter((0..len).filter(|&at| bytes[at] != 0)))
    }

    fn wrong_way(&self, verb: &str) -> Error {
        let (usage, bus) = (self.usage, self.allocation.bus);
        let message = format!("the host cannot {verb} the {usage:?} buffer at {bus:#x}");
        Error::unsupported(Layer::Dma, message)
            .advise(format!("allocate it as {}", Setting::BidirectionalUse))
    }
}

impl DmaMemory for ChipMemory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.write_batch(&[(offset, data)])
    }

    fn write_batch(&self, writes: &[(usize, &[u8])]) -> Result<()> {
        let Session { sram, traffic, .. } = &mut *lock(&self.allocation.session);
        let write_singly = |sram: &mut Sram, traffic: &mut Traffic| {
            writes.iter().try_for_each(|&(offset, data)| {
                sram.write_window(traffic, self.allocation.bus + offset as u64, data)
            })
        };
        let other_writer = match self.usage {
            DmaUse::FromCard => return Err(self.wrong_way("write")),
            DmaUse::Polled => return write_singly(sram, traffic),
            DmaUse::Completion => return sram.with_engine(traffic, write_singly),
            _ if self.has_streamed.load(Relaxed) => OtherWriter::Stream,
            DmaUse::ToCard => OtherWriter::None,
            DmaUse::Bidirectional => OtherWriter::Card,
        };
        let writes = Vec::from_iter(writes.iter().map(|&(at, data)| (self.in_sram(at), data)));
        sram.with_engine(traffic, |sram, traffic| sram.upload(traffic, &writes, other_writer))
    }

    fn prepare_read(&self, offset: usize, len: usize) -> Result<()> {
        match self.usage {
            DmaUse::ToCard => Err(self.wrong_way("fetch")),
            _ if self.is_polled() => Ok(()),
            _ => lock(&self.allocation.session).with_sram(|sram, traffic| {
                let range = self.in_sram(offset)..self.in_sram(offset + len);
                sram.prepare_read(traffic, self.allocation.bus, range)
            }),
        }
    }

    fn cancel_read(&self) {
        lock(&self.allocation.session)
            .with_sram(|sram, traffic| sram.cancel_read(traffic, self.allocation.bus));
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let Allocation { session, bus } = &self.allocation;
        let Session { sram, traffic, .. } = &mut *lock(session);
        match self.usage {
            _ if self.is_polled() => sram.read_window(traffic, bus + offset as u64, data)?,
            DmaUse::ToCard => sram.read_copy(traffic, self.in_sram(offset), data),
            _ => sram.read(traffic, *bus, self.in_sram(offset), data)?,
        }
        Ok(())
    }
}

impl StreamMemory for ChipMemory {
    fn open(&self, offset: usize) -> Result<Box<dyn TransferQueue>> {
        if !matches!(self.usage, DmaUse::ToCard | DmaUse::Bidirectional) {
            return Err(self.wrong_way("stream through"));
        }
        self.has_streamed.store(true, Relaxed);
        Ok(Box::new(SramQueue::new(self.allocation.session.clone(), self.in_sram(offset))))
    }

    fn read_count(&self, offset: usize, wanted: u8, patience: Duration) -> Result<u8> {
        let bus = self.allocation.bus + offset as u64;
        lock(&self.allocation.session)
            .with_sram(|sram, traffic| sram.read_count(traffic, bus, wanted, patience))
    }

    fn zero_byte(&self, offset: usize) -> Result<()> {
        let address = window_address(self.allocation.bus + offset as u64, 1)?;
        repeat(lock(&self.allocation.session).traffic.protocol()?, |protocol| {
            protocol.write_xdata(Bank::Main, address, &[0])
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Session { sram, traffic, .. } = &mut *lock(&self.session);
        sram.cancel_read(traffic, self.bus);
        sram.pools.release(self.bus);
    }
}
