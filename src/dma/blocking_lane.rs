//! A lane made of a DMA buffer's ordinary reads and writes.

use std::collections::VecDeque;
use std::time::Duration;

use super::upload_plan::MARKER;
use crate::device::{Abilities, Crossover, Fence, Gate, Lane, Parcel, Part};
use crate::usb::Buffer;
use crate::{Clock, DmaBuffer, Result};

/// Assumed for a card in a slot: 10 µs to start a copy and hear of it, against 1.6 GB/s of
/// combined writes and 1 µs for each 8 bytes read.
const CROSSOVER: Crossover = Crossover { write: 16 << 10, read: 80 };

/// The back end's own lane to `memory`, or else a blocking one. `signals` starts with the fence.
pub(super) fn open_lane(
    memory: &DmaBuffer,
    signals: Option<&DmaBuffer>,
    clock: Clock,
) -> Result<Box<dyn Lane>> {
    if let Some(lane) = memory.open_lane()? {
        return Ok(lane);
    }
    Ok(Box::new(BlockingLane {
        memory: memory.view(0, memory.len())?,
        signals: signals.map(|signals| signals.view(0, signals.len())).transpose()?,
        clock,
        ended: VecDeque::new(),
    }))
}

struct BlockingLane {
    memory: DmaBuffer,
    signals: Option<DmaBuffer>,
    clock: Clock,
    ended: VecDeque<Buffer>,
}

impl Lane for BlockingLane {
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
        parcels: &mut VecDeque<Parcel>,
        _: usize,
        fence: Option<Fence>,
    ) -> Result<()> {
        let Some(Parcel { offset, bytes, after, .. }) = parcels.pop_front() else { return Ok(()) };
        let mut marker = bytes.len();
        if let Some((signals, mut fence)) = self.signals.as_ref().zip(fence) {
            if !fence.reaches(&self.clock, after, || signals.read_count(after, Duration::ZERO))? {
                return Err(fence.stuck(after));
            }
            marker -= MARKER;
        }
        // One write may store its bytes in any order.
        self.memory.write(offset, &bytes[..marker])?;
        self.memory.write(offset + marker, &bytes[marker..])?;
        self.ended.push_back(bytes);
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
        parts: &mut VecDeque<Part>,
        gate: Option<Gate>,
        _: Duration,
    ) -> Result<()> {
        if let Some(gate) = gate {
            self.prepare(offset, parts.iter().map(|part| part.len).sum())?;
            self.open_gate(gate)?;
        }
        for Part { len, mut into } in parts.drain(..) {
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

    fn cancel(&mut self) {
        self.ended.clear();
    }
}
