//! The binding to nusb.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nusb::transfer::{
    Bulk, ControlIn, ControlOut, ControlType, EndpointDirection, In, Out, Recipient, TransferError,
};
use nusb::{Endpoint, Interface, MaybeFuture};

use super::discovery::Attached;
use super::handle::Handle;
use crate::os::transfer_buffer::Lease;
use crate::usb::{Buffer, Completion, Fault, Pipe, Request, Setup};
use crate::{Error, ErrorKind, Layer, Result};

/// Yields the data of an IN request, and `None` for an OUT request.
type ControlFuture = Pin<Box<dyn Future<Output = Result<Option<Vec<u8>>, TransferError>> + Send>>;

pub(super) struct NusbHandle {
    controls: VecDeque<(ControlFuture, Buffer)>,
    bulk_out: Option<BulkPipe<Out>>,
    bulk_in: Option<BulkPipe<In>>,
    interface: Option<Interface>,
    device: nusb::Device,
}

struct BulkPipe<D> {
    endpoint: Endpoint<Bulk, D>,
    /// One entry for each transfer in flight.
    leases: VecDeque<Option<Lease>>,
}

impl<D: EndpointDirection> BulkPipe<D> {
    /// `None` if the firmware has no such endpoint.
    fn open(interface: &Interface, pipe: Pipe) -> Option<Self> {
        let endpoint = interface.endpoint(pipe.endpoint()).ok()?;
        // nusb divides by the packet size.
        (endpoint.max_packet_size() != 0).then(|| Self { endpoint, leases: VecDeque::new() })
    }

    fn submit(&mut self, buffer: Buffer, length: usize) {
        let (mut bytes, lease) = buffer.into_os();
        bytes.set_requested_len(length);
        self.leases.push_back(lease);
        self.endpoint.submit(bytes);
    }

    fn reap(&mut self, timeout: Duration) -> Option<Completion> {
        self.leases.front()?;
        let done = self.endpoint.wait_next_complete(timeout)?;
        Some(Completion {
            buffer: Buffer::from_os(done.buffer, self.leases.pop_front()?),
            transferred: done.actual_len,
            status: done.status.map_err(fault),
        })
    }
}

impl NusbHandle {
    fn open_pipes(&mut self) {
        let interface = self.interface.as_ref();
        self.bulk_out = interface.and_then(|interface| BulkPipe::open(interface, Pipe::BulkOut));
        self.bulk_in = interface.and_then(|interface| BulkPipe::open(interface, Pipe::BulkIn));
    }

    /// The transfer starts here, not when the future is first polled.
    fn start_control(&self, setup: Setup, data: &[u8], timeout: Duration) -> Option<ControlFuture> {
        #[cfg(windows)]
        let target = self.interface.as_ref()?;
        #[cfg(not(windows))]
        let target = &self.device;

        let Setup { request_type, request, value, index, length } = setup;
        let types = [ControlType::Standard, ControlType::Class, ControlType::Vendor];
        let control_type = *types.get(usize::from((request_type >> 5) & 3))?;
        let recipients =
            [Recipient::Device, Recipient::Interface, Recipient::Endpoint, Recipient::Other];
        let recipient = *recipients.get(usize::from(request_type & 0x1f))?;
        // nusb counts whole milliseconds on macOS and Windows, where zero means no limit.
        let timeout = timeout.max(Duration::from_millis(1));
        if setup.is_in() {
            let request = ControlIn { control_type, recipient, request, value, index, length };
            let transfer = target.control_in(request, timeout).into_future();
            Some(Box::pin(async { transfer.await.map(Some) }))
        } else if data.len() == usize::from(length) {
            let request = ControlOut { control_type, recipient, request, value, index, data };
            let transfer = target.control_out(request, timeout).into_future();
            Some(Box::pin(async { transfer.await.map(|()| None) }))
        } else {
            None
        }
    }

    fn reap_control(&mut self, timeout: Duration) -> Option<Completion> {
        let outcome = wait(&mut self.controls.front_mut()?.0, timeout)?;
        let (_, mut buffer) = self.controls.pop_front()?;
        Some(match outcome {
            Ok(data) => {
                buffer.extend_from_slice(&data.unwrap_or_default());
                Completion { transferred: buffer.len(), buffer, status: Ok(()) }
            }
            Err(error) => Completion::failed(buffer, fault(error)),
        })
    }
}

impl Handle for NusbHandle {
    const CANCELS_CONTROL: bool = false;

    fn open(attached: &mut Attached) -> Result<Self> {
        let device = attached.os.open().wait().map_err(error)?;
        if let Some(configuration) = device.configurations().next() {
            attached.learn_configuration(&configuration);
        }
        let controls = VecDeque::new();
        Ok(Self { controls, bulk_out: None, bulk_in: None, interface: None, device })
    }

    fn is_configured(&self) -> bool {
        self.device.active_configuration().is_ok()
    }

    fn configure(&mut self) -> Result<()> {
        self.device.set_configuration(1).wait().map_err(error)
    }

