//! An NVMe controller's registers and queues, with one command in flight.

use std::time::Duration;

use bitfield::bitfield;

use super::command::{COMMAND_SIZE, Command};
use super::completions::{Completions, ENTRIES, Setup};
use super::pages::PAGE;
use super::repeat::repeat;
use super::status::Status;
use crate::{
    Caching, Clock, DmaBuffer, DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice,
    PciDeviceExt, Region, Result,
};

/// The PCI class of an NVMe controller.
pub const CLASS: u32 = 0x01_08_02;

const CAPABILITIES: u64 = 0x00;
const CONFIGURATION: u64 = 0x14;
const STATUS: u64 = 0x1c;
const ADMIN_QUEUE_SIZES: u64 = 0x24;
const ADMIN_SUBMISSION_QUEUE: u64 = 0x28;
const ADMIN_COMPLETION_QUEUE: u64 = 0x30;
const DOORBELLS: u64 = 0x1000;

/// Enabled, with 4 KiB pages, 64-byte commands and 16-byte completions.
const ENABLED: u32 = 1 | 6 << 16 | 4 << 20;
const NORMAL_SHUTDOWN: u32 = 1 << 14;
const STATUS_READY: u32 = 1 << 0;
const STATUS_FATAL: u32 = 1 << 1;
const STATUS_SHUTDOWN: u32 = 3 << 2;
const SHUTDOWN_COMPLETE: u32 = 2 << 2;
/// A drive empties its write cache in this time.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

bitfield! {
    struct Capabilities(u64);
    u32, ready_half_seconds, _: 31, 24;
    doorbell_stride, _: 35, 32;
    smallest_page, _: 51, 48;
}

#[derive(Clone, Copy)]
enum Queue {
    Admin,
    Io,
}

impl Queue {
    /// The I/O queue comes first, since an upload to the bridge starts at the buffer's start.
    fn offset(self) -> usize {
        match self {
            Self::Io => 0,
            Self::Admin => PAGE,
        }
    }
}

/// An enabled controller, which is shut down and disabled on drop.
///
/// It takes admin commands until [`start_io`](Self::start_io), and I/O commands from then on.
/// The two completion queues thus take turns in one buffer, because the bridge has only one
/// page that can release a read.
pub(super) struct Controller {
    registers: Region,
    capabilities: Capabilities,
    clock: Clock,
    submissions: DmaBuffer,
    completions: Completions,
    queue: Queue,
    /// Commands submitted to `queue`, which gives the ring position and the phase.
    submitted: u16,
    /// The ID of the command that was staged last.
    id: u16,
    in_flight: Option<Command>,
    /// Set once the fate of a command or a doorbell is unknown. NVMe forbids ringing a doorbell
    /// twice with one value.
    needs_restart: bool,
    /// Whether a restart has to create the I/O queues again.
    has_io_queues: bool,
    /// How many commands the drive has ended with a status other than success.
    pub failed_commands: u64,
}

impl Controller {
    pub fn enable(device: &dyn PciDevice, setup: &Setup) -> Result<Self> {
        let identity = device.identity();
        if identity.class != CLASS {
            let message = format!(
                "{} has class {:06x} and is no NVMe drive",
                identity.address, identity.class
            );
            return Err(Error::unsupported(Layer::Nvme, message)
                .advise("`usbpci lspci` shows the functions"));
        }
        let registers = device.map_bar(0, Caching::Uncached)?;
        let [low, high] = [0, 4].map(|half| registers.read_u32(CAPABILITIES + half));
        let capabilities = Capabilities(u64::from(low?) | u64::from(high?) << 32);
        if capabilities.smallest_page() != 0 {
            let message = format!("{} does not take 4 KiB pages", identity.address);
            return Err(Error::unsupported(Layer::Nvme, message).advise("use another drive"));
        }
        let mut controller = Self {
            registers,
            capabilities,
            clock: device.clock(),
            submissions: device.alloc_dma(DmaRequest::new(2 * PAGE, DmaUse::ToCard).scattered())?,
            completions: Completions::new(device, setup)?,
            queue: Queue::Admin,
            submitted: 0,
            id: 0,
            in_flight: None,
            needs_restart: false,
            has_io_queues: false,
            failed_commands: 0,
        };
        controller.configure(0)?;
        device.set_bus_master(true)?;
        controller.start_admin()?;
        Ok(controller)
    }

    /// Enables a controller that has stopped.
    fn start_admin(&mut self) -> Result<()> {
        self.turn_to(Queue::Admin)?;
        self.registers.write_u32(ADMIN_QUEUE_SIZES, u32::from(ENTRIES - 1) * 0x1_0001)?;
        for (register, address) in [
            (ADMIN_SUBMISSION_QUEUE, self.submissions.bus_address_at(Queue::Admin.offset())?),
            (ADMIN_COMPLETION_QUEUE, self.completions.bus_address()),
        ] {
            self.registers.write_u32(register, address as u32)?;
            self.registers.write_u32(register + 4, (address >> 32) as u32)?;
        }
        self.configure(ENABLED)
    }

    /// Resets the controller, which keeps its write cache, and goes back to the queues in use.
    fn restart(&mut self) -> Result<()> {
        self.in_flight = None;
        self.configure(0)?;
        self.start_admin()?;
        if self.has_io_queues { self.start_io() } else { Ok(()) }
    }

    fn turn_to(&mut self, queue: Queue) -> Result<()> {
        self.completions.clear()?;
        (self.queue, self.submitted) = (queue, 0);
        Ok(())
    }

