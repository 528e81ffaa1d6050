//! The binding to Linux's usbfs.
//!
//! nusb collects every transfer on a thread of its own and then wakes the caller. That costs two
//! context switches, and a real-time program that polls on one core never lets that thread run.
//! Here the thread that wants a transfer collects it.

use std::collections::VecDeque;
use std::fs::File;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::discovery::Attached;
use super::framing;
use super::handle::Handle;
use super::usbfs_ioctls::{Reaped, Usbfs};
use crate::usb::{Buffer, Completion, Fault, Pipe, Request};
use crate::{Error, ErrorKind, Layer, Result};

pub(super) struct UsbfsHandle {
    device: Usbfs,
    configuration_file: std::path::PathBuf,
    flights: [VecDeque<Flight>; 3],
    last_id: u64,
}

struct Flight {
    id: u64,
    request: Request,
    end: Option<Completion>,
}

impl UsbfsHandle {
    /// Notes the end of one transfer on any pipe, and says whether there was one.
    fn collect(&mut self) -> bool {
        let mut flying = self.flights.iter_mut().flatten().filter(|it| it.end.is_none());
        match self.device.reap() {
            Ok(Reaped { id, bytes, moved, status }) => {
                if let Some(flight) = flying.find(|it| it.id == id) {
                    let status = status.map_err(fault);
                    flight.end = Some(framing::unpack(flight.request, bytes, moved, status));
                }
            }
            Err(Errno::AGAIN | Errno::INTR) => return false,
            // The device has gone, and the kernel has given back all that it will.
            Err(cause) => flying.for_each(|flight| {
                flight.end = Some(Completion::failed(Buffer::default(), fault(cause)));
            }),
        }
        true
    }

    /// Returns when a transfer has ended, the device has gone, or a signal has come.
    fn sleep(&self, timeout: Duration) {
        let timeout = Timespec::try_from(timeout).ok();
        _ = poll(&mut [PollFd::new(&self.device.file, PollFlags::OUT)], timeout.as_ref());
    }
}

impl Handle for UsbfsHandle {
    const CANCELS_CONTROL: bool = true;
    const TIMES_CONTROL: bool = false;

    fn open(attached: &mut Attached) -> Result<Self> {
        let os = &attached.os;
        let node = format!("/dev/bus/usb/{:03}/{:03}", os.busnum(), os.device_address());
        let file = File::options().read(true).write(true).open(node).map_err(|cause| {
            match Errno::from_io_error(&cause).unwrap_or(Errno::IO) {
                Errno::NOENT => error(Errno::NODEV),
                cause => error(cause),
            }
        })?;
        Ok(Self {
            device: Usbfs::new(file),
            configuration_file: os.sysfs_path().join("bConfigurationValue"),
            flights: Default::default(),
            last_id: 0,
        })
    }

    /// From the cache: the field firmware never answers GET_CONFIGURATION.
    fn is_configured(&self) -> bool {
        std::fs::read(&self.configuration_file).is_ok_and(|it| !it.trim_ascii().is_empty())
    }

    fn configure(&mut self) -> Result<()> {
        self.device.set_configuration(1).map_err(error)
    }

    fn claim(&mut self) -> Result<()> {
        self.device.claim().map_err(error)
    }

    fn release(&mut self) {
        if let Err(cause) = self.device.release() {
            tracing::debug!("releasing the interface: {cause}");
        }
    }

    fn detach_driver(&mut self) -> Result<()> {
        self.device.set_driver_attached(false).map_err(error)
    }

    fn attach_driver(&mut self) -> Result<()> {
        self.device.set_driver_attached(true).map_err(error)
    }

    fn select_setting(&mut self) -> Result<()> {
        self.device.select_first_setting().map_err(error)
    }

    fn clear_halt(&mut self, pipe: Pipe) -> Result<()> {
        self.device.clear_halt(pipe.endpoint()).map_err(error)
    }

    fn reset(&mut self) -> Result<()> {
        self.device.reset().map_err(error)
    }

    fn allocate(&mut self, capacity: usize) -> Buffer {
        Buffer::mapped_by(capacity, || Some(Box::new(self.device.map(capacity)?)))
    }

    fn submit(&mut self, request: Request, buffer: Buffer) -> Result<(), Buffer> {
        let (pipe, bytes) = (request.pipe(), framing::pack(request, buffer)?);
        self.last_id += 1;
        let refusal = self.device.submit(self.last_id, pipe.endpoint(), bytes).err();
        let end = refusal.map(|(cause, bytes)| {
            let fault = if cause == Errno::NODEV { Fault::Disconnected } else { Fault::Io };
            framing::unpack(request, bytes, 0, Err(fault))
        });
        self.flights[pipe as usize].push_back(Flight { id: self.last_id, request, end });
        Ok(())
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let start = Instant::now();
        let mut left = timeout;
        while self.flights[pipe as usize].front()?.end.is_none() {
            if !left.is_zero() {
                self.sleep(left);
            }
            if !self.collect() && left.is_zero() {
                return None;
            }
            left = timeout.saturating_sub(start.elapsed());
        }
        self.flights[pipe as usize].pop_front()?.end
    }

    fn cancel(&mut self, pipe: Pipe) {
        // Newest first, or a later one could start in a cancelled one's place.
        self.flights[pipe as usize].iter().rev().for_each(|flight| self.device.discard(flight.id));
    }

    fn cancel_oldest_control(&mut self) {
        if let Some(flight) = self.flights[Pipe::Control as usize].front() {
            self.device.discard(flight.id);
        }
    }
}

fn fault(cause: Errno) -> Fault {
    match cause {
        Errno::NOENT | Errno::CONNRESET => Fault::Cancelled,
        Errno::PIPE => Fault::Stall,
        Errno::NODEV | Errno::SHUTDOWN => Fault::Disconnected,
        Errno::OVERFLOW => Fault::Overflow,
        other => {
            tracing::debug!("transfer failed: {other}");
            Fault::Io
        }
    }
}

fn error(cause: Errno) -> Error {
    let kind = match cause {
        Errno::ACCESS | Errno::PERM => ErrorKind::PermissionDenied,
        Errno::NODEV | Errno::SHUTDOWN => ErrorKind::Disconnected,
        Errno::BUSY => ErrorKind::Busy,
        Errno::NOENT | Errno::INVAL | Errno::NODATA => ErrorKind::NotFound,
        _ => ErrorKind::Io,
    };
    Error::new(Layer::Usb, kind, cause.to_string().to_lowercase())
}