    fn claim(&mut self) -> Result<()> {
        self.interface = Some(self.device.claim_interface(0).wait().map_err(error)?);
        self.open_pipes();
        Ok(())
    }

    fn release(&mut self) {
        // A transfer keeps the interface claimed until the OS has given it back.
        while self.reap(Pipe::BulkOut, Duration::from_secs(1)).is_some() {}
        while self.reap(Pipe::BulkIn, Duration::from_secs(1)).is_some() {}
        (self.bulk_out, self.bulk_in) = (None, None);
        self.interface = None;
    }

    fn detach_driver(&mut self) -> Result<()> {
        self.device.detach_kernel_driver(0).map_err(error)
    }

    fn attach_driver(&mut self) -> Result<()> {
        self.device.attach_kernel_driver(0).map_err(error)
    }

    fn select_setting(&mut self) -> Result<()> {
        (self.bulk_out, self.bulk_in) = (None, None);
        let outcome = self.interface.as_ref().map(|interface| interface.set_alt_setting(0).wait());
        self.open_pipes();
        outcome.ok_or_else(no_endpoint)?.map_err(error)
    }

    fn clear_halt(&mut self, pipe: Pipe) -> Result<()> {
        let outcome = match pipe {
            Pipe::Control => None,
            Pipe::BulkOut => self.bulk_out.as_mut().map(|pipe| pipe.endpoint.clear_halt().wait()),
            Pipe::BulkIn => self.bulk_in.as_mut().map(|pipe| pipe.endpoint.clear_halt().wait()),
        };
        outcome.ok_or_else(no_endpoint)?.map_err(error)
    }

    fn reset(&mut self) -> Result<()> {
        self.device.reset().wait().map_err(error)
    }

    fn allocate(&mut self, capacity: usize) -> Buffer {
        match (&self.bulk_in, Lease::take(capacity)) {
            // nusb falls back to the heap where the OS refuses.
            (Some(pipe), Some(lease)) => {
                Buffer::from_os(pipe.endpoint.allocate(capacity), Some(lease))
            }
            _ => Buffer::with_capacity(capacity),
        }
    }

    fn submit(&mut self, request: Request, buffer: Buffer) -> Result<(), Buffer> {
        let length = request.length(&buffer);
        match (request, &mut self.bulk_out, &mut self.bulk_in) {
            (Request::Control { setup, timeout }, ..) => {
                let Some(transfer) = self.start_control(setup, &buffer, timeout) else {
                    return Err(buffer);
                };
                self.controls.push_back((transfer, buffer));
            }
            (Request::BulkOut, Some(pipe), _) => pipe.submit(buffer, length),
            (Request::BulkIn { .. }, _, Some(pipe)) => pipe.submit(buffer, length),
            _ => return Err(buffer),
        }
        Ok(())
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        match pipe {
            Pipe::Control => self.reap_control(timeout),
            Pipe::BulkOut => self.bulk_out.as_mut()?.reap(timeout),
            Pipe::BulkIn => self.bulk_in.as_mut()?.reap(timeout),
        }
    }

    fn cancel(&mut self, pipe: Pipe) {
        match (pipe, &mut self.bulk_out, &mut self.bulk_in) {
            (Pipe::BulkOut, Some(pipe), _) => pipe.endpoint.cancel_all(),
            (Pipe::BulkIn, _, Some(pipe)) => pipe.endpoint.cancel_all(),
            _ => {}
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// nusb's own `wait` has no deadline: it trusts the OS to complete a cancelled transfer.
fn wait<F: Future + Unpin>(future: &mut F, timeout: Duration) -> Option<F::Output> {
    // Not kept in a thread-local, since those are gone by the time that exit handlers run.
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let start = Instant::now();
    loop {
        if let Poll::Ready(output) = Pin::new(&mut *future).poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        thread::park_timeout(timeout.checked_sub(start.elapsed())?);
    }
}

fn fault(error: TransferError) -> Fault {
    match error {
        TransferError::Cancelled => Fault::Cancelled,
        TransferError::Stall => Fault::Stall,
        TransferError::Disconnected => Fault::Disconnected,
        other => {
            tracing::debug!("transfer failed: {other}");
            Fault::Io
        }
    }
}

fn error(cause: nusb::Error) -> Error {
    /// What Windows says when another process has the device open.
    const ERROR_ACCESS_DENIED: u32 = 5;
    let kind = match cause.kind() {
        _ if cfg!(windows) && cause.os_error() == Some(ERROR_ACCESS_DENIED) => ErrorKind::Busy,
        nusb::ErrorKind::Disconnected => ErrorKind::Disconnected,
        nusb::ErrorKind::Busy => ErrorKind::Busy,
        nusb::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
        nusb::ErrorKind::NotFound => ErrorKind::NotFound,
        nusb::ErrorKind::Unsupported => ErrorKind::Unsupported,
        _ => ErrorKind::Io,
    };
    Error::new(Layer::Usb, kind, cause.to_string())
}

fn no_endpoint() -> Error {
    Error::new(Layer::Usb, ErrorKind::NotFound, "the firmware has no such endpoint")
}
