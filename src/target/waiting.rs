//! Waiting for a dock that is absent, busy or without its 12 V, as at a machine's start.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::asm24::{LinkState, Monitor, dead_supply_advice};
use crate::clock::check_stop;
use crate::sync::lock;
use crate::usb::{Assumption, Buffer, Completion, DeviceInfo, Operation, Pipe, Request, Transport};
use crate::{Clock, Error, ErrorKind, Layer, Result};

const PAUSE: Duration = Duration::from_millis(100);

/// What the steps of one opening share, so that together they keep to one limit.
#[derive(Clone)]
pub(super) struct Waiter {
    pub limit: Duration,
    /// Tells the user what is being waited for.
    pub announce: fn(&str),
    spent: Arc<Mutex<Duration>>,
}

impl Default for Waiter {
    fn default() -> Self {
        let announce = |text: &str| tracing::warn!("{text}");
        Self { limit: Duration::ZERO, announce, spent: Arc::default() }
    }
}

impl Waiter {
    /// Repeats `attempt` while it fails in a way that `may_pass`, and there is time left.
    pub fn until<T>(
        &self,
        clock: &Clock,
        may_pass: fn(&Error) -> bool,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut announced = None;
        loop {
            let start = clock.now();
            let error = match attempt() {
                Err(error) if may_pass(&error) && !self.limit.is_zero() => error,
                outcome => return outcome,
            };
            let left = self.limit.saturating_sub(*lock(&self.spent));
            if left.is_zero() {
                self.start_afresh();
                return Err(error.context(format_args!("after waiting {:?}", self.limit)));
            }
            if announced.replace(error.kind()) != Some(error.kind()) {
                (self.announce)(&format!("waiting up to {left:.0?}, because {}", reason(&error)));
            }
            check_stop()?;
            clock.sleep(left.min(PAUSE));
            *lock(&self.spent) += clock.now() - start;
        }
    }

    /// Gives the next opening the whole time again.
    fn start_afresh(&self) {
        *lock(&self.spent) = Duration::ZERO;
    }
}

fn reason(error: &Error) -> String {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Disconnected => {
            format!("the dock is absent ({})", error.message())
        }
        ErrorKind::Busy => format!("the dock is busy ({})", error.message()),
        _ => error.message().into(),
    }
}

/// A new device's node is root's until udev has seen it, and on Windows only one process can open
/// a dock at all.
pub(super) fn is_unavailable(error: &Error) -> bool {
    use ErrorKind::{Busy, Disconnected, LinkDown, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | Disconnected | PermissionDenied | Busy | LinkDown)
}

/// Fails if the dock says that its 12 V are missing. This claims nothing.
pub(super) fn require_supply(transport: Box<dyn Transport>) -> Result<()> {
    let mut monitor = Monitor::open(transport)?;
    match monitor.telemetry()?.filter(|supply| supply.is_dead()) {
        Some(supply) if monitor.link()?.state != LinkState::Up => {
            let volts = f64::from(supply.millivolts) / 1e3;
            let message = format!("the 12 V supply reads {volts:.1} V");
            Err(Error::new(Layer::Pcie, ErrorKind::LinkDown, message).advise(dead_supply_advice()))
        }
        _ => Ok(()),
    }
}

/// A transport whose claim waits for the dock's owner to let go. A look beforehand would not do,
/// since two programs may be waiting.
pub(super) struct Patient(pub Box<dyn Transport>, pub Waiter);

impl Transport for Patient {
    fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    fn clock(&self) -> Clock {
        self.0.clock()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        let Self(transport, waiter) = self;
        if operation != Operation::Claim {
            return transport.perform(operation);
        }
        let is_busy = |error: &Error| error.kind() == ErrorKind::Busy;
        waiter.until(&Clock::default(), is_busy, || transport.perform(operation))?;
        waiter.start_afresh();
        Ok(())
    }

    fn allocate(&mut self, capacity: usize) -> Buffer {
        self.0.allocate(capacity)
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        self.0.submit(request, buffer);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        self.0.reap(pipe, timeout)
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.0.cancel(pipe);
    }

    fn assume(&mut self, assumption: Assumption<'_>) {
        self.0.assume(assumption);
    }
}
