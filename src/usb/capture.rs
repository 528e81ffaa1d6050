//! A transport that records another one's traffic in the format of Linux's usbmon.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use byteorder::LE;
use pcap_file::pcap::{PcapHeader, PcapReader, RawPcapPacket};
use pcap_file::{DataLink, Endianness};

use super::{
    Buffer, Completion, DeviceInfo, Fault, MAX_TRANSFER, Operation, Pipe, Request, Setup, Transport,
};
use crate::sync::lock;
use crate::{Clock, Error, ErrorKind, Layer, Result};

const HEADER_LENGTH: usize = 64;
/// The real addresses are not known on every system, so the bridge is always 1.2.
const BUS: u16 = 1;
const HUB: u8 = 1;
const BRIDGE: u8 = 2;

/// Wraps a transport and writes all its traffic as a pcap file that Wireshark opens.
///
/// Every event is flushed at once, so the file is whole however the program ends. Times come
/// from the transport's clock; a transfer's end is stamped when it is reaped. If writing fails,
/// that is logged and the recording stops, but the traffic goes on.
pub struct Capture {
    inner: Box<dyn Transport>,
    sink: Option<BufWriter<Box<dyn Write + Send>>>,
    clock: Clock,
    /// The date at which the clock read zero.
    epoch: Duration,
    last_id: u64,
    flights: [VecDeque<Urb>; 3],
    record: Vec<u8>,
    /// Why the recording has stopped, for a caller that has no log.
    failure: Arc<OnceLock<String>>,
}

/// What the submission and the completion of one transfer have in common.
#[derive(Clone, Copy)]
struct Urb {
    id: u64,
    device: u8,
    request: Request,
}

impl Capture {
    /// Starts a recording of `transport` into `sink`.
    pub fn new(
        transport: Box<dyn Transport>,
        mut sink: impl Write + Send + 'static,
    ) -> Result<Self> {
        let header = PcapHeader {
            snaplen: (HEADER_LENGTH + MAX_TRANSFER) as u32,
            datalink: DataLink::USB_LINUX_MMAPPED,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        header
            .write_to(&mut sink)
            .map_err(io_cause)
            .and_then(|_| sink.flush())
            .map_err(|cause| Error::io(Layer::Input, "writing the capture", cause))?;
        Ok(Self::resume(transport, sink))
    }

    /// Records into a `sink` that has the file's header already.
    fn resume(transport: Box<dyn Transport>, sink: impl Write + Send + 'static) -> Self {
        let clock = transport.clock();
        // Modelled time starts at zero, so that the same run gives the same file.
        let today = SystemTime::UNIX_EPOCH.elapsed().ok().filter(|_| !clock.is_modelled());
        Self {
            inner: transport,
            sink: Some(BufWriter::new(Box::new(sink))),
            epoch: today.unwrap_or_default().saturating_sub(clock.now()),
            clock,
            last_id: 0,
            flights: Default::default(),
            record: Vec::new(),
            failure: Arc::default(),
        }
    }

    fn submitted(&mut self, device: u8, request: Request, buffer: &[u8]) -> Urb {
        const EINPROGRESS: i32 = 115;
        self.last_id += 1;
        let urb = Urb { id: self.last_id, device, request };
        let data = (!request.is_in()).then_some(buffer);
        self.write(urb, b'S', -EINPROGRESS, request.length(buffer), data);
        urb
    }

    fn completed(&mut self, urb: Urb, status: Result<(), Fault>, moved: usize, buffer: &[u8]) {
        // Linux's numbers, whatever system this runs on.
        let errno = match status {
            Ok(()) => 0,
            Err(Fault::Cancelled) => 2,
            Err(Fault::Stall) => 32,
            Err(Fault::Io) => 71,
            Err(Fault::Overflow) => 75,
            Err(Fault::Disconnected) => 108,
        };
        self.write(urb, b'C', -errno, moved, urb.request.is_in().then_some(buffer));
    }

    fn write(&mut self, urb: Urb, event: u8, status: i32, length: usize, data: Option<&[u8]>) {
        let Some(sink) = &mut self.sink else { return };
        let time = self.epoch + self.clock.now();
        let (transfer_type, setup) = match urb.request {
            Request::Control { setup, .. } => (2, Some(setup).filter(|_| event == b'S')),
            _ => (3, None),
        };
        let is_in = urb.request.is_in();
        let endpoint = urb.request.pipe().endpoint() | u8::from(is_in) << 7;
        let why_no_data = if is_in { b'<' } else { b'>' };
        let flags = [setup.map_or(b'-', |_| 0), data.map_or(why_no_data, |_| 0)];
        let data = data.map_or(&[][..], |data| &data[..data.len().min(MAX_TRANSFER)]);

        let record = &mut self.record;
        record.clear();
        record.extend(urb.id.to_le_bytes());
        record.extend([event, transfer_type, endpoint, urb.device]);
        record.extend(BUS.to_le_bytes());
        record.extend(flags);
        record.extend(time.as_secs().to_le_bytes());
        record.extend(time.subsec_micros().to_le_bytes());
        record.extend(status.to_le_bytes());
        record.extend((length as u32).to_le_bytes());
        record.extend((data.len() as u32).to_le_bytes());
        record.extend(setup.map(Setup::to_bytes).unwrap_or_default());
        record.resize(HEADER_LENGTH, 0);
        record.extend_from_slice(data);

        let length = record.len() as u32;
        let packet = RawPcapPacket {
            ts_sec: time.as_secs() as u32,
            ts_frac: time.subsec_micros(),
            incl_len: length,
            orig_len: length,
            data: record.as_slice().into(),
        };
        let written = packet.write_to::<_, LE>(sink).map_err(io_cause).and_then(|_| sink.flush());
        if let Err(cause) = written {
            let failure = format!("the capture ends here, because it cannot be written: {cause}");
            tracing::error!("{failure}");
            self.failure.get_or_init(|| failure);
            self.sink = None;
        }
    }
}

/// A capture file that goes on from one connection to the next, as when a bridge restarts.
#[derive(Default)]
pub(crate) struct CaptureFile {
    current: Mutex<Option<(PathBuf, Arc<File>)>>,
    failure: Arc<OnceLock<String>>,
}

impl CaptureFile {
    #[cfg(all(unix, any(feature = "run", feature = "libusb-abi")))]
    pub fn join(&self, path: &Path) -> Result<()> {
        let file = File::options().append(true).open(path).map_err(|cause| {
            Error::io(Layer::Input, format_args!("opening {}", path.display()), cause)
        })?;
        *lock(&self.current) = Some((path.into(), file.into()));
        Ok(())
    }

