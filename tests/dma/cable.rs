//! Copies go on after USB errors.

use std::io::{Read, Write};
use std::time::Duration;

use usbpci::dma::{Copier, CopyEngine, CopyOptions};
use usbpci::sim::Mishap::{self, Cut, Failed, Short, Stalled, Unacknowledged, Unanswered};
use usbpci::{Caching, ErrorKind};

use crate::rig::Gpu;
use crate::support::{noise, released};

/// Five pieces of an upload, and three of a download.
const LEN: usize = 1_100_000;
/// Far less than the 10 s that the card is given, so no error may be found by waiting for it.
const PROMPTLY: Duration = Duration::from_secs(1);

/// Strikes each transfer of a copy in turn, both ways. Each entry of `mishaps` is a group that
/// strikes so many transfers after that one.
fn strike_each(gpu: &Gpu, copier: &mut Copier<impl CopyEngine>, mishaps: &[&[(u64, Mishap)]]) {
    let (sim, clock, pattern) = (&gpu.dock.sim, gpu.device.clock(), noise(1, 2 * LEN));
    let (mut back, mut round) = (vec![0; LEN], 0);
    for is_upload in [true, false] {
        let mut copy = |copier: &mut Copier<_>| {
            // Other data each time, so that what is left in the SRAM cannot pass for it.
            round += 1;
            let data = &pattern[round..][..LEN];
            if is_upload {
                copier.write(0, data).map(|()| gpu.peek(0, LEN) == data)
            } else {
                gpu.poke(0, data);
                copier.read(0, &mut back).map(|()| back == data)
            }
        };
        let restarts = copier.counters().restarts;
        for &group in mishaps {
            copy(copier).unwrap();
            for after in 0..gpu.dock.transfers(|| assert!(copy(copier).unwrap())) {
                let (struck, start) = (sim.stats().mishaps + group.len() as u64, clock.now());
                group.iter().for_each(|&(later, mishap)| sim.inject_after(after + later, mishap));
                // A mishap that is planned past the end of a copy strikes the next.
                for _ in 0..2 {
                    if sim.stats().mishaps < struck {
                        let outcome = copy(copier);
                        assert!(matches!(outcome, Ok(true)), "{group:?} at {after}: {outcome:?}");
                    }
                }
                assert_eq!(sim.stats().mishaps, struck, "{group:?} at {after}");
                let is_silence = group.iter().any(|it| it.1 == Unanswered);
                assert!(is_silence || clock.now() - start < PROMPTLY, "{group:?} at {after}");
            }
        }
        assert!(copier.counters().restarts > restarts);
    }
    assert_eq!(copier.counters().lost_starts, 0);
}

const BEFORE_DURING_AFTER: [&[(u64, Mishap)]; 3] =
    [&[(0, Failed)], &[(0, Cut)], &[(0, Unacknowledged)]];
const RARER: [&[(u64, Mishap)]; 3] = [&[(0, Short)], &[(0, Stalled)], &[(0, Unanswered)]];

#[test]
fn each_transfer_fails_in_turn_on_the_field_firmware() {
    let gpu = Gpu::new("fw=field");
    strike_each(&gpu, &mut gpu.copier(), &[BEFORE_DURING_AFTER, RARER].concat());
}

#[test]
fn each_transfer_fails_in_turn_on_our_firmware() {
    let gpu = Gpu::new("fw=usbpci");
    strike_each(&gpu, &mut gpu.copier(), &BEFORE_DURING_AFTER);
}

#[test]
fn each_transfer_fails_in_turn_on_our_first_release() {
    let gpu = Gpu::new(&format!("fw={}", released("firmware.bin").display()));
    strike_each(&gpu, &mut gpu.copier(), &[&[(0, Cut)]]);
}

#[test]
fn each_transfer_fails_in_turn_under_the_safe_rule() {
    let gpu = Gpu::new("fw=field,hazards=on");
    strike_each(&gpu, &mut gpu.copier_with(|it| it.overlap = false), &BEFORE_DURING_AFTER);
}

#[test]
fn each_transfer_fails_in_turn_for_an_engine_that_polls_nothing() {
    let gpu = Gpu::new("fw=field");
    let copier = Copier::new(&*gpu.device, gpu.unpolling_engine(), CopyOptions::default());
    strike_each(&gpu, &mut copier.unwrap(), &BEFORE_DURING_AFTER);
}

