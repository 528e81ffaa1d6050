//! Driving the SRAM engine through the field firmware.

use std::collections::VecDeque;
use std::time::Duration;

use super::endpoints::{Leftover, READ_XDATA, REQUEST_TIMEOUT, VENDOR_IN, VENDOR_OUT};
use super::engine::blame_card;
use super::firmware::Field;
use crate::asm24::protocol::repeat::{Connection, repeat};
use crate::asm24::protocol::sram_engine::{Owner, SramEngine, UploadRing};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::{SECTOR, SLOT};
use crate::device::{Abilities, Crossover, Fence, Parcel, Part};
use crate::usb::{Buffer, Pipe, Request, Setup};
use crate::{Error, ErrorKind, Layer, Result};

const ARM: u8 = 0xf2;
const TO_HOST: u16 = 1 << 15;

impl Field {
    fn free_engine(&mut self) -> Result<()> {
        self.ready()?;
        self.engine.free(&mut self.endpoints).map(drop)
    }

    fn arm(&mut self, direction: u16, offset: usize, len: usize) -> Result<()> {
        self.free_engine()?;
        self.engine.forget_state();
        self.port().control_out(arming(direction, offset, len), &[], REQUEST_TIMEOUT)
    }

    /// Arms the engine once for `count` adjacent parcels. The card drains the first while the
    /// others are on the wire, so arming is all that the wire has to wait for.
    fn send_run(
        &mut self,
        UploadRing { owner, start, mut fence }: UploadRing,
        parcels: &mut VecDeque<Parcel>,
        count: usize,
    ) -> Result<()> {
        let overlap = fence.is_some_and(|(_, fence)| fence.overlap);
        if overlap && self.engine.is_streaming(Pipe::BulkOut) {
            self.engine.finish_queued(&mut self.endpoints, 1)?;
        } else {
            self.free_engine()?;
        }
        self.engine.note_streaming(Pipe::BulkOut);
        let len = parcels.range(..count).map(|parcel| parcel.bytes.len()).sum();
        self.start_control(arming(0, start + parcels[0].offset, len))?;
        // A read that is queued behind the arming costs no wait of its own.
        let last = parcels[count - 1].after;
        let unsure = fence.as_mut().filter(|(_, fence)| !fence.has_reached(last));
        unsure.iter().try_for_each(|(at, _)| self.start_fence_read(*at))?;
        let buffer = self.port().finish(Pipe::Control)?;
        self.port().recycle(buffer);
        if let Some((_, fence)) = unsure {
            fence.reached = self.finish_fence_read()?;
        }
        for _ in 0..count {
            if let Some((at, fence)) = &mut fence
                && !self.fence_reaches(*at, fence, parcels[0].after)?
            {
                return if overlap {
                    self.withdraw_arming()
                } else {
                    Err(fence.stuck(parcels[0].after))
                };
            }
            let Some(Parcel { bytes, number, .. }) = parcels.pop_front() else { break };
            if let Some((at, _)) = fence {
                self.engine.note_drained_at(at, number);
            }
            self.engine.note_queued(owner, bytes.len());
            self.port().start(Request::BulkOut, bytes, REQUEST_TIMEOUT)?;
        }
        if fence.is_none() { self.engine.finish_streaming(&mut self.endpoints) } else { Ok(()) }
    }

    /// Lets the uploads in flight end, and gives up the arming behind them.
    fn withdraw_arming(&mut self) -> Result<()> {
        self.engine.finish_queued(&mut self.endpoints, 0).map(|()| self.disarm())
    }

    fn fence_reaches(&mut self, at: u16, fence: &mut Fence, wanted: u8) -> Result<bool> {
        fence.reaches(&self.port().clock().clone(), wanted, || {
            self.start_fence_read(at)?;
            self.finish_fence_read()
        })
    }

    fn start_fence_read(&mut self, at: u16) -> Result<()> {
        let request = READ_XDATA;
        self.start_control(Setup {
            request_type: VENDOR_IN,
            request,
            value: at,
            index: 0,
            length: 1,
        })
    }

    fn finish_fence_read(&mut self) -> Result<u8> {
        let buffer = self.port().finish(Pipe::Control)?;
        self.port().require_whole(buffer.len(), 1)?;
        let value = buffer[0];
        self.port().recycle(buffer);
        Ok(value)
    }

    fn start_control(&mut self, setup: Setup) -> Result<()> {
        let (buffer, timeout) = (self.port().spare_buffer(), REQUEST_TIMEOUT);
        self.port().start(Request::Control { setup, timeout }, buffer, timeout)
    }

    /// Queues the transfers that take one download from the engine.
    pub(in crate::asm24::protocol) fn queue_parts(
        &mut self,
        owner: Owner,
        parts: &mut VecDeque<Part>,
        timeout: Duration,
    ) -> Result<()> {
        self.engine.note_streaming(Pipe::BulkIn);
        parts.drain(..).try_for_each(|Part { len, into }| {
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

fn arming(direction: u16, offset: usize, len: usize) -> Setup {
    Setup {
        request_type: VENDOR_OUT,
        request: ARM,
        value: direction | (len / SECTOR) as u16,
        index: u16::from_le_bytes([(offset / SLOT) as u8, len.div_ceil(SLOT) as u8]),
        length: 0,
    }
}

impl SramEngine for Field {
    fn upload(&mut self, slot: u8, data: &[u8]) -> Result<()> {
        self.risking(Leftover::Anything, |field| {
            field.arm(0, usize::from(slot) * SLOT, data.len())?;
            field.ready()?.port.bulk_out(data, REQUEST_TIMEOUT)?;
            // The end of the bulk transfer does not prove that the data is in the SRAM.
            field.engine.wait_until_idle(&mut field.endpoints)
        })
    }

    fn arm_download(&mut self, len: usize) -> Result<()> {
        self.risking(Leftover::Anything, |field| field.arm(TO_HOST, 0, len))?;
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
        self.endpoints.spoil(Leftover::Anything, None);
    }

    fn start_uploads(
        &mut self,
        ring: UploadRing,
        parcels: &mut VecDeque<Parcel>,
        most: usize,
    ) -> Result<()> {
        let may_merge = ring.fence.is_some_and(|(_, fence)| !fence.overlap);
        let follows = |&n: &usize| {
            may_merge && parcels[n].offset == parcels[n - 1].offset + parcels[n - 1].bytes.len()
        };
        let count = 1 + (1..most.min(parcels.len())).take_while(follows).count();
        self.send_run(ring, parcels, count)
            .inspect_err(|error| self.engine.fail_queued(&mut self.endpoints, error))
    }

    fn start_download(
        &mut self,
        owner: Owner,
        parts: &mut VecDeque<Part>,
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
        // A failure ends up with the transfer.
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
        Abilities { overlaps_uploads: true, fetches_in_parts: true, prefers_gates: false }
    }

    fn collect(&mut self, owner: Owner, wait: bool) -> Result<Option<Buffer>> {
        self.engine.collect(&mut self.endpoints, owner, wait)
    }

    /// Where the simulator's times for the two ways meet; see docs/performance.md.
    fn crossover(&self) -> Crossover {
        Crossover { write: 1860, read: 800 }
    }
}
