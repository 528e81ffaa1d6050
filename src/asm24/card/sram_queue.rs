//! A DMA stream's [`TransferQueue`] to the bridge's SRAM.
//!
//! Each call takes the bridge's lock, sends any combined writes if the order matters, turns offsets
//! in the staging memory into the chip's addresses, and passes on to the firmware's SRAM engine.
//!
//! These transfers do not update the host's copy of the SRAM, from which a DMA buffer's uploads are
//! padded. That is safe because the staging memory is whole slots, so the padding of another buffer
//! never reaches into it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::session::Shared;
use crate::Result;
use crate::asm24::protocol::{Owner, Shortcut, UploadRing};
use crate::asm24::sram::{engine, window_address};
use crate::asm24::wire::sram_map::SECTOR;
use crate::device::{Abilities, Crossover, Fence, Gate, InTransfer, OutTransfer, TransferQueue};
use crate::sync::lock;
use crate::usb::Buffer;

pub(super) struct SramQueue {
    session: Shared,
    owner: Owner,
    /// The offset of the staging memory in the SRAM.
    start: usize,
    /// Whether the download that is armed was prepared by this queue.
    is_armed: bool,
    /// What `cancel` hands back: the buffer of each failed transfer, or `None` where it was lost.
    spoilt: Vec<Option<Buffer>>,
}

impl SramQueue {
    pub fn new(session: Shared, start: usize) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let owner = Owner(OPENED.fetch_add(1, Relaxed));
        Self { session, owner, start, is_armed: false, spoilt: Vec::new() }
    }
}

fn in_xdata(gate: Gate) -> Result<(u16, u8)> {
    Ok((window_address(gate.address, 1)?, gate.value))
}

impl TransferQueue for SramQueue {
    fn allocate(&mut self, capacity: usize) -> Buffer {
        lock(&self.session).traffic.slot.protocol.port().allocate(capacity)
    }

    fn crossover(&mut self) -> Crossover {
        let never = Crossover { write: usize::MAX, read: usize::MAX };
        lock(&self.session).traffic.slot.protocol.sram().map_or(never, |engine| engine.crossover())
    }

    fn abilities(&mut self) -> Abilities {
        let protocol = &mut lock(&self.session).traffic.slot.protocol;
        let mut abilities = protocol.sram().map(|engine| engine.abilities()).unwrap_or_default();
        // Overlap needs no trial first, because the card checks the start of each piece. It is on
        // unless this dock is known to lose starts.
        abilities.overlaps_uploads &=
            protocol.journal().verdicts.get(Shortcut::Overlap) != Some(false);
        abilities
    }

    fn distrust_overlap(&mut self) {
        let protocol = &mut lock(&self.session).traffic.slot.protocol;
        protocol.journal().verdicts.record(Shortcut::Overlap, false);
    }

    fn send(
        &mut self,
        transfers: &mut VecDeque<OutTransfer>,
        most: usize,
        fence: Option<Fence>,
    ) -> Result<()> {
        let fence = fence.map(|fence| window_address(fence.address, 1).map(|at| (at, fence)));
        let ring = UploadRing { owner: self.owner, start: self.start, fence: fence.transpose()? };
        let offset = self.start + transfers.front().map_or(0, |transfer| transfer.offset);
        let mut session = lock(&self.session);
        session.traffic.drain()?;
        session.sram.require_unarmed()?;
        engine(&mut *session.traffic.slot.protocol)?
            .start_uploads(ring, transfers, most)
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
        transfers: &mut VecDeque<InTransfer>,
        gate: Option<Gate>,
        timeout: Duration,
    ) -> Result<()> {
        // The bridge sends from the start of its SRAM, so the first transfer also brings all that
        // lies before the piece.
        let mut lead = self.start + offset;
        for transfer in transfers.iter_mut() {
            transfer.len = (std::mem::take(&mut lead) + transfer.len).next_multiple_of(SECTOR);
        }
        let gate = gate.map(in_xdata).transpose()?;
        let mut session = lock(&self.session);
        session.traffic.drain()?;
        if gate.is_some() {
            session.sram.require_unarmed()?;
        }
        engine(&mut *session.traffic.slot.protocol)?
            .start_download(self.owner, transfers, gate, timeout)?;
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
        let protocol = &mut session.traffic.slot.protocol;
        let outcome = protocol.sram().map_or(Ok(None), |engine| engine.collect(self.owner, wait));
        outcome.inspect_err(|_| self.spoilt.push(protocol.port().take_spoilt(self.owner.0)))
    }

    fn cancel(&mut self) -> Result<Vec<Buffer>> {
        if std::mem::take(&mut self.is_armed) {
            lock(&self.session).with_sram(|sram, traffic| sram.disarm(traffic));
        }
        let mut outcome = Ok(());
        while let Some(ended) = self.collect(true).transpose() {
            match ended {
                Ok(buffer) => self.spoilt.push(Some(buffer)),
                Err(error) if error.is_transient() => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        let buffers = self.spoilt.drain(..).map_while(|buffer| buffer).collect();
        outcome.map(|()| buffers)
    }
}

impl Drop for SramQueue {
    fn drop(&mut self) {
        drop(self.cancel());
    }
}
