//! The SRAM engine under the usbpci firmware.
//!
//! A single upload is armed by a command list, and a single download by the field requests. With
//! `self_rearm`, each piece of a long upload is queued right behind a list that waits for the card
//! to have copied the piece before it in that place, and then arms the engine.

use std::collections::VecDeque;
use std::time::Duration;

use super::pipeline::Lists;
use crate::Result;
use crate::asm24::protocol::extensions::out_of_step;
use crate::asm24::protocol::field::{Leftover, REQUEST_TIMEOUT};
use crate::asm24::protocol::interface::Protocol;
use crate::asm24::protocol::sram_engine::{Owner, SramEngine, UploadRing};
use crate::asm24::wire::list::{Cause, DATA_FOLLOWS, Op, THEN_CLOSE};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::SLOT;
use crate::device::{Abilities, Crossover, InTransfer, OutTransfer};
use crate::usb::{Buffer, Pipe, Request};

/// An error may have reset the engine after it was armed, which is then done again.
const ARMING_ATTEMPTS: u32 = 6;
/// How many single accesses go as field requests after a DMA buffer has been used. It is more than
/// the doorbells and status registers that a driver touches for one interrupt.
const ACCESSES_BETWEEN_BUFFERS: u8 = 10;
/// The longest that one wait in the firmware keeps other threads and Ctrl-C waiting.
const LONGEST_WAIT: Duration = Duration::from_millis(10);

impl Lists {
    /// Starts the lists, and reads XDATA by a control request, which does not wait for them.
    pub(super) fn read_beside_lists(&mut self, address: u16, data: &mut [u8]) -> Result<()> {
        let failure = self.exactly_once(|lists| {
            lists.reap_sent(false)?;
            lists.submit(lists.backlog.len())?;
            lists.finish_opening(true)?;
            lists.field.read_xdata(Bank::Main, address, data).map(|()| None)
        })?;
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// As with the field requests, the data starts only when the engine is known to be armed.
    pub(super) fn arm_for_upload(&mut self, slot: u8, len: usize) -> Result<()> {
        for _ in 0..ARMING_ATTEMPTS {
            let resets = self.resets;
            self.backlog.push(Op::Arm { slot, len }, &[]);
            self.backlog.mark_last(THEN_CLOSE);
            let outcome = self.run_lists();
            self.field.engine.forget_state();
            if outcome.is_err() || resets != self.resets {
                self.field.endpoints.note_leftover(Leftover::Anything, None);
            }
            if outcome.is_err() || resets == self.resets {
                return outcome;
            }
        }
        Err(out_of_step("no undisturbed answer to arming the SRAM engine"))
    }

    /// Queues a list that waits for the fence and arms the engine, and the data right behind it.
    fn queue_transfer(&mut self, ring: UploadRing, transfer: OutTransfer) -> Result<()> {
        let OutTransfer { offset, bytes, after, .. } = transfer;
        // The card waits for a lost transfer, so a later one would wait for the fence in vain.
        let mut ended = self.uploaded.iter().filter(|(owner, _)| *owner == ring.owner);
        ended.try_for_each(|(_, outcome)| outcome.as_ref().map(drop).map_err(Clone::clone))?;
        self.post_lists()?;
        let mut timeout = REQUEST_TIMEOUT;
        if let Some((address, fence)) = ring.fence.filter(|(_, fence)| !fence.has_reached(after)) {
            self.backlog.push(Op::Fence { address, count: after, timeout: fence.timeout }, &[]);
            timeout = timeout.saturating_add(fence.timeout);
        }
        let slot = ((ring.start + offset) / SLOT) as u8;
        self.backlog.push(Op::Arm { slot, len: bytes.len() }, &[]);
        self.backlog.mark_last(DATA_FOLLOWS);
        let mut unsent = Some(bytes);
        let mut lost = None;
        let failure = self.exactly_once(|lists| {
            // After an error the list is gone, and only what was before it is sent again.
            let Some(bytes) = unsent.take() else {
                return lists.submit(lists.backlog.len()).map(|()| None);
            };
            let started = lists.submit(lists.backlog.len());
            started
                .and_then(|()| lists.field.endpoints.port.start(Request::BulkOut, bytes, timeout))
                .inspect_err(|error| lost = Some(error.clone()))?;
            lists.sending.push_back(Some(ring.owner));
            lists.field.engine.note_landing();
            Ok(None)
        })?;
        failure.map(Into::into).or(lost).map_or(Ok(()), Err)
    }
}

impl SramEngine for Lists {
    fn upload(&mut self, slot: u8, data: &[u8]) -> Result<()> {
        if self.stays_closed() {
            return self.field.upload(slot, data);
        }
        self.arm_for_upload(slot, data.len())?;
        self.field.risking(Leftover::Anything, |field| {
            field.endpoints.port.bulk_out(data, REQUEST_TIMEOUT)
        })?;
        self.field.engine.note_landing();
        Ok(())
    }

