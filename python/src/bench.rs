//! A bridge whose writes complete at once, so that a benchmark sees only the host's own cost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use usbpci::asm24::{Bridge, Options};
use usbpci::sim::Simulator;
use usbpci::usb::{Buffer, Completion, DeviceInfo, Operation, Pipe, Request, Transport};
use usbpci::{Clock, TimeSource};

use crate::device::Device;
use crate::wait::wait;

/// The answer to every read, since only those of the command register matter.
const MEMORY_AND_BUS_MASTER: u8 = 6;

/// Costs what the system's clock costs to read, and skips the pauses.
struct Time {
    start: Instant,
    skipped_nanos: AtomicU64,
    simulated: Clock,
    is_up: AtomicBool,
}

impl TimeSource for Time {
    fn now(&self) -> Duration {
        self.start.elapsed() + Duration::from_nanos(self.skipped_nanos.load(Relaxed))
    }

    fn sleep(&self, duration: Duration) {
        self.skipped_nanos.fetch_add(duration.as_nanos() as u64, Relaxed);
        if !self.is_up.load(Relaxed) {
            self.simulated.sleep(duration);
        }
    }
}

/// The simulator until its card is up. From then on every transfer succeeds.
struct Instantly {
    simulated: Box<dyn Transport>,
    time: Arc<Time>,
    done: [VecDeque<Completion>; 3],
}

impl Transport for Instantly {
    fn info(&self) -> &DeviceInfo {
        self.simulated.info()
    }

    fn clock(&self) -> Clock {
        Clock::modelled(self.time.clone())
    }

    fn perform(&mut self, operation: Operation) -> usbpci::Result<()> {
        self.simulated.perform(operation)
    }

    fn submit(&mut self, request: Request, mut buffer: Buffer) {
        if !self.time.is_up.load(Relaxed) {
            return self.simulated.submit(request, buffer);
        }
        match request {
            Request::Control { setup, .. } if setup.is_in() => {
                buffer.extend_from_slice(&[MEMORY_AND_BUS_MASTER]);
                buffer.resize(setup.length.into());
            }
            Request::BulkIn { length } => buffer.resize(length),
            _ => {}
        }
        let completion = Completion { transferred: buffer.len(), buffer, status: Ok(()) };
        self.done[request.pipe() as usize].push_back(completion);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        self.done[pipe as usize].pop_front().or_else(|| self.simulated.reap(pipe, timeout))
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.simulated.cancel(pipe);
    }
}

#[pyfunction]
pub fn open_instant(py: Python<'_>) -> PyResult<Device> {
    wait(py, || {
        let simulator = Simulator::new("rx7900xtx")?;
        let time = Arc::new(Time {
            start: Instant::now(),
            skipped_nanos: AtomicU64::new(0),
            simulated: simulator.clock(),
            is_up: AtomicBool::new(false),
        });
        let simulated = simulator.connect();
        let transport = Instantly { simulated, time: time.clone(), done: Default::default() };
        let mut options = Options::default();
        options.layout_cache = None;
        let bridge = Bridge::open(Box::new(transport), options)?;
        let device = crate::bridge::Bridge::new(bridge, None)?.into_device(None, false)?;
        time.is_up.store(true, Relaxed);
        Ok(device)
    })
}
