//! Batches.

use std::time::Duration;

use usbpci::device::{Batch, Space};
use usbpci::{Caching, ErrorKind, PciDeviceExt};

use crate::cases;
use crate::config::INTERRUPT_LINE;
use crate::subject::{Case, Fixture, refusal};
use crate::support::noise;

pub const CONFIG_CASES: &[Case] = cases![a_batch_reaches_config_space];
pub const SCRATCH_CASES: &[Case] = cases![
    steps_run_in_order_and_can_run_again,
    a_poll_that_times_out_stops_the_batch,
    a_bad_batch_writes_nothing,
];

const PATIENT: Duration = Duration::from_secs(5);

fn a_batch_reaches_config_space(Fixture { device, .. }: Fixture) {
    device.run(&mut Batch::new()).unwrap();
    let line = device.read_config_u32(INTERRUPT_LINE).unwrap();
    let at = INTERRUPT_LINE.into();
    let mut batch = Batch::new();
    let id = batch.read(Space::Config, 2, 2);
    batch.write(Space::Config, at, &[line as u8 ^ 1]);
    let changed = batch.poll(Space::Config, at, 1, !line & 1, PATIENT);
    batch.write(Space::Config, at, &[line as u8]);
    device.run(&mut batch).unwrap();
    assert_eq!(batch.bytes(id).unwrap(), device.identity().device.to_le_bytes());
    assert_eq!(batch.u32(changed), Some(line ^ 1));
    assert_eq!(batch.completed(), 4);
    assert_eq!(device.read_config_u32(INTERRUPT_LINE).unwrap(), line);
}

fn steps_run_in_order_and_can_run_again(fixture: Fixture) {
    let (bar, data) = (Space::Bar(fixture.scratch_bar()), noise(1, 301));
    let mut batch = Batch::new();
    let held = batch.read(bar, 0, 4);
    let echo = |value| {
        batch.write_u32(bar, 0, value);
        batch.read(bar, 0, 4)
    };
    let echoes: Vec<_> = (0..100).map(echo).collect();
    batch.write(bar, 7, &[]);
    let nothing = batch.read(bar, 7, 0);
    let polled = batch.poll(bar, 0, 0x0f, 99 & 0x0f, PATIENT);
    batch.write(bar, 7, &data);
    let long = batch.read(bar, 7, data.len());

    let combining = fixture.scratch(Caching::WriteCombining);
    for round in [0xaaaa, 0xbbbb] {
        combining.write_u32(0, round).unwrap();
        fixture.device.run(&mut batch).unwrap();
        assert_eq!(batch.u32(held), Some(round));
        assert!(echoes.iter().map(|&echo| batch.u32(echo).unwrap()).eq(0..100));
        assert_eq!(batch.bytes(nothing), Some(&[][..]));
        assert_eq!(batch.u32(polled), Some(99));
        assert_eq!(batch.bytes(long).unwrap(), data);
    }
}

fn a_poll_that_times_out_stops_the_batch(fixture: Fixture) {
    let (bar, timeout) = (Space::Bar(fixture.scratch_bar()), Duration::from_millis(20));
    let mut batch = Batch::new();
    batch.write_u32(bar, 0, 1);
    let before = batch.read(bar, 0, 4);
    let poll = batch.poll(bar, 0, u32::MAX, 2, timeout);
    batch.write_u32(bar, 0, 3);

    let clock = fixture.device.clock();
    let start = clock.now();
    assert_eq!(refusal(fixture.device.run(&mut batch)), ErrorKind::Timeout);
    assert!(clock.now() - start >= timeout);
    assert_eq!((batch.completed(), batch.u32(before), batch.u32(poll)), (2, Some(1), None));
    assert_eq!(fixture.scratch(Caching::Uncached).read_u32(0).unwrap(), 1);
}

fn a_bad_batch_writes_nothing(fixture: Fixture) {
    let (bar, region) = (Space::Bar(fixture.scratch_bar()), fixture.scratch(Caching::Uncached));
    region.write_u32(0, 1).unwrap();
    for (space, offset) in
        [(bar, region.len()), (bar, 2), (Space::Bar(6), 0), (Space::Config, 4096)]
    {
        let mut batch = Batch::new();
        batch.write_u32(bar, 0, 2);
        batch.poll(space, offset, 0, 0, PATIENT);
        assert_eq!(refusal(fixture.device.run(&mut batch)), ErrorKind::InvalidInput);
        assert_eq!((batch.completed(), region.read_u32(0).unwrap()), (0, 1));
    }
}
