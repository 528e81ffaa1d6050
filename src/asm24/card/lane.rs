//! A stream's queue to the SRAM. Its transfers go past the host's copy of the SRAM, which is
//! safe because a ring is whole slots, and no other write fills itself out from those.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::session::Shared;
use crate::Result;
use crate::asm24::protocol::{Owner, UploadRing};
use crate::asm24::sram::{engine, window_address};
use crate::asm24::wire::sram_map::SECTOR;
use crate::device::{Abilities, Crossover, Fence, Gate, Lane, Parcel, Part};
use crate::sync::lock;
use crate::usb::Buffer;

pub(super) struct SramLane {
    session: Shared,
    owner: Owner,
    /// The ring's offset in the SRAM.
    start: usize,
    /// Whether the session's armed download is this lane's.
    is_armed: bool,
}

impl SramLane {
    pub fn new(session: Shared, start: usize) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self { session, owner: Owner(OPENED.fetch_add(1, Relaxed)), start, is_armed: false }
    }
}

fn in_xdata(gate: Gate) -> Result<(u16, u8)> {
    Ok((window_address(gate.address, 1)?, gate.value))
}

impl Lane for SramLane {
    fn allocate(&mut self, capacity: usize) -> Buffer {
        lock(&self.session).traffic.slot.protocol.port().allocate(capacity)
    }

    fn crossover(&mut self) -> Crossover {
        let never = Crossover { write: usize::MAX, read: usize::MAX };
        lock(&self.session).traffic.slot.protocol.sram().map_or(never, |engine| engine.crossover())
    }

    fn abilities(&mut self) -> Abilities {
        let mut session = lock(&self.session);
        let engine = session.traffic.slot.protocol.sram();
        let mut abilities = engine.map(|engine| engine.abilities()).unwrap_or_default();
        abilities.overlaps_uploads &= !session.sram.loses_starts;
        abilities
    }

    fn distrust_overlap(&mut self) {
        lock(&self.session).sram.loses_starts = true;
    }

    fn send(
        &mut self,
        parcels: &mut VecDeque<Parcel>,
        most: usize,
        fence: Option<Fence>,
    ) -> Result<()> {
        let fence = fence.map(|fence| window_address(fence.address, 1).map(|at| (at, fence)));
        let ring = UploadRing { owner: self.owner, start: self.start, fence: fence.transpose()? };
        let offset = self.start + parcels.front().map_or(0, |parcel| parcel.offset);
        let mut session = lock(&self.session);
        session.traffic.drain()?;
        session.sram.require_unarmed()?;
        engine(&mut *session.traffic.slot.protocol)?
            .start_uploads(ring, parcels, most)
            .map_err(|error| error.context(format_args!("uploading to SRAM offset {offset:#x}")))
    }

    fn lead(&self) -> usize {
        self.start
    }

    fn prepare(&mut self, offset: usize, len: usize) -> Result<()> {
        lock(&self.session).with_sram(|sram, traffic| {
            sram.arm_download(traffic, self.start + offset..self.start + offset + len)
        })?;
        self.is_armed = true;
        Ok(())
    }

    fn fetch(
        &mut self,
        offset: usize,
        parts: &mut VecDeque<Part>,
        gate: Option<Gate>,
        timeout: Duration,
    ) -> Result<()> {
        let mut lead = self.start + offset;
        for part in parts.iter_mut() {
            part.len = (std::mem::take(&mut lead) + part.len).next_multiple_of(SECTOR);
        }
        let gate = gate.map(in_xdata).transpose()?;
        let mut session = lock(&self.session);
        session.traffic.drain()?;
        if gate.is_some() {
            session.sram.require_unarmed()?;
        }
        engine(&mut *session.traffic.slot.protocol)?
            .start_download(self.owner, parts, gate, timeout)?;
        (session.sram.armed, self.is_armed) = (None, false);
        Ok(())
    }

    fn open_gate(&mut self, gate: Gate) -> Result<()> {
        let mut session = lock(&self.session);
        session.traffic.drain()?;
        engine(&mut *session.traffic.slot.protocol)?.open_gate(in_xdata(gate)?)
    }

    fn collect(&mut self, wait: bool) -> Result<Option<Buffer>> {
        let mut session = lock(&self.session);
        session
            .traffic
            .slot
            .protocol
            .sram()
            .map_or(Ok(None), |engine| engine.collect(self.owner, wait))
    }

    fn cancel(&mut self) {
        if std::mem::take(&mut self.is_armed) {
            lock(&self.session).with_sram(|sram, traffic| sram.disarm(traffic));
        }
        while !matches!(self.collect(true), Ok(None)) {}
    }
}

impl Drop for SramLane {
    fn drop(&mut self) {
        self.cancel();
    }
}
