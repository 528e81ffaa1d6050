//! Write combining never changes what the card sees at a read or an uncached write.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use usbpci::sim::CardAccess;
use usbpci::{Caching, DmaRequest, DmaUse, PciDeviceExt};

use crate::support::{Dock, noise};

const VIDEO_MEMORY: u8 = 0;
const DOORBELLS: u8 = 2;

#[derive(Clone, Debug)]
enum Step {
    /// Continues where the last write ended, unless it has an offset.
    Write(Option<u64>, usize),
    Read(u64, usize),
    Doorbell,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (prop::option::weighted(0.3, 0..200_u64), 1..20_usize).prop_map(|(at, len)| Step::Write(at, len)),
        1 => (0..200_u64, 1..20_usize).prop_map(|(at, len)| Step::Read(at, len)),
        1 => Just(Step::Doorbell),
    ]
}

/// Each access other than a write to video memory, with that memory as it then was.
type Observations = Vec<(Option<CardAccess>, BTreeMap<u64, u8>)>;

fn observe(dock: &Dock, caching: Caching, steps: &[Step]) -> Observations {
    let device = dock.device();
    let base = device.memory_bar(VIDEO_MEMORY).unwrap().address.unwrap();
    dock.sim.poke(base, &[0; 2048]).unwrap();
    let memory = device.map_bar(VIDEO_MEMORY, caching).unwrap();
    let doorbells = device.map_bar(DOORBELLS, Caching::Uncached).unwrap();
    dock.sim.log_accesses(true);
    let mut next = 0;
    for (index, step) in steps.iter().enumerate() {
        match *step {
            Step::Write(offset, len) => {
                let offset = offset.unwrap_or(next);
                memory.write(offset, &noise(index as u64, len)).unwrap();
                next = offset + len as u64;
            }
            Step::Read(offset, len) => memory.read(offset, &mut vec![0; len]).unwrap(),
            Step::Doorbell => doorbells.write_u64(0x18, index as u64).unwrap(),
        }
    }
    device.flush().unwrap();

    let (mut state, mut seen) = (BTreeMap::new(), Vec::new());
    let mut accesses = dock.sim.take_accesses();
    // A flush proves combined writes by reading one of their dwords.
    if caching == Caching::WriteCombining && steps.iter().any(|it| matches!(it, Step::Write(..))) {
        assert!(accesses.pop().is_some_and(|last| !last.is_write && last.bar == VIDEO_MEMORY));
    }
    for access in accesses {
        if access.is_write && access.bar == VIDEO_MEMORY {
            let enabled = (0..4).filter(|lane| access.byte_enables >> lane & 1 == 1);
            state.extend(
                enabled.map(|lane| (access.offset + lane, (access.data >> (8 * lane)) as u8)),
            );
        } else {
            seen.push((Some(access), state.clone()));
        }
    }
    seen.push((None, state));
    seen
}

#[test]
fn the_card_cannot_tell_combined_writes_from_single_ones() {
    let dock = Dock::new("rx9070,hazards=on");
    let config = Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    proptest!(config, |(steps in prop::collection::vec(step(), 1..60))| {
        let combined = observe(&dock, Caching::WriteCombining, &steps);
        prop_assert_eq!(combined, observe(&dock, Caching::Uncached, &steps));
    });
}

#[test]
fn held_writes_go_out_before_anything_else() {
    let dock = Dock::new("rx9070");
    let device = dock.device();
    let base = device.memory_bar(VIDEO_MEMORY).unwrap().address.unwrap();
    let buffer = device.alloc_dma(DmaRequest::new(512, DmaUse::ToCard)).unwrap();
    let fence = device.alloc_dma(DmaRequest::new(8, DmaUse::Polled).aligned(8)).unwrap();
    let map = || device.map_bar(VIDEO_MEMORY, Caching::WriteCombining).unwrap();
    let memory = map();
    let barriers: [&dyn Fn(); 6] = [
        &|| _ = device.read_config_u32(0).unwrap(),
        &|| device.write_config(4, &[6]).unwrap(),
        &|| buffer.write(0, &[1]).unwrap(),
        &|| fence.read(0, &mut [0]).unwrap(),
        &|| memory.flush().unwrap(),
        &|| drop(map()),
    ];
    for (barrier, value) in barriers.iter().zip(1..) {
        let held = dock.transfers(|| (0..16).for_each(|at| memory.write_u8(at, value).unwrap()));
        assert_eq!(held, 0);
        barrier();
        device.clock().sleep(std::time::Duration::from_millis(1));
        let mut stored = [0; 16];
        dock.sim.peek(base, &mut stored).unwrap();
        assert_eq!(stored, [value; 16]);
    }
}