#[test]
fn each_transfer_of_the_recovery_fails_in_turn() {
    for firmware in ["field", "usbpci"] {
        let gpu = Gpu::new(&format!("fw={firmware}"));
        let (sim, mut copier) = (&gpu.dock.sim, gpu.copier());
        let mut round = 0;
        let mut there_and_back = |copier: &mut Copier<_>| {
            round += 1;
            let (data, mut back) = (noise(round, 20_000), vec![0; 20_000]);
            copier.write(0, &data).unwrap();
            copier.read(0, &mut back).unwrap();
            assert!(back == data && gpu.peek(0, data.len()) == data);
        };
        there_and_back(&mut copier);
        let mut recoveries = 0;
        for first in 0..gpu.dock.transfers(|| there_and_back(&mut copier)) {
            let restarts = copier.counters().restarts;
            sim.inject_after(first, Failed);
            let transfers = gpu.dock.transfers(|| there_and_back(&mut copier));
            if copier.counters().restarts == restarts {
                continue;
            }
            recoveries += 1;
            for second in first + 1..transfers {
                let struck = sim.stats().mishaps + 2;
                sim.inject_after(first, Failed);
                sim.inject_after(second, [Failed, Unacknowledged][second as usize % 2]);
                (0..2).for_each(|_| there_and_back(&mut copier));
                assert_eq!(sim.stats().mishaps, struck);
            }
        }
        assert!(recoveries >= 2, "{firmware}");
    }
}

#[test]
fn streams_and_queues_outlive_bursts_of_errors() {
    for keys in ["fw=field,burst=2", "fw=usbpci,burst=2", "fw=field,burst=2ms,hazards=on"] {
        let gpu = Gpu::new(keys);
        let (mut copier, data) = (gpu.copier(), noise(1, 12 << 20));
        gpu.dock.sim.set_error_rate(0.05);
        let mut upload = copier.upload(0).unwrap();
        data.chunks(700_001).for_each(|chunk| upload.write_all(chunk).unwrap());
        upload.flush().unwrap();
        drop(upload);
        assert!(gpu.peek(0, data.len()) == data);
        let mut back = Vec::new();
        copier.download(0, data.len() as u64).unwrap().read_to_end(&mut back).unwrap();
        assert!(back == data);

        // Later frames overwrite earlier ones, so those that are sent again must keep their order.
        let (mut queue, mut free) = (copier.upload_queue().unwrap(), Vec::new());
        for (index, mut frame) in queue.register(40).into_iter().enumerate() {
            frame.resize(2000).fill(index as u8);
            queue.submit(1000 * index as u64, frame).unwrap();
        }
        queue.flush(&mut free).unwrap();
        drop(queue);
        let mut queue = copier.download_queue().unwrap();
        for (index, frame) in queue.register(40).into_iter().enumerate() {
            queue.submit(1000 * index as u64, 1000, frame).unwrap();
        }
        let mut filled = Vec::new();
        queue.reap(40, &mut filled).unwrap();
        drop(queue);
        assert_eq!((free.len(), filled.len()), (40, 40));
        assert!(filled.iter().zip(0..).all(|(frame, index)| **frame == [index; 1000]));

        gpu.dock.sim.set_error_rate(0.0);
        let counters = copier.counters();
        assert!(counters.restarts > 5, "{keys}: {counters:?}");
        assert_eq!(counters.uploaded, data.len() as u64 + 40 * 2000);
    }
}

#[test]
fn a_copy_never_hides_the_loss_of_an_earlier_write() {
    let gpu = Gpu::new("fw=field");
    let (mut copier, sim) = (gpu.copier(), &gpu.dock.sim);
    let memory = gpu.device.map_bar(0, Caching::WriteCombining).unwrap();
    let mut outcomes = [0; 2];
    for errors in 1..60 {
        memory.write(1 << 20, &[errors; 4]).unwrap();
        (0..errors).for_each(|_| sim.inject(Failed));
        let outcome = copier.write(0, &[1; 5000]);
        assert!(outcome.is_err() || gpu.peek(1 << 20, 4) == [errors; 4]);
        outcomes[usize::from(outcome.is_err())] += 1;
        (0..errors).find(|_| copier.write(0, &[2; 5000]).is_ok()).unwrap();
    }
    assert!(!outcomes.contains(&0), "{outcomes:?}");
}

#[test]
fn a_dead_cable_ends_a_copy_in_good_time() {
    for firmware in ["field", "usbpci"] {
        let gpu = Gpu::new(&format!("fw={firmware}"));
        let (mut copier, clock) = (gpu.copier(), gpu.device.clock());
        let mut download = copier.download(0, 4 << 20).unwrap();
        download.read_exact(&mut [0; 100]).unwrap();
        gpu.dock.sim.set_error_rate(1.0);
        let start = clock.now();
        let error = download.read_to_end(&mut Vec::new()).unwrap_err();
        let error = error.downcast::<usbpci::Error>().unwrap();
        let taken = clock.now() - start;
        assert!(taken < Duration::from_secs(60), "{firmware}: {taken:?}");
        assert!(error.kind() != ErrorKind::Stale && error.advice().is_some(), "{error}");
        gpu.dock.sim.set_error_rate(0.0);
        drop(download);
        copier.read(0, &mut [0; 5000]).unwrap();
    }
}
