//! A [`TransferQueue`] for back ends that have none of their own, made of a DMA buffer's ordinary
//! reads and writes. Each transfer is over when the call that starts it returns.

use std::collections::VecDeque;
use std::time::Duration;

use crate::device::{
    Abilities, Crossover, Fence, Gate, InTransfer, MARKER, OutTransfer, TransferQueue,
};
use crate::usb::Buffer;
use crate::{Clock, DmaBuffer, Result};

/// Assumed for a card in a slot: 10 µs to start a copy and hear of it, against 1.6 GB/s of
/// combined writes and 1 µs for each 8 bytes read.
const CROSSOVER: Crossover = Crossover { write: 16 << 10, read: 80 };

/// The back end's own transfer queue to `memory`, or else a blocking one. `signals` is the polled
/// memory that holds the fence, at its start, and the gates.
pub(super) fn open_queue(
    memory: &DmaBuffer,
    signals: Option<&DmaBuffer>,
    clock: Clock,
) -> Result<Box<dyn TransferQueue>> {
    if let Some(queue) = memory.open_queue()? {
        return Ok(queue);
    }
    Ok(Box::new(BlockingQueue {
        memory: memory.view(0, memory.len())?,
        signals: signals.map(|signals| signals.view(0, signals.len())).transpose()?,
        clock,
        ended: VecDeque::new(),
    }))
}

struct BlockingQueue {
    memory: DmaBuffer,
    signals: Option<DmaBuffer>,
    clock: Clock,
    /// The buffers of the transfers that have not been collected.
    ended: VecDeque<Buffer>,
}

impl TransferQueue for BlockingQueue {
    fn allocate(&mut self, capacity: usize) -> Buffer {
        Buffer::with_capacity(capacity)
    }

    fn crossover(&mut self) -> Crossover {
        CROSSOVER
    }

    fn abilities(&mut self) -> Abilities {
        Abilities::default()
    }

    fn send(
        &mut self,
        transfers: &mut VecDeque<OutTransfer>,
        _: usize,
        fence: Option<Fence>,
    ) -> Result<()> {
        let Some(&OutTransfer { offset, ref bytes, after, .. }) = transfers.front() else {
            return Ok(());
        };
        let mut marker = bytes.len();
        if let Some((signals, mut fence)) = self.signals.as_ref().zip(fence) {
            if !fence.reaches(&self.clock, after, || signals.read_count(after, Duration::ZERO))? {
                return Err(fence.stuck(after));
            }
            marker -= MARKER;
        }
        // One write may store its bytes in any order, so the marker gets a later write of its own.
        self.memory.write(offset, &bytes[..marker])?;
        self.memory.write(offset + marker, &bytes[marker..])?;
        self.ended.extend(transfers.pop_front().map(|transfer| transfer.bytes));
        Ok(())
    }

    fn lead(&self) -> usize {
        0
    }

    fn prepare(&mut self, offset: usize, len: usize) -> Result<()> {
        self.memory.prepare_read(offset, len)
    }

    fn fetch(
        &mut self,
        mut offset: usize,
        transfers: &mut VecDeque<InTransfer>,
        gate: Option<Gate>,
        _: Duration,
    ) -> Result<()> {
        if let Some(gate) = gate {
            self.prepare(offset, transfers.iter().map(|transfer| transfer.len).sum())?;
            self.open_gate(gate)?;
        }
        for InTransfer { len, mut into } in transfers.drain(..) {
            into.resize(len);
            self.memory.read(offset, &mut into)?;
            self.ended.push_back(into);
            offset += len;
        }
        Ok(())
    }

    fn open_gate(&mut self, Gate { address, value }: Gate) -> Result<()> {
        self.signals.iter().try_for_each(|signals| {
            signals.write((address - signals.bus_address()) as usize, &[value])
        })
    }

    fn collect(&mut self, _: bool) -> Result<Option<Buffer>> {
        Ok(self.ended.pop_front())
    }

    fn cancel(&mut self) -> Result<Vec<Buffer>> {
        Ok(self.ended.drain(..).collect())
    }
}
