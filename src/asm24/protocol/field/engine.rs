//! What the host knows of the SRAM engine's state, and the bulk transfers that are queued for it.
//!
//! The engine must be idle before it is armed, and asking costs a round trip. So its state is
//! followed here, and the busy flag is read only while that is `Unknown`.

use std::collections::VecDeque;
use std::time::Duration;

use super::endpoints::{Endpoints, Leftover};
use crate::asm24::protocol::repeat::repeat;
use crate::asm24::protocol::sram_engine::Owner;
use crate::asm24::wire::registers::Bank;
use crate::usb::{Buffer, Pipe};
use crate::{Error, ErrorKind, Layer, Result};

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// It may still be working on the last transfer.
    #[default]
    Unknown,
    Idle,
    DownloadArmed,
    /// Armed by a relayed program, which has yet to send the data.
    UploadArmed,
    /// The last thing that the firmware heard of was a queued transfer on this pipe.
    Streaming(Pipe),
}

#[derive(Default)]
pub(crate) struct Engine {
    state: State,
    /// Whether an upload that a command list armed may be on its way into the SRAM.
    /// The firmware holds later lists back for it.
    is_landing: bool,
    /// The XDATA address of the fence, and the count that it shows once the card has copied the
    /// newest queued upload. The engine must be idle by then.
    copied_at: Option<(u16, u8)>,
    /// The owners and lengths of the transfers that transfer queues have queued, oldest first.
    flying: VecDeque<(Owner, usize)>,
    ended: VecDeque<(Owner, Result<Buffer>)>,
}

impl Engine {
    /// If so, the IN endpoint is not free for a TLP stream.
    pub fn is_download_armed(&self) -> bool {
        self.state == State::DownloadArmed
    }

    /// If so, the OUT endpoint is not free for a TLP stream.
    pub fn is_upload_armed(&self) -> bool {
        self.state == State::UploadArmed
    }

    pub fn is_armed(&self) -> bool {
        self.is_download_armed() || self.is_upload_armed()
    }

    pub fn is_streaming(&self, pipe: Pipe) -> bool {
        self.state == State::Streaming(pipe)
    }

    pub fn is_landing(&self) -> bool {
        self.is_landing
    }

    /// Notes that the engine has been given work, or has been reset.
    pub fn forget_state(&mut self) {
        self.state = State::Unknown;
    }

    pub fn note_idle(&mut self) {
        self.state = State::Idle;
    }

    pub fn note_armed_download(&mut self) {
        self.state = State::DownloadArmed;
    }

    pub fn note_armed_upload(&mut self) {
        self.state = State::UploadArmed;
    }

    /// Has the next request wait for the transfers on `pipe`.
    pub fn note_streaming(&mut self, pipe: Pipe) {
        (self.state, self.copied_at) = (State::Streaming(pipe), None);
    }

    pub fn note_copied_at(&mut self, address: u16, count: u8) {
        self.copied_at = Some((address, count));
    }

    /// Notes a value that was read from a fence. If the card has copied the last upload, the engine
    /// is known to be idle.
    pub fn note_count(&mut self, address: u16, count: u8) {
        let has_ended = self.is_streaming(Pipe::BulkOut) && self.flying.is_empty();
        if has_ended && self.copied_at == Some((address, count)) {
            self.state = State::Idle;
        }
    }

    pub fn note_queued(&mut self, owner: Owner, len: usize) {
        self.flying.push_back((owner, len));
    }

    pub fn note_landing(&mut self) {
        (self.state, self.is_landing) = (State::Unknown, true);
    }

    /// Returns whether an upload was landing.
    pub fn end_landing(&mut self) -> bool {
        std::mem::take(&mut self.is_landing)
    }

    /// Waits for the queued transfers, and for the engine. Every request that is not part of the
    /// same copy calls this first, so none finds an endpoint or the engine in use.
    pub fn finish_streaming(&mut self, endpoints: &mut Endpoints) -> Result<()> {
        let State::Streaming(pipe) = self.state else { return Ok(()) };
        self.finish_queued(endpoints, 0)?;
        if pipe != Pipe::BulkOut {
            // A download that has been received is over: tinygrad never looks at the flag.
            self.state = State::Idle;
            return Ok(());
        }
        self.state = State::Unknown;
        self.wait_until_idle(endpoints)
            .inspect_err(|error| endpoints.note_leftover(Leftover::Anything, Some(error)))
    }

