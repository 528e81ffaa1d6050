//! Each mishap that strikes a transfer, at each transfer of each kind of access.

use usbpci::asm24::{Bank, Bridge, RecoveryStep};
use usbpci::device::Reset;
use usbpci::dma::{Copier, CopyOptions, SimulatedEngine};
use usbpci::nvme::Disk;
use usbpci::sim::Mishap::{self, Cut, Failed, Short, Stalled, Unacknowledged, Unanswered};
use usbpci::usb::{Buffer, Pipe, Request, Setup};
use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind, PciDeviceExt};

use crate::support::{Dock, noise};
use crate::{FIRMWARES, Rig, assert_works, kind};

const MISHAPS: [Mishap; 6] = [Failed, Cut, Unacknowledged, Short, Stalled, Unanswered];
const DOCKS: [&str; 3] = ["field,hazards=on", "field,speed=high", "usbpci"];

/// Runs `access` with every mishap at each of its first `transfers`, giving it a new seed each time.
fn strike_each_transfer(transfers: u64, access: impl Fn(&Rig, u64)) {
    for keys in DOCKS {
        let rig = Rig::new(keys);
        let mut struck_inside = 0;
        let cases = MISHAPS.iter().flat_map(|&mishap| (0..transfers).map(move |at| (mishap, at)));
        for (seed, (mishap, at)) in cases.enumerate() {
            println!("{keys}: {mishap:?} at transfer {at}");
            let errors = rig.bridge.counters().errors;
            let mishaps = rig.dock.sim.stats().mishaps;
            rig.dock.sim.inject_after(at, mishap);
            access(&rig, seed as u64);
            struck_inside += rig.dock.sim.stats().mishaps - mishaps;
            // A mishap that is still ahead is spent on something that shrugs it off.
            while rig.dock.sim.stats().mishaps == mishaps {
                rig.device.read_config_u32(0).unwrap();
            }
            rig.assert_works();
            assert!(mishap == Short || rig.bridge.counters().errors > errors);
        }
        assert!(struck_inside >= MISHAPS.len() as u64, "{keys}: the access itself was spared");
    }
}

#[test]
fn memory_gets_through_any_one_error() {
    strike_each_transfer(8, |rig, seed| {
        let (data, mut back) = (noise(seed, 3003), vec![0; 3003]);
        rig.memory.write(2, &data).unwrap();
        rig.memory.read(2, &mut back).unwrap();
        assert!(back == data);
    });
}

#[test]
fn config_reads_status_and_uploads_get_through_any_one_error() {
    strike_each_transfer(9, |rig, seed| {
        let buffer = rig.device.alloc_dma(DmaRequest::new(40_000, DmaUse::ToCard)).unwrap();
        let (data, mut seen) = (noise(seed, buffer.len()), vec![0; buffer.len()]);
        buffer.write(0, &data).unwrap();
        assert_eq!(rig.device.read_config_u32(0).unwrap(), 0x744c_1002);
        assert!(rig.dock.sim.card_read(buffer.bus_address(), &mut seen) && seen == data);
        rig.bridge.link().unwrap().require_up().unwrap();
        assert!(rig.bridge.telemetry().unwrap().unwrap().millivolts > 11_000);
    });
}

#[test]
fn a_register_access_happens_once() {
    for (len, is_write) in [(4, true), (4, false), (2400, true), (2400, false)] {
        strike_each_transfer(2, |rig, seed| {
            let (data, base) = (noise(seed, len), rig.device.bars().unwrap()[0].address.unwrap());
            let mut back = vec![0; len];
            rig.dock.sim.poke(base, &data).unwrap();
            rig.dock.sim.log_accesses(true);
            let outcome = match is_write {
                true => rig.registers.write(0, &data),
                false => rig.registers.read(0, &mut back),
            };
            rig.device.flush().unwrap();
            rig.device.read_config_u32(0).unwrap();
            let seen = rig.dock.sim.take_accesses();
            assert!(seen.iter().zip((0..).step_by(4)).all(|(access, at)| access.offset == at));
            outcome.unwrap();
            assert!(seen.len() == len / 4 && (is_write || back == data));
        });
    }
}

