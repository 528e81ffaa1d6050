//! Uploads and downloads through the SRAM engine, by the field firmware's requests.
//!
//! The host arms the engine by a control request, and then moves the data by bulk transfers. In a
//! long upload it first reads the *fence*, the card's count of the pieces that it has copied, so as
//! not to overwrite one too soon. In a long download it opens a *gate*, a byte at which the card
//! waits before it writes the next piece.

use std::collections::VecDeque;
use std::time::Duration;

use super::endpoints::{Leftover, REQUEST_TIMEOUT};
use super::engine::blame_card;
use super::firmware::Field;
use crate::asm24::protocol::repeat::{Connection, repeat};
use crate::asm24::protocol::sram_engine::{Owner, SramEngine, UploadRing};
use crate::asm24::wire::field_request::{Arming, xdata_request};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::SLOT;
use crate::device::{Abilities, Crossover, Fence, InTransfer, OutTransfer};
use crate::usb::{Buffer, Pipe, Request, Setup};
use crate::{Error, ErrorKind, Layer, Result};

impl Field {
    fn free_engine(&mut self) -> Result<()> {
        self.ready()?;
        self.engine.free(&mut self.endpoints).map(drop)
    }

    fn arm(&mut self, arming: Arming) -> Result<()> {
        self.free_engine()?;
        self.engine.forget_state();
        self.port().control_out(arming.setup(), &[], REQUEST_TIMEOUT)
    }

    /// Arms the engine once for `count` adjacent transfers, and starts each as soon as the fence
    /// allows. The card copies the first while the others are on the wire.
    fn send_run(
        &mut self,
        UploadRing { owner, start, mut fence }: UploadRing,
        transfers: &mut VecDeque<OutTransfer>,
        count: usize,
    ) -> Result<()> {
        let overlap = fence.is_some_and(|(_, fence)| fence.overlap);
        if overlap && self.engine.is_streaming(Pipe::BulkOut) {
            self.engine.finish_queued(&mut self.endpoints, 1)?;
        } else {
            self.free_engine()?;
        }
        self.engine.note_streaming(Pipe::BulkOut);
        let len = transfers.range(..count).map(|transfer| transfer.bytes.len()).sum();
        let slot = ((start + transfers[0].offset) / SLOT) as u8;
        self.start_control(Arming { is_upload: true, slot, len }.setup())?;
        // A read that is queued behind the arming costs no wait of its own.
        let last = transfers[count - 1].after;
        let unsure = fence.as_mut().filter(|(_, fence)| !fence.has_reached(last));
        unsure.iter().try_for_each(|(at, _)| self.start_control(xdata_request(*at, 1)))?;
        let buffer = self.port().finish(Pipe::Control)?;
        self.port().recycle(buffer);
        if let Some((_, fence)) = unsure {
            fence.reached = self.finish_fence_read()?;
        }
        for _ in 0..count {
            if let Some((at, fence)) = &mut fence
                && !self.fence_reaches(*at, fence, transfers[0].after)?
            {
                return if overlap {
                    self.withdraw_arming()
                } else {
                    Err(fence.stuck(transfers[0].after))
                };
            }
            let Some(OutTransfer { bytes, number, .. }) = transfers.pop_front() else { break };
            if let Some((at, _)) = fence {
                self.engine.note_copied_at(at, number);
            }
            self.engine.note_queued(owner, bytes.len());
            self.port().start_upload(owner.0, bytes, REQUEST_TIMEOUT)?;
        }
        if fence.is_none() { self.engine.finish_streaming(&mut self.endpoints) } else { Ok(()) }
    }

    /// Lets the uploads in flight end, and gives up the arming behind them.
    fn withdraw_arming(&mut self) -> Result<()> {
        self.engine.finish_queued(&mut self.endpoints, 0).map(|()| self.disarm())
    }

    fn fence_reaches(&mut self, at: u16, fence: &mut Fence, wanted: u8) -> Result<bool> {
        fence.reaches(&self.port().clock().clone(), wanted, || {
            self.start_control(xdata_request(at, 1))?;
            self.finish_fence_read()
        })
    }

    fn finish_fence_read(&mut self) -> Result<u8> {
        let mut count = [0];
        self.port().finish_into(Pipe::Control, &mut count).map(|()| count[0])
    }

    fn start_control(&mut self, setup: Setup) -> Result<()> {
        self.port().start_control(setup, &[], REQUEST_TIMEOUT)
    }

