//! The driver on command lists.

use std::time::Duration;

use usbpci::asm24::Bridge;
use usbpci::device::{Batch, Space};
use usbpci::dma::{Copier, CopyOptions, SimulatedEngine};
use usbpci::sim::Mishap::{self, *};
use usbpci::{Caching, ErrorKind, PciDevice};

use crate::support::{Dock, noise};

/// Posted writes, reads over several replies, a batch, and an upload.
fn work(dock: &Dock, bridge: &Bridge, device: &dyn PciDevice, seed: u64) {
    let (bar, data) = (device.map_bar(0, Caching::Uncached).unwrap(), noise(seed, 2100));
    bar.write_u32(0, seed as u32).unwrap();
    bar.write(5, &data).unwrap();
    let mut back = vec![0; data.len()];
    bar.read(5, &mut back).unwrap();
    assert!(back == data);
    bridge.write_sram(0, &data[..1024]).unwrap();
    let mut batch = Batch::new();
    batch.write_u32(Space::Bar(0), 8, 7);
    let token = batch.read(Space::Bar(0), 0, 4);
    device.run(&mut batch).unwrap();
    assert_eq!(batch.u32(token), Some(seed as u32));
    assert!(dock.sim.sram()[..1024] == data[..1024]);
}

/// What the card sees of `work`, with mishaps so many transfers into it.
fn accesses(dock: &Dock, bridge: &Bridge, mishaps: &[(u64, Mishap)]) -> Vec<String> {
    let device = bridge.device(None).unwrap();
    dock.sim.log_accesses(true);
    mishaps.iter().for_each(|&(turn, mishap)| dock.sim.inject_after(turn, mishap));
    work(dock, bridge, &*device, 1);
    let seen = dock.sim.take_accesses().iter().map(|access| format!("{access:?}")).collect();
    dock.sim.log_accesses(false);
    // Spends any mishap that is left, and leaves other data behind.
    work(dock, bridge, &*device, 2);
    seen
}

#[test]
fn lists_leave_staged_firmware_and_its_ticket_alone() {
    let dock = Dock::new("pm174x,fw=usbpci");
    let bridge = dock.bridge();
    let staging = || {
        let mut ram = vec![0; 0x5000];
        bridge.read_xdata(usbpci::asm24::Bank::Main, 0x1000, &mut ram).map(|()| ram).unwrap()
    };
    let before = staging();
    work(&dock, &bridge, &*bridge.device(None).unwrap(), 1);
    assert!(staging() == before);
}

#[test]
fn whichever_transfer_fails_the_card_sees_each_access_once() {
    let dock = Dock::new("pm174x,fw=usbpci,speed=high");
    let bridge = dock.bridge();
    accesses(&dock, &bridge, &[]);
    let undisturbed = accesses(&dock, &bridge, &[]);
    assert!(undisturbed.len() > 1000);
    for mishap in [Failed, Cut, Unacknowledged, Short, Stalled, Unanswered] {
        for turn in 0..11 {
            // The second strikes while the first is being dealt with.
            let mishaps = [(turn, mishap), (turn + 2 + turn % 4, Unacknowledged)];
            assert!(accesses(&dock, &bridge, &mishaps) == undisturbed, "{mishaps:?}");
        }
    }
    assert!(bridge.counters().errors >= 66);
}

#[test]
fn a_write_to_a_dead_link_is_reported() {
    let dock = Dock::new("pm174x,fw=usbpci");
    let bar = dock.device().map_bar(0, Caching::Uncached).unwrap();
    dock.sim.inject(LinkLoss(Duration::from_secs(60)));
    let error = bar.write_u32(0, 1).and_then(|()| bar.read_u32(4)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LinkDown);
    assert!(error.message().contains("memory write at 0x"), "{error}");
}

#[test]
fn a_batch_is_one_exchange() {
    let dock = Dock::new("pm174x,fw=usbpci");
    let device = dock.device();
    let mut batch = Batch::new();
    let tokens = Vec::from_iter((0..100).map(|value| {
        batch.write_u32(Space::Bar(0), 0, value);
        batch.poll(Space::Bar(0), 0, u32::MAX, value, Duration::from_secs(1));
        batch.read(Space::Config, 1, 2)
    }));
    assert_eq!(dock.transfers(|| device.run(&mut batch).unwrap()), 2);
    let mut ids = [0; 4];
    device.read_config(0, &mut ids).unwrap();
    assert!(tokens.iter().all(|&token| batch.bytes(token) == Some(&ids[1..3])));
}

#[test]
fn a_long_poll_lets_other_threads_in() {
    let dock = Dock::new("pm174x,fw=usbpci");
    let device = dock.device();
    let bar = device.map_bar(0, Caching::Uncached).unwrap();
    let mut batch = Batch::new();
    batch.write_u32(Space::Bar(0), 4, 1);
    batch.poll(Space::Bar(0), 0, 1, 1, Duration::from_secs(3600));
    let after = batch.read(Space::Bar(0), 0, 4);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while bar.read_u32(4).unwrap() == 0 {}
            bar.write_u32(0, 3).unwrap();
        });
        device.run(&mut batch).unwrap();
    });
    assert_eq!(batch.u32(after), Some(3));
}

#[test]
fn lists_can_be_switched_off() {
    let dock = Dock::new("pm174x,fw=usbpci");
    let mut options = dock.options();
    options.field_requests = true;
    let bridge = Bridge::open(dock.sim.connect(), options).unwrap();
    work(&dock, &bridge, &*bridge.device(None).unwrap(), 1);
    assert_eq!(bridge.counters().waits, bridge.counters().transfers);
}

pub fn rearming(dock: &Dock) -> Box<dyn PciDevice> {
    let mut options = dock.options();
    options.self_rearm = true;
    Bridge::open(dock.sim.connect(), options).unwrap().device(None).unwrap()
}

pub fn copier(device: &dyn PciDevice, options: CopyOptions) -> Copier<SimulatedEngine> {
    Copier::new(device, SimulatedEngine::open(device).unwrap().unwrap(), options).unwrap()
}

#[test]
fn self_rearm_loses_nothing_to_any_hazard() {
    for (speed, frame_size) in [("high", None), ("super+", None), ("super", Some(16 << 10))] {
        let dock = Dock::new(&format!("rx9070,fw=usbpci,early-data=held,hazards=on,speed={speed}"));
        let device = rearming(&dock);
        let mut options = CopyOptions::default();
        options.frame_size = frame_size;
        let mut copier = copier(&*device, options);
        for len in [70_001, 5_000_003] {
            let (data, mut back) = (noise(len as u64, len), vec![0; len]);
            copier.write(3, &data).unwrap();
            copier.read(3, &mut back).unwrap();
            assert!(back == data, "{len} bytes at {speed}");
        }
    }
}

#[test]
fn a_self_rearmed_upload_that_fails_says_so_and_the_next_one_works() {
    let dock = Dock::new("rx9070,fw=usbpci,early-data=held");
    let device = rearming(&dock);
    let mut copier = copier(&*device, CopyOptions::default());
    let (mut back, mut failures) = (vec![0; 1 << 20], 0);
    for turn in 0..14 {
        let data = noise(turn, back.len());
        dock.sim.inject_after(turn, Unacknowledged);
        if copier.write(0, &data).is_err() {
            failures += 1;
            copier.write(0, &data).unwrap();
        }
        copier.read(0, &mut back).unwrap();
        assert!(back == data, "turn {turn}");
        assert_eq!(dock.sim.stats().mishaps, turn + 1);
    }
    assert!(failures > 0);
}
