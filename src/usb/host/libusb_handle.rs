//! The binding to libusb, through rusb.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rusb::{Context, DeviceHandle, UsbContext};

use super::discovery::{self, Attached};
use super::framing;
use super::handle::Handle;
use super::libusb_ffi::Transfer;
use super::libusb_memory::DeviceMemory;
use crate::usb::{Buffer, Completion, Pipe, Request};
use crate::{Error, ErrorKind, Layer, Result};

pub(super) struct LibusbHandle {
    flights: [VecDeque<(Transfer, Request)>; 3],
    /// Stopped before the device is closed, so that closing never happens in a callback.
    _events: EventThread,
    device: Arc<DeviceHandle<Context>>,
}

/// Handling events also cancels overdue transfers, which can block: hence a thread.
struct EventThread {
    context: Context,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl EventThread {
    fn start(context: Context) -> Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let (its_context, its_stop) = (context.clone(), stop.clone());
        let thread = thread::Builder::new().name("usbpci-libusb".into()).spawn(move || {
            while !its_stop.load(SeqCst) {
                if let Err(cause) = its_context.handle_events(Some(Duration::from_secs(1))) {
                    tracing::debug!("handling libusb's events: {cause}");
                    thread::sleep(Duration::from_millis(1));
                }
            }
        });
        let thread = thread.map_err(|cause| Error::io(Layer::Usb, "starting a thread", cause))?;
        Ok(Self { context, stop, thread: Some(thread) })
    }
}

impl Drop for EventThread {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        self.context.interrupt_handle_events();
        drop(self.thread.take().map(JoinHandle::join));
    }
}

fn is_same(device: &rusb::Device<Context>, attached: &Attached) -> bool {
    let os = &attached.os;
    let ids = device.device_descriptor().map(|ids| (ids.vendor_id(), ids.product_id()));
    // On Windows each library numbers the buses in its own way.
    (cfg!(windows) || usize::from(device.bus_number()) == discovery::bus_number(os))
        && device.port_numbers().is_ok_and(|ports| ports == os.port_chain())
        && ids == Ok((os.vendor_id(), os.product_id()))
}

impl Handle for LibusbHandle {
    const CANCELS_CONTROL: bool = true;

    fn open(attached: &mut Attached) -> Result<Self> {
        let context = Context::new().map_err(error)?;
        let devices = context.devices().map_err(error)?;
        let mut matches = devices.iter().filter(|device| is_same(device, attached));
        let device = match (matches.next(), matches.next()) {
            (Some(device), None) => device,
            (None, _) => return Err(error(rusb::Error::NoDevice)),
            _ => {
                let message = "libusb cannot tell two bridges on equally numbered ports apart";
                return Err(Error::invalid(Layer::Usb, message).advise("use nusb"));
            }
        };
        if let Ok(configuration) = device.config_descriptor(0)
            && let Some(interface) = configuration.interfaces().next()
        {
            let settings = interface.descriptors();
            attached.learn_settings(settings.map(|one| (one.class_code(), one.protocol_code())));
        }
        let device = Arc::new(device.open().map_err(error)?);
        Ok(Self { flights: Default::default(), _events: EventThread::start(context)?, device })
    }

    /// From the cache: the field firmware never answers GET_CONFIGURATION.
    fn is_configured(&self) -> bool {
        self.device.device().active_config_descriptor().is_ok()
    }

    fn configure(&mut self) -> Result<()> {
        self.device.set_active_configuration(1).map_err(error)
    }

    fn claim(&mut self) -> Result<()> {
        self.device.claim_interface(0).map_err(|cause| match cause {
            // The device is open, so this is how macOS and Windows report another owner.
            rusb::Error::Access => error(rusb::Error::Busy),
            other => error(other),
        })
    }

    fn release(&mut self) {
        if let Err(cause) = self.device.release_interface(0) {
            tracing::debug!("releasing the interface: {cause}");
        }
    }

    fn detach_driver(&mut self) -> Result<()> {
        match self.device.kernel_driver_active(0) {
            Ok(true) => self.device.detach_kernel_driver(0).map_err(error),
            _ => Ok(()),
        }
    }

    fn attach_driver(&mut self) -> Result<()> {
        self.device.attach_kernel_driver(0).map_err(error)
    }

    fn select_setting(&mut self) -> Result<()> {
        self.device.set_alternate_setting(0, 0).map_err(error)
    }

    fn clear_halt(&mut self, pipe: Pipe) -> Result<()> {
        self.device.clear_halt(pipe.endpoint()).map_err(error)
    }

    fn reset(&mut self) -> Result<()> {
        self.device.reset().map_err(error)
    }

    fn allocate(&mut self, capacity: usize) -> Buffer {
        Buffer::mapped_by(capacity, || Some(Box::new(DeviceMemory::map(&self.device, capacity)?)))
    }

    fn submit(&mut self, request: Request, buffer: Buffer) -> Result<(), Buffer> {
        let timeout_ms = match request {
            Request::Control { timeout, .. } => {
                timeout.as_millis().clamp(1, u32::MAX.into()) as u32
            }
            _ => 0,
        };
        let (pipe, bytes) = (request.pipe(), framing::pack(request, buffer)?);
        let transfer = Transfer::submit(&self.device, pipe.endpoint(), bytes, timeout_ms)?;
        self.flights[pipe as usize].push_back((transfer, request));
        Ok(())
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let flights = &mut self.flights[pipe as usize];
        let (bytes, (status, transferred)) = flights.front()?.0.wait(timeout)?;
        Some(framing::unpack(flights.pop_front()?.1, bytes, transferred, status))
    }

    fn cancel(&mut self, pipe: Pipe) {
        // Newest first, or a later one could start in a cancelled one's place.
        self.flights[pipe as usize].iter().rev().for_each(|(transfer, _)| transfer.cancel());
    }
}

impl Drop for LibusbHandle {
    fn drop(&mut self) {
        for (transfer, _) in self.flights.iter().flatten() {
            transfer.cancel();
            // One that never ends keeps the device open, which is the only safe thing to do.
            transfer.wait(Duration::from_secs(1));
        }
    }
}

fn error(cause: rusb::Error) -> Error {
    let kind = match cause {
        rusb::Error::Access => ErrorKind::PermissionDenied,
        rusb::Error::NoDevice => ErrorKind::Disconnected,
        rusb::Error::NotFound => ErrorKind::NotFound,
        rusb::Error::Busy => ErrorKind::Busy,
        rusb::Error::Timeout => ErrorKind::Timeout,
        rusb::Error::NotSupported => ErrorKind::Unsupported,
        _ => ErrorKind::Io,
    };
    let message = match kind {
        ErrorKind::PermissionDenied => "permission denied".into(),
        _ => cause.to_string().to_lowercase(),
    };
    Error::new(Layer::Usb, kind, message)
}
