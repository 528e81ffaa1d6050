//! A connection as mishaps spoil it.
//!
//! A spoilt transfer reaches the chip shortened or not at all, so the chip's model decides what
//! state that leaves behind.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::connection::Connection;
use super::mishap::Mishap;
use super::os::KERNEL_TIMEOUT;
use super::shared::{POLL, Shared};
use super::timing::{self, BLOCKING_TRANSFER, CONTROL_STAGE, HOST_SUBMIT, MICROSECOND, NEVER};
use super::tlp::Nanos;
use crate::usb::{Buffer, Completion, DeviceInfo, Fault, Operation, Pipe, Request, Transport};
use crate::{Clock, Error, ErrorKind, Layer, Result, TimeSource};

/// About as long as the stages of a small control transfer take on the wire.
const CONTROL_STAGES: Nanos = 12 * MICROSECOND;

/// How a transfer is going to end.
enum Fate {
    /// As the chip decides.
    Sound,
    /// The chip has it, or the part before a cut; `whole` is then the caller's OUT buffer.
    Spoilt { is_in: bool, status: Result<(), Fault>, loses_data: bool, whole: Option<Buffer> },
    /// The chip never sees it.
    Withheld { buffer: Buffer, fault: Fault, ends: Nanos },
}

pub(super) struct Cable {
    shared: Arc<Shared>,
    connection: Connection,
    fates: [VecDeque<Fate>; 3],
}

impl Cable {
    pub fn open(shared: Arc<Shared>) -> Self {
        Self { connection: Connection::open(shared.clone()), shared, fates: Default::default() }
    }

    fn withhold(&mut self, request: Request, mut buffer: Buffer, fault: Fault) -> Fate {
        let mut world = self.shared.world();
        world.os.transfers += 1;
        let ends = match request {
            _ if fault != Fault::Cancelled => world.now + BLOCKING_TRANSFER,
            Request::Control { timeout, .. } => world.now + timing::nanos(timeout),
            _ => NEVER,
        };
        if request.is_in() {
            buffer.clear();
        }
        Fate::Withheld { buffer, fault, ends }
    }

    /// Lets only the start of a transfer through, and has it end with `status`.
    fn cut(&mut self, request: Request, buffer: Buffer, status: Result<(), Fault>) -> Fate {
        let packet = self.info().speed.bulk_packet();
        let packets = request.length(&buffer).div_ceil(packet);
        let mut random = self.shared.world().mishaps.random.fork();
        let kept = packet * random.usize(1..packets.max(2));
        let spoilt =
            |whole| Fate::Spoilt { is_in: request.is_in(), status, loses_data: false, whole };
        match request {
            Request::Control { setup, .. } if status.is_err() => {
                let lasts = random.u64(HOST_SUBMIT - CONTROL_STAGE..HOST_SUBMIT + CONTROL_STAGES);
                let timeout = Duration::from_nanos(lasts);
                self.connection.submit(Request::Control { setup, timeout }, buffer);
                spoilt(None)
            }
            Request::BulkIn { .. } if packets > 1 => {
                self.connection.submit(Request::BulkIn { length: kept }, buffer);
                spoilt(None)
            }
            Request::BulkOut if packets > 1 => {
                self.connection.submit(request, buffer[..kept].into());
                spoilt(Some(buffer))
            }
            _ if request.is_in() => self.spoil(request, buffer, status),
            _ => self.withhold(request, buffer, Fault::Io),
        }
    }

    /// Lets a transfer through, but loses its acknowledgement or some of what it brings.
    fn spoil(&mut self, request: Request, buffer: Buffer, status: Result<(), Fault>) -> Fate {
        self.connection.submit(request, buffer);
        Fate::Spoilt { is_in: request.is_in(), status, loses_data: true, whole: None }
    }

    /// Waits until `ends`, if that comes within `timeout`.
    fn wait(&self, ends: Nanos, timeout: Duration) -> Option<()> {
        self.shared.world().os.waits += u64::from(!timeout.is_zero());
        self.shared.wait(timeout.max(POLL), |world, until| {
            world.sleep_until(until.min(ends));
            (world.now >= ends).then_some(())
        })
    }

    /// Returns how long the host slept.
    fn sleep_if_due(&self) -> Option<Duration> {
        let mut world = self.shared.world();
        let duration = world.mishaps.sleep.take()?;
        world.chip.reset_bus();
        let wakes = world.now + timing::nanos(duration);
        world.sleep_until(wakes);
        Some(duration)
    }
}

