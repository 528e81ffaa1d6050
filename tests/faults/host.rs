//! A host controller that dies, a computer that sleeps, and a dock that leaves the bus.

use std::time::Duration;

use usbpci::asm24::Bridge;
use usbpci::device::{Batch, Reset, Space};
use usbpci::dma::{Copier, CopyOptions, SimulatedEngine};
use usbpci::sim::Mishap;
use usbpci::{DmaRequest, DmaUse, ErrorKind, PciDeviceExt, Result};

use crate::support::{Dock, noise};
use crate::{FIRMWARES, Rig, assert_works, kind};

/// The 2 s that a transfer gets, and a second.
const PATIENCE: Duration = Duration::from_secs(3);

const CALLS: [fn(&Rig) -> Result<()>; 10] = [
    |rig| rig.registers.read_u32(0).map(drop),
    |rig| rig.memory.read(0, &mut [0; 4096]),
    |rig| rig.memory.write(0, &[1; 4096]).and_then(|()| rig.memory.flush()),
    |rig| rig.device.write_config(0x0c, &[0]),
    |rig| rig.device.reset(Reset::Bus),
    |rig| rig.bridge.up().map(drop),
    |rig| rig.bridge.telemetry().and_then(|_| rig.bridge.link()).map(drop),
    |rig| {
        rig.device.alloc_dma(DmaRequest::new(4096, DmaUse::ToCard))?.write(0, &[1; 4096])?;
        rig.bridge.link().map(drop)
    },
    |rig| {
        let mut batch = Batch::new();
        batch.poll(Space::Bar(0), 0, 1, 1, Duration::from_secs(60));
        rig.device.run(&mut batch)
    },
    |rig| {
        let engine = SimulatedEngine::open(&*rig.device)?.unwrap();
        let mut copier = Copier::new(&*rig.device, engine, CopyOptions::default())?;
        copier.write(0, &vec![1; 1 << 20])
    },
];

fn small_rig(firmware: &str) -> Rig {
    Rig::open(Dock::new(&format!("rtx3090,fw={firmware}")), true)
}

#[test]
fn with_a_dead_host_controller_every_call_and_drop_ends_in_time_without_spinning() {
    for firmware in FIRMWARES {
        for (index, call) in CALLS.iter().enumerate() {
            let rig = small_rig(firmware);
            let (sim, clock) = (rig.dock.sim.clone(), rig.device.clock());
            sim.inject_after(index as u64 % 2, Mishap::DeadHostController);
            let error = {
                let start = clock.now();
                let error = call(&rig).unwrap_err();
                assert!(clock.now() - start < PATIENCE, "{firmware}: call {index}");
                error
            };
            assert!(error.message().contains("the host controller"), "{error}");
            // From then on nothing waits or is sent.
            let before = sim.stats();
            CALLS.iter().for_each(|call| assert!(call(&rig).is_err()));
            drop(rig);
            let after = sim.stats();
            assert!(before.waits < 2_000 && after.transfers == before.transfers);
            assert!(after.modelled - before.modelled < Duration::from_millis(100));
        }
    }
}

#[test]
fn a_drop_or_an_open_that_is_first_to_meet_a_dead_host_controller_ends_in_time() {
    for firmware in FIRMWARES {
        let Rig { registers, memory, device, bridge, dock } = small_rig(firmware);
        let clock = device.clock();
        memory.write(0, &[1; 64]).unwrap();
        dock.sim.inject(Mishap::DeadHostController);
        let start = clock.now();
        drop((registers, memory, device, bridge));
        assert!((Duration::from_secs(1)..PATIENCE).contains(&(clock.now() - start)), "{firmware}");
        // The second thing that an open sends is a standard request, which the OS gives 5 s.
        for (transfers, limit) in [(0, PATIENCE), (1, Duration::from_secs(6))] {
            dock.sim.replug();
            dock.sim.inject_after(transfers, Mishap::DeadHostController);
            let start = clock.now();
            assert_eq!(kind(Bridge::open(dock.sim.connect(), dock.options())), ErrorKind::Timeout);
            assert!(clock.now() - start < limit);
        }
        dock.sim.replug();
        assert_works(&*dock.device());
    }
}

#[test]
fn a_dock_that_leaves_the_bus_fails_every_call_at_once_and_can_be_opened_again() {
    for firmware in FIRMWARES {
        for (index, call) in CALLS.iter().enumerate() {
            let rig = small_rig(firmware);
            let (sim, start) = (rig.dock.sim.clone(), rig.device.clock().now());
            sim.inject_after(1, [Mishap::Unplug, Mishap::BrownOut][index % 2]);
            assert_eq!(kind(call(&rig)), ErrorKind::Disconnected, "{firmware}: call {index}");
            assert_eq!(kind(rig.device.read_config_u32(0)), ErrorKind::Disconnected);
            assert!(sim.stats().modelled - start < Duration::from_millis(100));
            sim.replug();
            assert_works(&*rig.dock.device());
        }
    }
}

#[test]
fn sleep_is_no_timeout() {
    const NIGHT: Mishap = Mishap::Sleep(Duration::from_secs(8 * 3600));
    // With lists, the write and the read are two transfers in all.
    for (firmware, turns) in [("field", 4), ("usbpci", 2)] {
        let rig = Rig::new(firmware);
        for at in 0..turns {
            let (data, mut back) = (noise(at, 3000), vec![0; 3000]);
            let evening = rig.device.clock().now();
            rig.dock.sim.inject_after(at, NIGHT);
            let transfers = rig.dock.transfers(|| {
                rig.memory.write(0, &data).unwrap();
                rig.memory.read(0, &mut back).unwrap();
            });
            assert!(back == data && transfers < 30);
            let has_slept = rig.device.clock().now() - evening > Duration::from_secs(3600);
            assert!(has_slept, "{firmware}: transfer {at}");
            let cause = rig.bridge.recoveries().last.unwrap().cause;
            assert_eq!(cause.kind(), ErrorKind::Io, "{cause}");
        }
    }
}