    /// Waits until only `keep` queued transfers are in flight.
    pub fn finish_queued(&mut self, endpoints: &mut Endpoints, keep: usize) -> Result<()> {
        let State::Streaming(pipe) = self.state else { return Ok(()) };
        while self.flying.len() > keep {
            let ((owner, len), port) = (self.flying[0], &mut endpoints.port);
            let buffer = port
                .finish(pipe)
                .and_then(|buffer| port.require_whole(buffer.len(), len).map(|()| buffer))
                .map_err(|error| if pipe == Pipe::BulkIn { blame_card(error) } else { error })
                .inspect_err(|error| self.fail_queued(endpoints, error))?;
            self.flying.pop_front();
            self.ended.push_back((owner, Ok(buffer)));
        }
        Ok(())
    }

    /// Waits until a transfer of `owner`'s has ended, if it has any.
    pub fn finish_one_of(&mut self, endpoints: &mut Endpoints, owner: Owner) -> Result<()> {
        let has_ended = self.ended.iter().any(|entry| entry.0 == owner);
        match self.flying.iter().position(|entry| entry.0 == owner) {
            Some(index) if !has_ended => {
                self.finish_queued(endpoints, self.flying.len() - index - 1)
            }
            _ => Ok(()),
        }
    }

    /// Fails all queued transfers. Their owners get `error` when they collect them, since it may
    /// have been another caller who met it.
    pub fn fail_queued(&mut self, endpoints: &mut Endpoints, error: &Error) {
        self.ended.extend(self.flying.drain(..).map(|(owner, _)| (owner, Err(error.clone()))));
        endpoints.abandon_transfers();
        endpoints.note_leftover(Leftover::Anything, Some(error));
        self.state = State::Unknown;
    }

    /// The buffer of `owner`'s oldest transfer. Without `wait`, only if that has ended.
    pub fn collect(
        &mut self,
        endpoints: &mut Endpoints,
        owner: Owner,
        wait: bool,
    ) -> Result<Option<Buffer>> {
        if wait {
            // An error is stored with the transfer, and returned below.
            let _ = self.finish_one_of(endpoints, owner);
        }
        let index = self.ended.iter().position(|entry| entry.0 == owner);
        index.and_then(|index| self.ended.remove(index)).map(|entry| entry.1).transpose()
    }

    /// Waits for the engine, and returns whether it has become idle. Arming a busy engine has been
    /// seen to lose the first sectors of the next transfer.
    pub fn becomes_idle(&mut self, endpoints: &mut Endpoints) -> Result<bool> {
        if self.state == State::Idle {
            return Ok(true);
        }
        let clock = endpoints.port.clock().clone();
        let idle =
            clock.poll(IDLE_TIMEOUT, || Ok((!is_busy(endpoints)?).then_some(State::Idle)))?;
        self.state = idle.unwrap_or(self.state);
        Ok(idle.is_some())
    }

    pub fn wait_until_idle(&mut self, endpoints: &mut Endpoints) -> Result<()> {
        if self.becomes_idle(endpoints)? {
            return Ok(());
        }
        let message = format!("the SRAM engine (XDATA {STATUS:#06x}) stays busy");
        Err(Error::new(Layer::Bridge, ErrorKind::Timeout, message)
            .advise("run `usbpci recover`; if that fails, remove all power from the dock"))
    }

    /// Makes the engine idle, and returns whether that took a reset.
    pub fn free(&mut self, endpoints: &mut Endpoints) -> Result<bool> {
        if self.becomes_idle(endpoints)? {
            return Ok(false);
        }
        repeat(endpoints, reset)?;
        self.wait_until_idle(endpoints).map(|()| true)
    }
}

pub(super) fn is_busy(endpoints: &mut Endpoints) -> Result<bool> {
    let mut status = [0];
    repeat(endpoints, |endpoints| endpoints.read_xdata(Bank::Main, STATUS, &mut status))?;
    Ok(status[0] & STATUS_BUSY != 0)
}

/// Does what SET_CONFIGURATION does in builds since August 2026. No host has been seen to do
/// it, so it is only the last resort before giving up.
fn reset(endpoints: &mut Endpoints) -> Result<()> {
    for (register, keep, set) in RESET_STEPS {
        let mut value = [0];
        endpoints.read_xdata(Bank::Main, register, &mut value)?;
        endpoints.write_xdata(Bank::Main, register, &[value[0] & keep | set])?;
    }
    Ok(())
}

pub(super) fn blame_card(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Timeout => {
            error.advise("the card must write to the completion buffer after `prepare_read`")
        }
        _ => error,
    }
}