impl Transport for Cable {
    fn info(&self) -> &DeviceInfo {
        self.connection.info()
    }

    fn clock(&self) -> Clock {
        self.connection.clock()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        let cleared: &[Pipe] = match &operation {
            // These never leave the host.
            Operation::Claim | Operation::DetachAndClaim => {
                return self.connection.perform(operation);
            }
            Operation::ClearHalt(pipe) => std::slice::from_ref(pipe),
            _ => &[Pipe::BulkOut, Pipe::BulkIn],
        };
        let mut world = self.shared.world();
        let mishap = world.next_turn();
        let is_silent = world.mishaps.host_is_dead || mishap == Some(Mishap::Unanswered);
        drop(world);
        let describe = |kind, problem, location| {
            Err(Error::new(Layer::Usb, kind, problem).context(operation.describe(location)))
        };
        if is_silent {
            self.shared.sleep(KERNEL_TIMEOUT);
            return describe(ErrorKind::Timeout, "no answer", &self.info().location);
        }
        if matches!(mishap, None | Some(Mishap::Unacknowledged)) {
            self.connection.perform(operation)?;
        }
        if mishap.is_some() {
            return describe(ErrorKind::Io, "I/O error", &self.info().location);
        }
        let halted = &mut self.shared.world().mishaps.halted;
        cleared.iter().for_each(|&pipe| halted[pipe as usize] = false);
        Ok(())
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        let pipe = request.pipe();
        let is_blocked = matches!(
            self.fates[pipe as usize].back(),
            Some(Fate::Withheld { fault: Fault::Cancelled, .. })
        );
        let mut world = self.shared.world();
        let mishap = match world.next_turn() {
            _ if world.mishaps.host_is_dead => Some(Mishap::Unanswered),
            _ if world.chip.usb_speed().is_none() => None,
            _ if is_blocked => Some(Mishap::Unanswered),
            _ if world.mishaps.halted[pipe as usize] => Some(Mishap::Stalled),
            mishap => mishap,
        };
        world.mishaps.halted[pipe as usize] |=
            pipe != Pipe::Control && mishap == Some(Mishap::Stalled);
        drop(world);
        let fate = match mishap {
            None => {
                self.connection.submit(request, buffer);
                Fate::Sound
            }
            Some(Mishap::Cut) => self.cut(request, buffer, Err(Fault::Io)),
            Some(Mishap::Short) => self.cut(request, buffer, Ok(())),
            Some(Mishap::Unacknowledged) => self.spoil(request, buffer, Err(Fault::Io)),
            Some(Mishap::Stalled) => self.withhold(request, buffer, Fault::Stall),
            Some(Mishap::Unanswered) => self.withhold(request, buffer, Fault::Cancelled),
            Some(_) => self.withhold(request, buffer, Fault::Io),
        };
        self.fates[pipe as usize].push_back(fate);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let fate = self.fates[pipe as usize].front()?;
        if !timeout.is_zero() && self.sleep_if_due().is_some_and(|slept| slept >= timeout) {
            return None;
        }
        let is_dead = self.shared.world().mishaps.host_is_dead;
        let from_chip = match *fate {
            _ if is_dead => return self.wait(NEVER, timeout).and(None),
            Fate::Withheld { ends, .. } => self.wait(ends, timeout).map(|()| None)?,
            _ => Some(self.connection.reap(pipe, timeout)?),
        };
        match (self.fates[pipe as usize].pop_front()?, from_chip) {
            (Fate::Withheld { buffer, fault, .. }, _) => Some(Completion::failed(buffer, fault)),
            (Fate::Spoilt { is_in, status, loses_data, whole }, Some(mut done)) => {
                if is_in && loses_data {
                    let random = &mut self.shared.world().mishaps.random;
                    done.transferred = random.usize(..done.transferred.max(1));
                    done.buffer.resize(done.transferred);
                }
                if done.status != Err(Fault::Disconnected) {
                    done.status = status.and(done.status);
                }
                Some(Completion { buffer: whole.unwrap_or(done.buffer), ..done })
            }
            (_, from_chip) => from_chip,
        }
    }

    fn cancel(&mut self, pipe: Pipe) {
        if self.shared.world().mishaps.host_is_dead {
            return;
        }
        for fate in &mut self.fates[pipe as usize] {
            if let Fate::Withheld { ends, .. } = fate {
                *ends = 0;
            }
        }
        self.connection.cancel(pipe);
    }

    fn assume(&mut self, assumption: crate::usb::Assumption<'_>) {
        self.shared.world().chip.check_assumption(assumption);
    }
}