#[test]
fn config_writes_and_chip_registers_are_not_repeated() {
    let rig = Rig::new("field");
    let before = rig.dock.sim.stats().config_writes;
    rig.dock.sim.inject(Unacknowledged);
    rig.device.write_config(0x0c, &[16]).unwrap();
    assert_eq!(rig.device.read_config_u16(0x0c).unwrap() as u8, 16);
    assert_eq!(rig.dock.sim.stats().config_writes, before + 1);
    rig.dock.sim.inject(Failed);
    assert_eq!(kind(rig.bridge.write_xdata(Bank::Main, 0x5000, &[1])), ErrorKind::Indeterminate);
    rig.dock.sim.inject(Failed);
    assert_eq!(kind(rig.bridge.read_xdata(Bank::Main, 0xc000, &mut [0])), ErrorKind::Indeterminate);
    let errors = rig.bridge.counters().errors;
    rig.dock.sim.inject(Failed);
    rig.bridge.read_xdata(Bank::Main, 0x5000, &mut [0]).unwrap();
    assert_eq!(rig.bridge.counters().errors, errors + 1);
}

#[test]
fn an_access_fails_if_the_engines_registers_contradict_it() {
    let rig = Rig::new("field");
    rig.registers.write_u32(0, 1).unwrap();
    // Another process may use endpoint 0 at any time.
    let (mut other, timeout) = (rig.dock.sim.connect(), std::time::Duration::from_secs(1));
    let setup = Setup { request_type: 0x40, request: 0xe5, value: 0xb21a, index: 0x55, length: 0 };
    other.submit(Request::Control { setup, timeout }, Buffer::default());
    other.reap(Pipe::Control, timeout).unwrap().status.unwrap();
    rig.dock.sim.log_accesses(true);
    rig.dock.sim.inject(Failed);
    let error = rig.registers.write_u32(4, 1).unwrap_err();
    assert!(error.kind() == ErrorKind::Indeterminate && error.message().contains("do not show"));
    assert!(rig.dock.sim.take_accesses().is_empty());
    rig.assert_works();
}

#[test]
fn a_lost_combined_write_is_reported_by_the_next_call() {
    for firmware in FIRMWARES {
        let rig = Rig::new(firmware);
        rig.memory.write(0, &[1; 64]).unwrap();
        rig.dock.sim.set_error_rate(1.0);
        rig.bridge.send();
        let reported = rig.device.flush().unwrap_err();
        assert_eq!(reported.kind(), ErrorKind::Indeterminate, "{reported}");
        rig.dock.sim.set_error_rate(0.0);
        rig.assert_works();
    }
}

#[test]
fn the_mildest_step_that_works_is_taken_and_reported() {
    let rig = Rig::new("field");
    let read = || rig.memory.read(0, &mut [0; 4096]).unwrap();
    assert_eq!(rig.last_step(), None);
    rig.dock.sim.inject(Failed);
    rig.device.read_config_u32(0).unwrap();
    assert_eq!(rig.last_step(), Some(RecoveryStep::Repeated));
    rig.dock.sim.inject_after(1, Cut);
    read();
    assert_eq!(rig.last_step(), Some(RecoveryStep::EndpointsCleared));
    rig.dock.sim.inject_after(1, Cut);
    rig.dock.sim.inject_after(2, Failed);
    read();
    let recoveries = rig.bridge.recoveries();
    let last = recoveries.last.as_ref().unwrap();
    assert_eq!((last.step, recoveries.total()), (RecoveryStep::Reconfigured, 3));
    assert!(last.cause.message().contains("endpoint 81"), "{}", last.cause);
}

