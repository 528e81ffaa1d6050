//! Driving the SRAM engine through the field firmware.

use std::collections::VecDeque;
use std::time::Duration;

use super::field::{READ_XDATA, REQUEST_TIMEOUT, VENDOR_IN, VENDOR_OUT};
use super::sram_engine::EngineState;
use super::{Bank, Field, Owner, Protocol, SramEngine, UploadRing};
use crate::asm24::recovery::repeat;
use crate::asm24::sram::{SECTOR, SLOT};
use crate::device::{Crossover, Fence, Parcel};
use crate::usb::{Buffer, Pipe, Request, Setup};
use crate::{Error, ErrorKind, Layer, Result};

const ARM: u8 = 0xf2;
const TO_HOST: u16 = 1 << 15;

const STATUS: u16 = 0xc450;
const STATUS_BUSY: u8 = 1 << 1;
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);

const ENGINE_RESET: u16 = 0xc42a;
const STORAGE_RESET: u16 = 0x900b;
const BRIDGE_CONTROL: u16 = 0xb298;
/// The pulses that free a busy engine: a register, the bits to keep and the bits to set.
const RESET_STEPS: [(u16, u8, u8); 8] = [
    (ENGINE_RESET, 0xff, 0x01),
    (STORAGE_RESET, 0xff, 0x01),
    (ENGINE_RESET, 0xff, 0x08),
    (ENGINE_RESET, 0xfe, 0x00),
    (STORAGE_RESET, 0xfe, 0x00),
    (ENGINE_RESET, 0xf7, 0x00),
    (BRIDGE_CONTROL, 0xff, 0x04),
    (BRIDGE_CONTROL, 0xfb, 0x00),
];

/// The transfers that lanes have queued, oldest first.
#[derive(Default)]
pub(super) struct Queued {
    /// Their owners and lengths.
    flying: VecDeque<(Owner, usize)>,
    ended: VecDeque<(Owner, Result<Buffer>)>,
}

impl Field {
    /// Lets the queued transfers end. Every request but a stream's own comes through here first,
    /// so none meets an endpoint or the engine in use.
    pub(super) fn finish_streaming(&mut self) -> Result<()> {
        let EngineState::Streaming(pipe) = self.engine else { return Ok(()) };
        self.finish_queued(0)?;
        self.engine = EngineState::Unknown;
        if pipe == Pipe::BulkOut { self.armed(Self::wait_for_idle_engine) } else { Ok(()) }
    }

    /// Waits until only `keep` queued transfers are in flight.
    fn finish_queued(&mut self, keep: usize) -> Result<()> {
        let EngineState::Streaming(pipe) = self.engine else { return Ok(()) };
        while self.queued.flying.len() > keep {
            let (owner, len) = self.queued.flying[0];
            let buffer = self
                .port
                .finish(pipe)
                .and_then(|buffer| self.port.require_whole(buffer.len(), len).map(|()| buffer))
                .map_err(|error| if pipe == Pipe::BulkIn { blame_card(error) } else { error })
                .inspect_err(|error| self.fail_queued(error))?;
            self.queued.flying.pop_front();
            self.queued.ended.push_back((owner, Ok(buffer)));
        }
        Ok(())
    }

    /// Tells the owners too, since the failure may have been met by somebody else's request.
    fn fail_queued(&mut self, error: &Error) {
        let Queued { flying, ended } = &mut self.queued;
        ended.extend(flying.drain(..).map(|(owner, _)| (owner, Err(error.clone()))));
        for pipe in [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn] {
            self.port.abandon(pipe);
        }
        self.trouble = Some(error.clone());
        self.disarm();
    }

    pub(super) fn engine_is_busy(&mut self) -> Result<bool> {
        let mut status = [0];
        repeat(self, |field| field.read_xdata(Bank::Main, STATUS, &mut status))?;
        Ok(status[0] & STATUS_BUSY != 0)
    }

    /// Arming a busy engine has been seen to lose the first sectors of the next transfer.
    fn engine_becomes_idle(&mut self) -> Result<bool> {
        self.ready()?;
        if self.engine == EngineState::Idle {
            return Ok(true);
        }
        let idle =
            self.port.clock().clone().poll(IDLE_TIMEOUT, || {
                Ok((!self.engine_is_busy()?).then_some(EngineState::Idle))
            })?;
        self.engine = idle.unwrap_or(self.engine);
        Ok(idle.is_some())
    }

    fn wait_for_idle_engine(&mut self) -> Result<()> {
        if self.engine_becomes_idle()? {
            return Ok(());
        }
        let message = format!("the SRAM engine (XDATA {STATUS:#06x}) stays busy");
        Err(Error::new(Layer::Bridge, ErrorKind::Timeout, message)
            .advise("remove all power from the dock"))
    }

    /// Does what SET_CONFIGURATION does in builds since August 2026. No host has been seen to do
    /// it, so it is only the last resort before giving up.
    fn reset_engine(&mut self) -> Result<()> {
        for (register, keep, set) in RESET_STEPS {
            let mut value = [0];
            self.read_xdata(Bank::Main, register, &mut value)?;
            self.write_xdata(Bank::Main, register, &[value[0] & keep | set])?;
        }
        Ok(())
    }

