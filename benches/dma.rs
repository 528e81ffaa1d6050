//! What the host's side of the bridge driver costs, against a USB stack that ends every transfer
//! at once and moves no data.

use std::collections::VecDeque;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use criterion::{Criterion, Throughput};
use usbpci::asm24::{Bridge, Options};
use usbpci::dma::{Command, Copier, CopyEngine, CopyOptions, EngineLimits};
use usbpci::sim::Simulator;
use usbpci::usb::{Buffer, Completion, DeviceInfo, Operation, Pipe, Request, Transport};
use usbpci::{Caching, Clock, PciDevice, Result};

const SIZE: usize = 64 << 20;
const FENCE: u16 = 0xa800;

/// A simulated dock until the card is up, and from then on a bridge that takes no time.
struct Instant {
    dock: Box<dyn Transport>,
    is_up: Arc<AtomicBool>,
    ended: [VecDeque<Completion>; 3],
    /// The fence of a card that drains each upload as it is sent.
    uploads: u8,
}

impl Transport for Instant {
    fn info(&self) -> &DeviceInfo {
        self.dock.info()
    }

    fn clock(&self) -> Clock {
        self.dock.clock()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        self.dock.perform(operation)
    }

    fn submit(&mut self, request: Request, mut buffer: Buffer) {
        if !self.is_up.load(Relaxed) {
            return self.dock.submit(request, buffer);
        }
        match request {
            Request::Control { setup, .. } if setup.is_in() => {
                buffer.clear();
                buffer.resize(setup.length.into());
                buffer[0] = if setup.value == FENCE { self.uploads } else { 0 };
            }
            Request::Control { .. } => {}
            Request::BulkOut => self.uploads = self.uploads.wrapping_add(1),
            Request::BulkIn { length } => buffer.resize(length),
        }
        let (transferred, buffer) = (buffer.len(), black_box(buffer));
        let completion = Completion { buffer, transferred, status: Ok(()) };
        self.ended[request.pipe() as usize].push_back(completion);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        self.ended[pipe as usize].pop_front().or_else(|| self.dock.reap(pipe, timeout))
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.dock.cancel(pipe);
    }
}

/// Stands for the driver's part, which is not measured here.
struct NoEngine;

impl CopyEngine for NoEngine {
    fn limits(&self) -> EngineLimits {
        let mut limits = EngineLimits::default();
        (limits.polls_markers, limits.depth) = (true, 192);
        limits
    }

    fn queue(&mut self, commands: &[Command]) -> Result<()> {
        black_box(commands);
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        Ok(())
    }
}

fn card() -> Result<Box<dyn PciDevice>> {
    let (dock, is_up) = (Simulator::new("rx7900xtx")?.connect(), Arc::new(AtomicBool::new(false)));
    let usb = Instant { dock, is_up: is_up.clone(), ended: Default::default(), uploads: 0 };
    let mut options = Options::default();
    options.layout_cache = None;
    let card = Bridge::open(Box::new(usb), options)?.device(None)?;
    is_up.store(true, Relaxed);
    Ok(card)
}

/// The peak of this process's resident memory after each of two lengths, up and down.
fn memory(copier: &mut Copier<NoEngine>) -> io::Result<()> {
    for gibibytes in [1, 10] {
        let len: u64 = gibibytes << 30;
        io::copy(&mut io::repeat(1).take(len), &mut copier.upload(0)?)?;
        io::copy(&mut copier.download(0, len)?, &mut io::sink())?;
        let status = std::fs::read_to_string("/proc/self/status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
        println!("peak memory after {gibibytes:>2} GiB each way: {}", peak.trim());
    }
    Ok(())
}

fn streams(criterion: &mut Criterion, copier: &mut Copier<NoEngine>) {
    let mut data = vec![1; SIZE];
    let mut group = criterion.benchmark_group("64 MiB");
    group.throughput(Throughput::BytesDecimal(SIZE as u64));
    group.bench_function("write", |bench| bench.iter(|| copier.write(0, &data).unwrap()));
    group.bench_function("write in 8 KiB pieces", |bench| {
        bench.iter(|| {
            let mut upload = copier.upload(0).unwrap();
            data.chunks(8 << 10).for_each(|piece| upload.write_all(piece).unwrap());
            upload.flush().unwrap();
        });
    });
    group.bench_function("read", |bench| bench.iter(|| copier.read(0, &mut data).unwrap()));
    group.finish();

    let mut queue = copier.upload_queue().unwrap();
    let (mut free, size) = (queue.register(16), queue.frame_size());
    criterion.bench_function("one frame through the upload queue", |bench| {
        bench.iter(|| {
            if free.is_empty() {
                queue.reap(1, &mut free).unwrap();
            }
            let mut frame = free.pop().unwrap();
            frame.resize(size);
            queue.submit(0, frame).unwrap();
        });
    });
}

/// Ascending writes, with their share of sending each full run.
fn combined_write(criterion: &mut Criterion, card: &dyn PciDevice) -> Result<()> {
    let (memory, mut offset) = (card.map_bar(0, Caching::WriteCombining)?, 0);
    criterion.bench_function("a combined 4-byte write", |bench| {
        bench.iter(|| {
            offset = (offset + 4) % SIZE as u64;
            memory.write_u32(black_box(offset), black_box(1)).unwrap();
        });
    });
    Ok(())
}

fn main() -> io::Result<()> {
    let mut copier = Copier::new(&*card()?, NoEngine, CopyOptions::default())?;
    if cfg!(target_os = "linux") {
        memory(&mut copier)?;
    }
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(3))
        .configure_from_args();
    streams(&mut criterion, &mut copier);
    combined_write(&mut criterion, &*card()?)?;
    criterion.final_summary();
    Ok(())
}