#[test]
fn a_broken_write_stream_spares_a_prepared_read() {
    let rig = Rig::new("field");
    let alloc = |usage| rig.device.alloc_dma(DmaRequest::new(512, usage)).unwrap();
    let (buffer, completion) = (alloc(DmaUse::FromCard), alloc(DmaUse::Completion));
    buffer.prepare_read(0, 512).unwrap();
    rig.dock.sim.inject_after(1, Cut);
    rig.memory.write(0, &[1; 4096]).unwrap();
    rig.device.flush().unwrap();
    let cause = rig.bridge.recoveries().last.expect("the cut strikes").cause;
    assert!(cause.message().contains("endpoint 02"), "{cause}");
    rig.dock.sim.card_write(buffer.bus_address(), &[7; 512]);
    rig.dock.sim.card_write(completion.bus_address() + 12, &[0; 4]);
    let mut data = [0; 512];
    buffer.read(0, &mut data).unwrap();
    assert_eq!(data, [7; 512]);
}

/// What is queued behind the cut transfer goes on, into an engine that still waits for the rest.
#[test]
fn a_cut_upload_fails_or_arrives_and_the_next_one_works() {
    for (keys, self_rearm) in [("field", false), ("usbpci,early-data=held", true)] {
        let dock = Dock::new(&format!("rx7900xtx,fw={keys}"));
        let mut options = dock.options();
        options.self_rearm = self_rearm;
        let device = Bridge::open(dock.sim.connect(), options).unwrap().device(None).unwrap();
        let engine = SimulatedEngine::open(&*device).unwrap().unwrap();
        let mut copier = Copier::new(&*device, engine, CopyOptions::default()).unwrap();
        let len = copier.upload_queue().unwrap().frame_size() + 100;
        let (mut back, mut failures) = (vec![0; len], 0);
        for at in 0..12 {
            let (data, mishaps) = (noise(at, len), dock.sim.stats().mishaps);
            dock.sim.inject_after(at, Cut);
            if copier.write(0, &data).is_err() {
                failures += 1;
                copier.write(0, &data).unwrap();
            }
            while dock.sim.stats().mishaps == mishaps {
                device.read_config_u32(0).unwrap();
            }
            copier.read(0, &mut back).unwrap();
            assert!(back == data, "{keys}: cut at transfer {at}");
        }
        assert!(failures + copier.counters().restarts > 0);
    }
}

/// At USB 2, fetching the replies again takes over a hundred transfers.
#[test]
fn lost_replies_are_fetched_through_further_errors() {
    let rig = Rig::new("usbpci,speed=high");
    let (data, mut back) = (noise(1, 8000), vec![0; 8000]);
    rig.memory.write(0, &data).unwrap();
    rig.device.flush().unwrap();
    rig.dock.sim.set_error_rate(0.05);
    for _ in 0..4 {
        rig.dock.sim.inject_after(1, Unacknowledged);
        rig.memory.read(0, &mut back).unwrap();
        assert!(back == data);
    }
    assert!(rig.bridge.counters().errors > 8, "no further errors struck");
}

#[test]
fn an_upload_that_the_last_owner_abandoned_is_cleared_at_open() {
    for (build, step) in
        [("august", RecoveryStep::Reconfigured), ("april", RecoveryStep::SramEngineReset)]
    {
        let dock = Dock::new(&format!("rx7900xtx,fw=field,build={build}"));
        let (mut owner, timeout) = (dock.sim.connect(), std::time::Duration::from_secs(1));
        let setup = Setup { request_type: 0x40, request: 0xf2, value: 8, index: 0x100, length: 0 };
        owner.submit(Request::Control { setup, timeout }, Buffer::default());
        owner.reap(Pipe::Control, timeout).unwrap().status.unwrap();
        drop(owner);
        let rig = Rig::open(dock, false);
        assert_eq!(rig.last_step(), Some(step));
        rig.assert_works();
    }
}

