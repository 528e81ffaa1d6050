//! Engines that are less than a GPU's, or that stop.

use std::io::Write;
use std::time::Duration;

use proptest::prelude::*;
use usbpci::asm24::Bridge;
use usbpci::device::Direction;
use usbpci::dma::{Command, Copier, CopyEngine, CopyOptions, EngineLimits, SimulatedEngine};
use usbpci::{DmaRequest, DmaUse, ErrorKind, Result};

use crate::rig::Gpu;
use crate::streams::{awkward_size, config};
use crate::support::{Dock, noise};

proptest! {
    #![proptest_config(config(8))]

    #[test]
    fn an_engine_that_polls_nothing_loses_nothing_either(
        seed in 0..1000u64,
        sizes in proptest::collection::vec(awkward_size(), 1..4),
    ) {
        let gpu = Gpu::new(&format!("hazards=on,seed={seed}"));
        let mut copier = Copier::new(&*gpu.device, gpu.unpolling_engine(), CopyOptions::default()).unwrap();
        for len in sizes {
            let (data, mut back) = (noise(len as u64, len), vec![0; len]);
            copier.write(seed, &data).unwrap();
            prop_assert!(gpu.peek(seed, len) == data);
            copier.read(seed, &mut back).unwrap();
            prop_assert!(back == data);
        }
    }
}

/// The simulated engine, with a doorbell that can be made to go unheard.
struct Deaf {
    engine: SimulatedEngine,
    is_deaf: bool,
    can_abort: bool,
}

impl CopyEngine for Deaf {
    fn limits(&self) -> EngineLimits {
        self.engine.limits()
    }

    fn queue(&mut self, commands: &[Command]) -> Result<()> {
        self.engine.queue(commands)
    }

    fn start(&mut self) -> Result<()> {
        if self.is_deaf { Ok(()) } else { self.engine.start() }
    }

    fn abort(&mut self) -> Result<()> {
        let refusal = usbpci::Error::new(usbpci::Layer::Dma, ErrorKind::Unsupported, "no abort");
        if self.can_abort { self.engine.abort() } else { Err(refusal) }
    }
}

fn deaf_copier(gpu: &Gpu, can_abort: bool) -> Copier<Deaf> {
    let engine = Deaf { engine: gpu.engine(), is_deaf: true, can_abort };
    Copier::new(&*gpu.device, engine, CopyOptions::default()).unwrap()
}

#[test]
fn a_card_that_stops_gives_a_timeout_and_the_next_copy_works() {
    ["field", "usbpci"].into_iter().for_each(stop_the_card);
}

fn stop_the_card(firmware: &str) {
    let gpu = Gpu::new(&format!("hazards=on,fw={firmware}"));
    let engine = Deaf { engine: gpu.engine(), is_deaf: true, can_abort: true };
    let mut options = CopyOptions::default();
    options.timeout = Duration::from_millis(150);
    let mut copier = Copier::new(&*gpu.device, engine, options).unwrap();
    for (direction, len) in [
        (Direction::ToCard, 100),
        (Direction::ToCard, 2 << 20),
        (Direction::FromCard, 100),
        (Direction::FromCard, 2 << 20),
    ] {
        let (data, mut back) = (noise(len as u64, len), vec![0; len]);
        copier.engine().is_deaf = true;
        let error = match direction {
            Direction::ToCard => copier.write(0, &data).unwrap_err(),
            Direction::FromCard => copier.read(0, &mut back).unwrap_err(),
        };
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
        assert!(error.advice().is_some());
        copier.engine().is_deaf = false;
        copier.write(0, &data).unwrap();
        copier.read(0, &mut back).unwrap();
        assert!(back == data);
    }
}

#[test]
fn a_failure_is_never_forgotten_while_commands_may_be_waiting() {
    let gpu = Gpu::new("hazards=mild");
    let mut copier = deaf_copier(&gpu, false);
    let mut upload = copier.upload(0).unwrap();
    upload.write_all(b"lost").unwrap();
    upload.flush().unwrap_err();
    upload.write_all(b"more").unwrap_err();
    drop(upload);
    assert_eq!(copier.write(0, b"next").unwrap_err().kind(), ErrorKind::Stale);
}

#[test]
fn unplugging_ends_a_stream_with_an_error() {
    let gpu = Gpu::new("hazards=mild");
    let mut copier = gpu.copier();
    let mut upload = copier.upload(0).unwrap();
    upload.write_all(&vec![1; 5 << 20]).unwrap();
    gpu.dock.sim.unplug();
    let error = upload.flush().unwrap_err().downcast::<usbpci::Error>().unwrap();
    assert_eq!(error.kind(), ErrorKind::Disconnected);
}

#[test]
fn a_read_that_was_not_prepared_gets_advice_that_works() {
    let gpu = Gpu::new("hazards=mild");
    let alloc = |len, usage| gpu.device.alloc_dma(DmaRequest::new(len, usage).aligned(4)).unwrap();
    let (buffer, mut seen) = (alloc(64, DmaUse::FromCard), [0; 4]);
    let error = buffer.read(0, &mut seen).unwrap_err();
    let advice = error.advice().unwrap();
    assert!(advice.starts_with("call `prepare_read`") && advice.contains("Completion"), "{error}");

    let completion = alloc(16, DmaUse::Completion);
    buffer.prepare_read(0, 4).unwrap();
    assert!(gpu.dock.sim.card_write(buffer.bus_address(), b"data"));
    assert!(gpu.dock.sim.card_write(completion.bus_address(), &[0; 16]));
    buffer.read(0, &mut seen).unwrap();
    assert_eq!(&seen, b"data");
}

/// With `self_rearm` the firmware waits for the fence, so a queued piece says nothing of the card.
#[test]
fn no_frame_comes_back_before_the_card_has_copied_it() {
    for self_rearm in [false, true] {
        let dock = Dock::new("rx9070,fw=usbpci,early-data=held");
        let mut options = dock.options();
        options.self_rearm = self_rearm;
        let device = Bridge::open(dock.sim.connect(), options).unwrap().device(None).unwrap();
        let engine = SimulatedEngine::open(&*device).unwrap().unwrap();
        let engine = Deaf { engine, is_deaf: true, can_abort: true };
        let mut copier = Copier::new(&*device, engine, CopyOptions::default()).unwrap();
        let (mut queue, mut free) = (copier.upload_queue().unwrap(), Vec::new());
        for (card, mut frame) in (0..).step_by(1 << 20).zip(queue.register(4)) {
            frame.resize(usize::MAX).fill(7);
            queue.submit(card, frame).unwrap();
        }
        let outcome = queue.reap(1, &mut free);
        assert_eq!((outcome.is_err(), free.len()), (true, 0), "self_rearm: {self_rearm}");
    }
}