    /// Returns whether that took a reset.
    pub(super) fn free_engine(&mut self) -> Result<bool> {
        if self.engine_becomes_idle()? {
            return Ok(false);
        }
        repeat(self, Self::reset_engine)?;
        self.wait_for_idle_engine().map(|()| true)
    }

    fn arm(&mut self, direction: u16, offset: usize, len: usize) -> Result<()> {
        self.free_engine()?;
        self.engine = EngineState::Unknown;
        self.port.control_out(arming(direction, offset, len), &[], REQUEST_TIMEOUT)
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
        if overlap && self.engine == EngineState::Streaming(Pipe::BulkOut) {
            self.finish_queued(1)?;
        } else {
            self.free_engine()?;
        }
        self.engine = EngineState::Streaming(Pipe::BulkOut);
        let len = parcels.range(..count).map(|parcel| parcel.bytes.len()).sum();
        self.start_control(arming(0, start + parcels[0].offset, len))?;
        // A read that is queued behind the arming costs no wait of its own.
        let last = parcels[count - 1].after;
        let unsure = fence.as_mut().filter(|(_, fence)| !fence.has_reached(last));
        unsure.iter().try_for_each(|(at, _)| self.start_fence_read(*at))?;
        self.port.finish(Pipe::Control).map(|buffer| self.port.recycle(buffer))?;
        if let Some((_, fence)) = unsure {
            fence.reached = self.finish_fence_read()?;
        }
        for Parcel { bytes, after, .. } in parcels.drain(..count) {
            if let Some((at, fence)) = &mut fence {
                self.wait_for_fence(*at, fence, after)?;
            }
            self.queued.flying.push_back((owner, bytes.len()));
            self.port.start(Request::BulkOut, bytes, REQUEST_TIMEOUT)?;
        }
        if fence.is_none() { self.finish_streaming() } else { Ok(()) }
    }

    fn wait_for_fence(&mut self, at: u16, fence: &mut Fence, wanted: u8) -> Result<()> {
        fence.wait(&self.port.clock().clone(), wanted, || {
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
        let buffer = self.port.finish(Pipe::Control)?;
        self.port.require_whole(buffer.len(), 1)?;
        let value = buffer[0];
        self.port.recycle(buffer);
        Ok(value)
    }

    fn start_control(&mut self, setup: Setup) -> Result<()> {
        let (buffer, timeout) = (self.port.spare_buffer(), REQUEST_TIMEOUT);
        self.port.start(Request::Control { setup, timeout }, buffer, timeout)
    }

    fn require_armed_download(&mut self) -> Result<()> {
        self.ready()?;
        if self.engine == EngineState::DownloadArmed {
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

fn blame_card(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Timeout => {
            error.advise("the card must write to the completion buffer after `prepare_read`")
        }
        _ => error,
    }
}

impl SramEngine for Field {
    fn upload(&mut self, slot: u8, data: &[u8]) -> Result<()> {
        self.armed(|field| {
            field.arm(0, usize::from(slot) * SLOT, data.len())?;
            field.ready()?.bulk_out(data, REQUEST_TIMEOUT)?;
            // The end of the bulk transfer does not prove that the data is in the SRAM.
            field.wait_for_idle_engine()
        })
    }

    fn arm_download(&mut self, len: usize) -> Result<()> {
        self.armed(|field| field.arm(TO_HOST, 0, len))?;
        self.engine = EngineState::DownloadArmed;
        Ok(())
    }

    fn download(&mut self, data: &mut [u8]) -> Result<()> {
        self.require_armed_download()?;
        self.engine = EngineState::Unknown;
        self.armed(|field| field.receive(data, REQUEST_TIMEOUT)).map_err(blame_card)
    }

    fn disarm(&mut self) {
        self.engine = EngineState::Unknown;
        self.needs_clearing = true;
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
        self.send_run(ring, parcels, count).inspect_err(|error| self.fail_queued(error))
    }

    fn start_download(
        &mut self,
        owner: Owner,
        len: usize,
        into: Buffer,
        timeout: Duration,
    ) -> Result<()> {
        self.require_armed_download()?;
        self.port.start(Request::BulkIn { length: len }, into, timeout)?;
        self.engine = EngineState::Streaming(Pipe::BulkIn);
        self.queued.flying.push_back((owner, len));
        Ok(())
    }

    fn collect(&mut self, owner: Owner, wait: bool) -> Result<Option<Buffer>> {
        loop {
            let Queued { flying, ended } = &mut self.queued;
            if let Some(index) = ended.iter().position(|entry| entry.0 == owner) {
                return ended.remove(index).map(|entry| entry.1).transpose();
            }
            if !wait || flying.iter().all(|entry| entry.0 != owner) {
                return Ok(None);
            }
            // A failure ends up with the transfer, and so comes back on the next turn.
            let keep = flying.len() - 1;
            let _ = self.finish_queued(keep);
        }
    }

    /// A copy by DMA takes five more transfers than a TLP stream. At the published 100 µs each,
    /// that is the time of so many dwords, at 1.11 µs to write and 2.22 µs to read one.
    fn crossover(&self) -> Crossover {
        const EXTRA_NANOS: usize = 5 * 100_000;
        Crossover { write: EXTRA_NANOS / 1_110 * 4, read: EXTRA_NANOS / 2_220 * 4 }
    }
}
