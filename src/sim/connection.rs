//! One program's open handle on the simulated bridge.

use std::sync::Arc;
use std::time::Duration;

use super::os::disconnected;
use super::pace::Pace;
use super::port::{Client, PIPES, Transfer};
use super::shared::{POLL, Shared};
use super::world::World;
use crate::usb::{Buffer, Completion, DeviceInfo, Fault, Operation, Pipe, Request, Transport};
use crate::{Clock, Result};

pub(super) struct Connection {
    shared: Arc<Shared>,
    client: Client,
    /// The device's stay on the bus that this handle belongs to.
    session: Option<u64>,
    info: DeviceInfo,
    pace: Pace,
}

impl Connection {
    pub fn open(shared: Arc<Shared>) -> Self {
        let mut world = shared.world();
        let info = world.await_device().cloned();
        let session = info.is_some().then(|| world.chip.usb_session());
        let info = info.unwrap_or_else(|| DeviceInfo {
            location: world.spec.location(),
            ..DeviceInfo::default()
        });
        let client = world.os.new_client();
        drop(world);
        Self { shared, client, session, info, pace: Pace::default() }
    }

    fn is_current(&self, world: &World) -> bool {
        self.session == Some(world.chip.usb_session())
    }
}

impl Transport for Connection {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn clock(&self) -> Clock {
        Clock::modelled(self.shared.clone())
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        let mut world = self.shared.world();
        let outcome = if self.is_current(&world) {
            world.perform(self.client, operation)
        } else {
            Err(disconnected())
        };
        self.pace.cancel_stream();
        outcome.map_err(|error| error.context(operation.describe(&self.info.location)))
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        let world = &mut *self.shared.world();
        world.os.transfers += 1;
        let is_early = self.pace.submit(request, &buffer, &world.chip);
        let mut transfer = Transfer::new(self.client, request, buffer, world.now);
        transfer.goes_astray = is_early && world.chip.mishandles_early_packet();
        world.mishaps.count += u64::from(transfer.goes_astray);
        if !self.is_current(world) {
            world.chip.port.deliver(transfer, world.now, Err(Fault::Disconnected));
        } else if request.pipe() != Pipe::Control && world.os.owner != Some(self.client) {
            world.chip.port.deliver(transfer, world.now, Err(Fault::Io));
        } else {
            world.chip.submit(transfer);
        }
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        if self.pace.is_idle(pipe) {
            return None;
        }
        let mut uncounted = !timeout.is_zero();
        let completion = self.shared.wait(timeout.max(POLL), |world, until| {
            if std::mem::take(&mut uncounted) {
                let blocks = world.chip.port.delivery(self.client, pipe) > world.now;
                world.os.waits += u64::from(blocks);
            }
            world.reap(self.client, pipe, until)
        })?;
        self.pace.collect(pipe);
        Some(completion)
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.shared.world().chip.cancel(self.client, pipe);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut world = self.shared.world();
        for pipe in PIPES {
            world.chip.cancel(self.client, pipe);
            while world.chip.port.collect(self.client, pipe).is_some() {}
        }
        world.os.owner.take_if(|owner| *owner == self.client);
    }
}