#[test]
fn opening_bring_up_and_resets_get_through_a_bad_cable() {
    for (seed, firmware) in ["field", "field", "field", "stock", "usbpci"].iter().enumerate() {
        let rate = if *firmware == "stock" { 0.003 } else { 0.02 };
        let dock = Dock::new(&format!("rtx3090,fw={firmware},seed={seed}"));
        let bridge = if *firmware == "stock" { Some(dock.bridge()) } else { None };
        dock.sim.set_error_rate(rate);
        let bridge =
            bridge.unwrap_or_else(|| Bridge::open(dock.sim.connect(), dock.options()).unwrap());
        let device = bridge.device(None).unwrap();
        device.reset(Reset::Function).unwrap();
        device.reset(Reset::Bus).unwrap();
        assert!(bridge.recoveries().total() > 0);
        dock.sim.set_error_rate(0.0);
        assert_works(&*device);
    }
}

#[test]
fn threads_share_a_failing_bridge_and_another_bridge_is_unaffected() {
    for firmware in FIRMWARES {
        let (rig, dead) = (Rig::new(firmware), Rig::new(firmware));
        rig.dock.sim.set_error_rate(0.02);
        dead.dock.sim.inject(Mishap::DeadHostController);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..100).for_each(|_| assert!(dead.registers.read_u32(0).is_err())));
            for thread in 0..4 {
                let memory = rig.device.map_bar(0, Caching::WriteCombining).unwrap();
                scope.spawn(move || {
                    for round in 0..40 {
                        let (data, mut back) = (noise(thread << 8 | round, 200), [0; 200]);
                        memory.write(thread * 200, &data).unwrap();
                        memory.read(thread * 200, &mut back).unwrap();
                        assert_eq!(data, back);
                    }
                });
            }
        });
        assert!(rig.bridge.recoveries().total() > 0);
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn nvme_gets_through_a_bad_cable() {
    let image = tempfile::NamedTempFile::new().unwrap();
    let data = noise(1, 8 << 20);
    image.as_file().set_len(data.len() as u64).unwrap();
    // Unanswered transfers take seconds here, since the card runs in real time.
    let dock = Dock::new(&format!("qemu-nvme,disk={},fw=field", image.path().display()));
    let bridge = dock.bridge();
    let device = bridge.device(None).unwrap();
    for turn in 0..200 {
        dock.sim.inject_after(turn * turn + 100 * turn + 5, MISHAPS[turn as usize % 5]);
    }
    let mut disk = Disk::open(&*device).unwrap();
    let mut back = vec![0; data.len()];
    for _ in 0..3 {
        disk.write(0, &data).unwrap();
        disk.flush().unwrap();
        disk.read(0, &mut back).unwrap();
        assert!(back == data);
    }
    assert!(std::fs::read(&image).unwrap() == data);
    assert!(bridge.counters().errors > 10);
}

#[test]
fn a_request_is_not_repeated_while_the_engine_waits_for_its_completion() {
    let dock = Dock::new("rx9070,fw=field");
    let bridge = dock.bridge();
    bridge.up().unwrap();
    dock.sim.inject_after(0, Unacknowledged);
    bridge.read_config("03:14.0".parse().unwrap(), 0).unwrap_err();
    assert_eq!((dock.sim.stats().mishaps, dock.sim.violations()), (1, vec![]));
}

#[test]
fn waits_and_watches_outlast_a_usb_error() {
    use usbpci::bringup::{Watch, wait_for};

    let dock = Dock::new("rx9070,fw=field");
    let registers = dock.device().map_bar(5, Caching::Uncached).unwrap();
    registers.write_u32(0x40, 7).unwrap();
    dock.sim.inject_after(0, Failed);
    let (clock, timeout) = (dock.sim.clock(), std::time::Duration::ZERO);
    assert_eq!(wait_for(&registers, (0x40, 4), (7, 7), &clock, timeout).unwrap(), 7);
    dock.sim.inject_after(0, Failed);
    assert_eq!(Watch::new(&registers, 0x40, 4).unwrap().changes().unwrap()[0].new, 7);
    assert_eq!(dock.sim.stats().mishaps, 2);
}