    /// Creates the I/O queues, which take every later command.
    pub fn start_io(&mut self) -> Result<()> {
        let submission = self.submissions.bus_address_at(Queue::Io.offset())?;
        let pages = [submission, self.completions.bus_address()];
        let interrupts = self.completions.has_interrupts();
        self.execute(Command::request_queues())?;
        for command in Command::create_queues(Queue::Io as u16, ENTRIES, pages, interrupts) {
            self.execute(command)?;
        }
        self.has_io_queues = true;
        self.turn_to(Queue::Io)
    }

    pub fn execute(&mut self, command: Command) -> Result<()> {
        self.stage(command)?;
        self.start(command)?;
        self.finish()
    }

    /// Runs a command that fills the start of `buffer`, and fetches that into `data`.
    pub fn fetch(&mut self, command: Command, buffer: &DmaBuffer, data: &mut [u8]) -> Result<()> {
        self.stage(command)?;
        buffer.prepare_read(0, data.len())?;
        self.start(command)?;
        self.finish()?;
        buffer.read(0, data)
    }

    /// Puts `command` in the queue without telling the controller.
    pub fn stage(&mut self, command: Command) -> Result<()> {
        if std::mem::take(&mut self.needs_restart) {
            self.restart().inspect_err(|_| self.needs_restart = true)?;
        }
        if let Some(earlier) = self.in_flight {
            return Err(Error::new(
                Layer::Nvme,
                ErrorKind::Stale,
                format!("the {earlier} never finished"),
            )
            .advise("open the disk again"));
        }
        let entry = usize::from(self.submitted % ENTRIES) * COMMAND_SIZE;
        self.id = self.completions.fresh_id();
        self.submissions.write(self.queue.offset() + entry, &command.encode(self.id))
    }

    pub fn start(&mut self, command: Command) -> Result<()> {
        self.in_flight = Some(command);
        self.ring(0)
    }

    pub fn finish(&mut self) -> Result<()> {
        let Some(command) = self.in_flight else { return Ok(()) };
        let status = self.completions.await_status(command, self.id, self.submitted);
        let status = status.inspect_err(|_| self.abandon())?;
        self.ring(1)?;
        (self.in_flight, self.submitted) = (None, self.submitted.wrapping_add(1));
        if status == Status::SUCCESS {
            return Ok(());
        }
        self.failed_commands += 1;
        Err(status.error(command))
    }

    /// Dword 0 of the completion of the command that has just finished.
    pub fn last_result(&self) -> Result<u32> {
        self.completions.result(self.submitted.wrapping_sub(1))
    }

    /// Stops a command that may still be running, since its buffers are about to be used again.
    fn abandon(&mut self) {
        (self.in_flight, self.needs_restart) = (None, true);
        if let Err(error) = repeat(|| self.configure(0)) {
            tracing::debug!("could not stop the NVMe controller: {error}");
        }
    }

    /// Moves the current queue's submission (0) or completion (1) doorbell past the command.
    fn ring(&mut self, doorbell: u64) -> Result<()> {
        let stride = 4 << self.capabilities.doorbell_stride();
        let offset = DOORBELLS + (2 * self.queue as u64 + doorbell) * stride;
        let position = self.submitted.wrapping_add(1) % ENTRIES;
        self.registers.write_u32(offset, position.into()).inspect_err(|_| self.abandon())
    }

    /// Writes the configuration register and waits for the ready bit to follow its enable bit.
    fn configure(&self, value: u32) -> Result<()> {
        self.registers.write_u32(CONFIGURATION, value)?;
        let timeout = Duration::from_millis(500) * self.capabilities.ready_half_seconds().max(1);
        let failure = |kind, status: u32| {
            let verb = if value == 0 { "stop" } else { "start" };
            Error::new(
                Layer::Nvme,
                kind,
                format!("the controller does not {verb} (status {status:#x})"),
            )
            .advise("run `usbpci reset bus`")
        };
        let mut status = 0;
        let settled = self.clock.poll(timeout, || {
            status = self.registers.read_u32(STATUS)?;
            if status == u32::MAX || value != 0 && status & STATUS_FATAL != 0 {
                return Err(failure(ErrorKind::Device, status));
            }
            Ok((status & STATUS_READY == value & 1).then_some(()))
        })?;
        settled.ok_or_else(|| failure(ErrorKind::Timeout, status))
    }

    /// Tells a running drive that its power may go. Without this it counts an unsafe shutdown,
    /// and may lose its write cache.
    fn shut_down(&self) -> Result<()> {
        if self.registers.read_u32(STATUS)? & (STATUS_READY | STATUS_FATAL) != STATUS_READY {
            return Ok(());
        }
        self.registers.write_u32(CONFIGURATION, ENABLED | NORMAL_SHUTDOWN)?;
        let done = self.clock.poll(SHUTDOWN_TIMEOUT, || {
            let status = self.registers.read_u32(STATUS)?;
            let is_over = status & STATUS_SHUTDOWN == SHUTDOWN_COMPLETE;
            Ok((is_over || status & STATUS_FATAL != 0).then_some(()))
        })?;
        done.ok_or_else(|| {
            let message = format!("the drive did not shut down within {SHUTDOWN_TIMEOUT:?}");
            Error::new(Layer::Nvme, ErrorKind::Timeout, message)
        })
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if let Err(error) = repeat(|| self.shut_down()) {
            tracing::debug!("could not shut the NVMe drive down: {error}");
        }
        // Its DMA must stop before the buffers are freed.
        if let Err(error) = repeat(|| self.configure(0)) {
            tracing::debug!("could not disable the NVMe controller: {error}");
        }
    }
}