    fn await_arrival(&mut self) -> Result<()> {
        match self.field.engine.is_landing() {
            true if self.stay_closed_for > 0 => self.field()?.ready().map(drop),
            true => self.run_lists(),
            false => Ok(()),
        }
    }

    fn expect_buffer_traffic(&mut self) {
        self.stay_closed_for = ACCESSES_BETWEEN_BUFFERS;
    }

    fn arm_download(&mut self, len: usize) -> Result<()> {
        self.field()?.arm_download(len)
    }

    fn download(&mut self, data: &mut [u8]) -> Result<()> {
        self.field()?.download(data)
    }

    fn disarm(&mut self) {
        // If the lists are open, the download has been cancelled already.
        if !self.is_open {
            self.field.disarm();
        }
    }

    fn start_uploads(
        &mut self,
        ring: UploadRing,
        transfers: &mut VecDeque<OutTransfer>,
        most: usize,
    ) -> Result<()> {
        if !self.self_rearm || ring.fence.is_none() {
            return self.field()?.start_uploads(ring, transfers, most);
        }
        let count = most.min(transfers.len());
        transfers.drain(..count).try_for_each(|transfer| self.queue_transfer(ring, transfer))
    }

    fn upload_queued(&mut self, uploads: &[(usize, &[u8])]) -> Result<()> {
        // No transfer queue has this number.
        let ring = UploadRing { owner: Owner(u64::MAX), start: 0, fence: None };
        let queued = uploads.iter().try_for_each(|&(offset, data)| {
            self.queue_transfer(
                ring,
                OutTransfer { offset, bytes: data.to_vec().into(), after: 0, number: 0 },
            )
        });
        let mut outcome = queued.and_then(|()| self.run_lists());
        while let Some(ended) = self.collect(ring.owner, true).transpose() {
            outcome = outcome.and(ended.map(drop));
        }
        outcome
    }

    fn start_download(
        &mut self,
        owner: Owner,
        parts: &mut VecDeque<InTransfer>,
        gate: Option<(u16, u8)>,
        timeout: Duration,
    ) -> Result<()> {
        match gate.filter(|_| self.arms_downloads) {
            Some(gate) => self.queue_download(owner, parts, gate, timeout),
            None => self.field()?.start_download(owner, parts, gate, timeout),
        }
    }

    fn open_gate(&mut self, gate: (u16, u8)) -> Result<()> {
        if !self.is_open {
            return self.field()?.open_gate(gate);
        }
        self.push_gate(gate);
        self.post_lists()
    }

    fn await_count(&mut self, address: u16, count: u8, patience: Duration) -> Result<Option<u8>> {
        if patience.is_zero() || self.is_engine_armed() || self.is_uploading() {
            return Ok(None);
        }
        let engine = &mut self.field.engine;
        if !self.is_open && engine.is_streaming(Pipe::BulkOut) {
            // The firmware holds the list until the upload has landed, so the host need not ask.
            engine.finish_queued(&mut self.field.endpoints, 0)?;
            engine.note_landing();
        }
        let (number, was_landing) = (self.backlog.op_count, engine.is_landing());
        self.backlog.push(Op::Fence { address, count, timeout: patience.min(LONGEST_WAIT) }, &[]);
        self.backlog.push(Op::ReadXdata { bank: Bank::Main, address, len: 1 }, &[]);
        match self.exchange()? {
            None => {
                if was_landing {
                    self.field.engine.note_idle();
                }
                Ok(self.results.first().copied())
            }
            Some(failure)
                if failure.number >= number
                    && matches!(failure.cause, Cause::TimedOut | Cause::Interrupted) =>
            {
                Ok(None)
            }
            Some(failure) => Err(failure.into()),
        }
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            overlaps_uploads: !self.self_rearm,
            defers_fence: self.self_rearm,
            prefers_gates: self.arms_downloads,
            ..self.field.abilities()
        }
    }

    fn collect(&mut self, owner: Owner, wait: bool) -> Result<Option<Buffer>> {
        loop {
            if let Some(index) = self.uploaded.iter().position(|entry| entry.0 == owner) {
                return self.uploaded.remove(index).map(|entry| entry.1).transpose();
            }
            if wait && self.is_fetching() {
                return self.collect_download(owner);
            }
            if !self.sending.contains(&Some(owner)) {
                return self.field.collect(owner, wait);
            }
            if !wait {
                return Ok(None);
            }
            // An error is stored with the transfer, and the next turn of the loop returns it.
            let _ = self.exactly_once(|lists| {
                lists.reap_oldest(true)?;
                lists.submit(lists.backlog.len()).map(|()| None)
            });
        }
    }

    fn crossover(&self) -> Crossover {
        // A download that a list arms is one round trip, as a read of a BAR is.
        let read = if self.arms_downloads { 96 } else { self.field.crossover().read };
        Crossover { write: 1750, read }
    }
}
