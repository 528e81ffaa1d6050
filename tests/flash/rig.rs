//! A dock with a flash file and a backup directory, and a cable that can be tampered with.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tempfile::TempDir;
use usbpci::flash::{Event, Flasher, Image, Job, Options, Outcome, Route};
use usbpci::sim::Simulator;
use usbpci::usb::{Buffer, Completion, DeviceInfo, Operation, Pipe, Request, Transport};
use usbpci::{Clock, Error, ErrorKind, Layer, Result};

use crate::support::{Dock, noise};

pub const IMAGE_START: usize = 0x100;
pub const PROTECTED: u8 = 0x1c;

/// An image of `len` bytes of code that boots the simulator's `field` or `stock` model.
pub fn image(model: &str, seed: u64, len: usize) -> Image {
    let mut body = noise(seed, len);
    body[..16].copy_from_slice(format!("usbpci-sim:{model}").as_bytes());
    Image::pack(&body).unwrap()
}

/// A short image that boots the stock model, and whose version ends in `release`.
pub fn stock_image(release: u8) -> Image {
    let version = [0x24, 0x04, 0x17, 0x85, 0, release];
    Image::pack(&[&b"usbpci-sim:stock"[..], &[0xff; 0x1f0], &version].concat()).unwrap()
}

impl Dock {
    /// A connection, unless the dock stays off the bus.
    pub fn connect(&self) -> Result<Box<dyn Transport>> {
        let transport = self.sim.connect();
        let absent = || Error::new(Layer::Usb, ErrorKind::NotFound, "no dock");
        self.sim.attachment().map(|_| transport).ok_or_else(absent)
    }
}

/// A valid image that jumps to itself.
pub fn hanging_image() -> Image {
    Image::pack(&[0x80, 0xfe]).unwrap()
}

/// Two valid blocks that differ with `serial`, even in the bytes that no checksum covers.
pub fn config(serial: u8) -> Vec<u8> {
    let mut blocks = noise(serial.into(), IMAGE_START);
    blocks[4..0x74].fill(0xff);
    blocks[4..9].copy_from_slice(format!("DOCK{serial}").as_bytes());
    blocks[0x44..0x49].copy_from_slice(b"Shell");
    blocks[0x74..0x78].copy_from_slice(&[0x4c, 0x17, 0x64, 0x24]);
    for (block, marker) in blocks.chunks_mut(0x80).zip([0x5a, 0xa5]) {
        block[0x7e] = marker;
        block[0x7f] = block[4..0x7f].iter().fold(0, |sum, byte| byte.wrapping_add(sum));
    }
    blocks
}

/// The smallest flash, holding `config` and `image`.
pub fn flash_with(config: &[u8], image: &[u8]) -> Vec<u8> {
    let mut flash = [config, image].concat();
    flash.resize(128 << 10, 0xff);
    flash
}

pub fn unobserved(_: Event) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

pub fn open(transport: Box<dyn Transport>) -> Flasher {
    Flasher::open(transport, &Default::default()).unwrap()
}

pub fn write(transport: Box<dyn Transport>, job: Job, options: &Options) -> Result<Outcome> {
    let mut flasher = Flasher::open(transport, &Default::default())?;
    let plan = flasher.plan(job, options, &mut unobserved)?;
    flasher.apply(plan, &mut unobserved)
}

/// One computer, with a port for each flash file.
pub struct Bench(TempDir);

impl Bench {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Puts a dock with these contents on `port`.
    pub fn plug(&self, port: &str, flash: &[u8], keys: &str) -> Dock {
        std::fs::write(self.path(port), flash).unwrap();
        self.power_on(port, keys)
    }

    pub fn plug_card(&self, card: &str, flash: &[u8], keys: &str) -> Dock {
        std::fs::write(self.path(card), flash).unwrap();
        Dock::new(&format!("{card},flash={},{keys}", self.path(card).display()))
    }

    pub fn power_on(&self, port: &str, keys: &str) -> Dock {
        Dock::new(&format!("empty,flash={},{keys}", self.path(port).display()))
    }

    pub fn careful_options(&self) -> Options {
        let mut options = Options::default();
        options.directory = Some(self.path("backups"));
        options
    }

    /// Options that accept any image.
    pub fn options(&self) -> Options {
        let mut options = self.careful_options();
        options.accept_brick_risk = true;
        options
    }

    /// The same, for a ROM that has no backup.
    pub fn options_for(&self, route: Route) -> Options {
        let mut options = self.options();
        options.without_config = route == Route::Rom;
        options
    }

    pub fn flash(&self, dock: &Dock, image: &Image) -> Result<Outcome> {
        write(dock.sim.connect(), Job::Flash(image), &self.options())
    }

    /// The contents of every backup in the directory.
    pub fn backups(&self) -> Vec<Vec<u8>> {
        let files = std::fs::read_dir(self.path("backups")).into_iter().flatten();
        let paths = files.map(|file| file.unwrap().path());
        let backups = paths.filter(|path| path.extension().is_some_and(|end| end == "bin"));
        backups.map(|path| std::fs::read(path).unwrap()).collect()
    }
}

/// Counts how often a fault has struck, so that a test which rides it out can show that it did.
#[derive(Clone)]
pub struct Fired(Arc<AtomicU32>);

impl Fired {
    /// A handle for the fault, and one for the test.
    pub fn new() -> (Self, Self) {
        let fired = Self(Arc::default());
        (fired.clone(), fired)
    }

    pub fn fire(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn count(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

type Tamper = Box<dyn FnMut(Request, &[u8], &mut Completion) + Send>;

/// A transport that shows each completion to a closure, with its request and the last SCSI
/// command sent.
pub struct Cable {
    inner: Box<dyn Transport>,
    pub info: DeviceInfo,
    /// Changes each SCSI command before the device sees it.
    pub rewrite: fn(&mut [u8]),
    /// Changes each request before the device sees it.
    pub redirect: Box<dyn FnMut(&mut Request) + Send>,
    tamper: Tamper,
    request: Request,
    cdb: Vec<u8>,
}

impl Cable {
    pub fn new(
        sim: &Simulator,
        tamper: impl FnMut(Request, &[u8], &mut Completion) + Send + 'static,
    ) -> Box<Self> {
        Self::around(sim.connect(), tamper)
    }

    pub fn around(
        inner: Box<dyn Transport>,
        tamper: impl FnMut(Request, &[u8], &mut Completion) + Send + 'static,
    ) -> Box<Self> {
        Box::new(Self {
            info: inner.info().clone(),
            inner,
            rewrite: |_| {},
            redirect: Box::new(|_| {}),
            tamper: Box::new(tamper),
            request: Request::BulkOut,
            cdb: vec![0; 16],
        })
    }
}

impl Transport for Cable {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn clock(&self) -> Clock {
        self.inner.clock()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        self.inner.perform(operation)
    }

    fn submit(&mut self, mut request: Request, mut buffer: Buffer) {
        (self.redirect)(&mut request);
        if request == Request::BulkOut && buffer.starts_with(b"USBC") {
            (self.rewrite)(&mut buffer[15..]);
            self.cdb = buffer[15..].to_vec();
        }
        self.request = request;
        self.inner.submit(request, buffer);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let mut completion = self.inner.reap(pipe, timeout)?;
        (self.tamper)(self.request, &self.cdb, &mut completion);
        Some(completion)
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.inner.cancel(pipe);
    }
}