    /// Queues the transfers that take one download from the engine.
    pub(in crate::asm24::protocol) fn queue_parts(
        &mut self,
        owner: Owner,
        parts: &mut VecDeque<InTransfer>,
        timeout: Duration,
    ) -> Result<()> {
        self.engine.note_streaming(Pipe::BulkIn);
        parts.drain(..).try_for_each(|InTransfer { len, into }| {
            self.port().start(Request::BulkIn { length: len }, into, timeout)?;
            self.engine.note_queued(owner, len);
            Ok(())
        })
    }

    fn require_armed_download(&mut self) -> Result<()> {
        self.ready()?;
        if self.engine.is_download_armed() {
            return Ok(());
        }
        let message = "the prepared read was cancelled by the recovery from an earlier error";
        Err(Error::new(Layer::Dma, ErrorKind::Stale, message).advise("prepare it again"))
    }
}

impl SramEngine for Field {
    fn upload(&mut self, slot: u8, data: &[u8]) -> Result<()> {
        self.risking(Leftover::Anything, |field| {
            field.arm(Arming { is_upload: true, slot, len: data.len() })?;
            field.ready()?.port.bulk_out(data, REQUEST_TIMEOUT)?;
            // The end of the bulk transfer does not prove that the data is in the SRAM.
            field.engine.wait_until_idle(&mut field.endpoints)
        })
    }

    fn arm_download(&mut self, len: usize) -> Result<()> {
        self.risking(Leftover::Anything, |field| {
            field.arm(Arming { is_upload: false, slot: 0, len })
        })?;
        self.engine.note_armed_download();
        Ok(())
    }

    fn download(&mut self, data: &mut [u8]) -> Result<()> {
        self.require_armed_download()?;
        self.engine.forget_state();
        self.risking(Leftover::Anything, |field| field.ready()?.receive(data, REQUEST_TIMEOUT))
            .map_err(blame_card)
    }

    fn disarm(&mut self) {
        self.engine.forget_state();
        self.endpoints.note_leftover(Leftover::Anything, None);
    }

    fn start_uploads(
        &mut self,
        ring: UploadRing,
        transfers: &mut VecDeque<OutTransfer>,
        most: usize,
    ) -> Result<()> {
        let may_merge = ring.fence.is_some_and(|(_, fence)| !fence.overlap);
        let follows = |&n: &usize| {
            may_merge
                && transfers[n].offset == transfers[n - 1].offset + transfers[n - 1].bytes.len()
        };
        let count = 1 + (1..most.min(transfers.len())).take_while(follows).count();
        self.send_run(ring, transfers, count)
            .inspect_err(|error| self.engine.fail_queued(&mut self.endpoints, error))
    }

    fn start_download(
        &mut self,
        owner: Owner,
        parts: &mut VecDeque<InTransfer>,
        gate: Option<(u16, u8)>,
        timeout: Duration,
    ) -> Result<()> {
        let Some(gate) = gate else {
            self.require_armed_download()?;
            return self.queue_parts(owner, parts, timeout);
        };
        let len = parts.iter().map(|part| part.len).sum();
        repeat(self, |field| field.arm_download(len))?;
        self.queue_parts(owner, parts, timeout)
            .and_then(|()| self.open_gate(gate))
            .inspect_err(|error| self.engine.fail_queued(&mut self.endpoints, error))
    }

    fn open_gate(&mut self, (address, value): (u16, u8)) -> Result<()> {
        if !self.engine.is_streaming(Pipe::BulkIn) {
            self.ready()?;
        }
        repeat(&mut self.endpoints, |endpoints| {
            endpoints.write_xdata(Bank::Main, address, &[value])
        })
    }

    fn await_count(&mut self, address: u16, _: u8, _: Duration) -> Result<Option<u8>> {
        if !self.engine.is_streaming(Pipe::BulkOut) {
            return Ok(None);
        }
        // The transfer's owner gets the error when it collects the transfer.
        if self.engine.finish_queued(&mut self.endpoints, 0).is_err() {
            return Ok(None);
        }
        let mut count = [0];
        repeat(&mut self.endpoints, |endpoints| {
            endpoints.read_xdata(Bank::Main, address, &mut count)
        })?;
        self.engine.note_count(address, count[0]);
        Ok(Some(count[0]))
    }

    fn abilities(&self) -> Abilities {
        Abilities { overlaps_uploads: true, fetches_in_parts: true, ..Abilities::default() }
    }

    fn collect(&mut self, owner: Owner, wait: bool) -> Result<Option<Buffer>> {
        self.engine.collect(&mut self.endpoints, owner, wait)
    }

    /// Where the simulator's times for the two ways meet; see docs/performance.md.
    fn crossover(&self) -> Crossover {
        Crossover { write: 1860, read: 620 }
    }
}