    #[cfg(all(unix, feature = "libusb-abi", not(feature = "libusb")))]
    pub fn failure(&self) -> Option<String> {
        self.failure.get().cloned()
    }

    pub fn record(&self, transport: Box<dyn Transport>, path: &Path) -> Result<Capture> {
        let mut capture = self.start_or_resume(transport, path)?;
        capture.failure = self.failure.clone();
        Ok(capture)
    }

    fn start_or_resume(&self, transport: Box<dyn Transport>, path: &Path) -> Result<Capture> {
        let mut current = lock(&self.current);
        if let Some((_, file)) = current.as_ref().filter(|(started, _)| started == path) {
            return Ok(Capture::resume(transport, file.clone()));
        }
        // `--capture` with its own name forgotten takes the next word, which may be a backup.
        if holds_something_else(path) {
            let message = format!("{} exists and is not a capture", path.display());
            return Err(Error::new(Layer::Input, ErrorKind::InvalidInput, message)
                .advise("choose another name for the capture"));
        }
        let file = File::create(path).map(Arc::new).map_err(|cause| {
            Error::io(Layer::Input, format_args!("creating {}", path.display()), cause)
        })?;
        let capture = Capture::new(transport, file.clone())?;
        *current = Some((path.into(), file));
        Ok(capture)
    }
}

fn holds_something_else(path: &Path) -> bool {
    path.metadata().is_ok_and(|old| old.is_file() && old.len() > 0)
        && File::open(path).is_ok_and(|old| PcapReader::new(old).is_err())
}

/// pcap-file's own message does not say what went wrong; its source does.
fn io_cause(error: impl std::error::Error) -> io::Error {
    io::Error::other(error.source().map_or_else(|| error.to_string(), ToString::to_string))
}

/// The device addressed and the request by which the OS carries out `operation`.
fn standard_request(operation: Operation) -> Option<(u8, Setup)> {
    let setup = |request_type, request, value, index| Setup {
        request_type,
        request,
        value,
        index,
        length: 0,
    };
    Some(match operation {
        Operation::Claim | Operation::DetachAndClaim => return None,
        Operation::Configure => (BRIDGE, setup(0x00, 9, 1, 0)),
        Operation::SelectSetting => (BRIDGE, setup(0x01, 11, 0, 0)),
        Operation::ClearHalt(pipe) => (BRIDGE, setup(0x02, 1, 0, pipe.endpoint().into())),
        // SET_FEATURE(PORT_RESET) on port 1.
        Operation::Reset => (HUB, setup(0x23, 3, 4, 1)),
    })
}

impl Transport for Capture {
    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        let urb = standard_request(operation).map(|(device, setup)| {
            self.submitted(device, Request::Control { setup, timeout: Duration::ZERO }, &[])
        });
        let outcome = self.inner.perform(operation);
        if let Some(urb) = urb {
            let status = outcome.as_ref().copied().map_err(|error| match error.kind() {
                ErrorKind::Disconnected => Fault::Disconnected,
                ErrorKind::Timeout => Fault::Cancelled,
                _ => Fault::Io,
            });
            self.completed(urb, status, 0, &[]);
        }
        outcome
    }

    fn allocate(&mut self, capacity: usize) -> Buffer {
        self.inner.allocate(capacity)
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        let urb = self.submitted(BRIDGE, request, &buffer);
        self.flights[request.pipe() as usize].push_back(urb);
        self.inner.submit(request, buffer);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let done = self.inner.reap(pipe, timeout)?;
        if let Some(urb) = self.flights[pipe as usize].pop_front() {
            self.completed(urb, done.status, done.transferred, &done.buffer);
        }
        Some(done)
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.inner.cancel(pipe);
    }

    fn assume(&mut self, assumption: super::Assumption<'_>) {
        self.inner.assume(assumption);
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        for pipe in [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn] {
            while self.reap(pipe, Duration::ZERO).is_some() {}
            while let Some(urb) = self.flights[pipe as usize].pop_front() {
                self.completed(urb, Err(Fault::Cancelled), 0, &[]);
            }
        }
    }
}
