//! Reads and writes of a BAR that behaves as memory.

use std::thread;

use usbpci::Caching::{Uncached, WriteCombining};
use usbpci::ErrorKind;
use usbpci::device::Reset;

use crate::cases;
use crate::subject::{Case, Fixture, contents, refusal};
use crate::support::noise;

pub const CASES: &[Case] = cases![
    values_are_little_endian_at_every_width,
    partial_dwords_leave_their_neighbours,
    long_unaligned_transfers_round_trip,
    access_is_bounds_checked,
    accesses_through_two_mappings_keep_their_order,
    dropping_a_region_sends_its_writes,
    a_region_keeps_the_device_open,
    regions_stay_valid_across_a_reset,
    threads_can_share_a_device,
];

fn values_are_little_endian_at_every_width(fixture: Fixture) {
    for (base, caching) in [(0, Uncached), (64, WriteCombining)] {
        let region = fixture.scratch(caching).slice(base, 16).unwrap();
        region.write_u64(0, 0x0706_0504_0302_0100).unwrap();
        region.write_u32(8, 0x0b0a_0908).unwrap();
        region.write_u16(12, 0x0d0c).unwrap();
        region.write_u8(14, 0x0e).unwrap();
        region.write_u8(15, 0x0f).unwrap();
        region.flush().unwrap();
        assert_eq!(contents(&region, 0, 16), Vec::from_iter(0..16));
        assert_eq!(region.read_u8(3).unwrap(), 0x03);
        assert_eq!(region.read_u16(3).unwrap(), 0x0403);
        assert_eq!(region.read_u32(6).unwrap(), 0x0908_0706);
        assert_eq!(region.read_u64(8).unwrap(), 0x0f0e_0d0c_0b0a_0908);
    }
}

fn partial_dwords_leave_their_neighbours(fixture: Fixture) {
    // Astride a 4 KiB boundary, which no single PCIe request may cross.
    for region in [Uncached, WriteCombining].map(|c| fixture.scratch(c).slice(4084, 32).unwrap()) {
        let mut model = noise(1, 32);
        region.write(0, &model).unwrap();
        for offset in 8..12 {
            for len in [0, 1, 2, 3, 4, 5, 7, 8, 9, 14] {
                let data = noise((offset * 16 + len) as u64, len);
                region.write(offset as u64, &data).unwrap();
                model[offset..][..len].copy_from_slice(&data);
                assert_eq!(contents(&region, 0, 32), model, "{len} bytes at {offset}");
                assert_eq!(contents(&region, offset as u64, len), data);
            }
        }
    }
}

fn long_unaligned_transfers_round_trip(fixture: Fixture) {
    for (offset, caching) in [(1, Uncached), (4094, WriteCombining)] {
        let data = noise(offset, 20_001);
        fixture.scratch(caching).write(offset, &data).unwrap();
        assert!(contents(&fixture.scratch(Uncached), offset, data.len()) == data);
    }
}

fn access_is_bounds_checked(fixture: Fixture) {
    let region = fixture.scratch(Uncached);
    let last = region.len() - 4;
    let before = region.read_u32(last).unwrap();
    for offset in [last, region.len(), u64::MAX - 3] {
        assert_eq!(refusal(region.write_u64(offset, (!before).into())), ErrorKind::InvalidInput);
        assert_eq!(refusal(region.read_u64(offset)), ErrorKind::InvalidInput);
    }
    assert_eq!(region.read_u32(last).unwrap(), before);
}

fn accesses_through_two_mappings_keep_their_order(fixture: Fixture) {
    let (uncached, combining) = (fixture.scratch(Uncached), fixture.scratch(WriteCombining));
    let mut model = noise(2, 256);
    uncached.write(0, &model).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    let mut end = 0;
    for step in 0..300 {
        let len = random.usize(1..=16);
        let follows_on = random.bool() && end + len <= model.len();
        let offset = if follows_on { end } else { random.usize(..=model.len() - len) };
        let region = if random.u8(..4) == 0 { &uncached } else { &combining };
        end = offset + len;
        if random.u8(..6) == 0 {
            assert_eq!(contents(region, 0, model.len()), model, "step {step}");
        } else {
            random.fill(&mut model[offset..end]);
            region.write(offset as u64, &model[offset..end]).unwrap();
        }
    }
    fixture.device.flush().unwrap();
    assert_eq!(contents(&uncached, 0, model.len()), model);
}

fn dropping_a_region_sends_its_writes(fixture: Fixture) {
    let uncached = fixture.scratch(Uncached);
    let value = !uncached.read_u32(0).unwrap();
    fixture.scratch(WriteCombining).write_u32(0, value).unwrap();
    assert_eq!(uncached.read_u32(0).unwrap(), value);
}

fn a_region_keeps_the_device_open(fixture: Fixture) {
    let region = fixture.scratch(WriteCombining);
    drop(fixture);
    let value = !region.read_u64(8).unwrap();
    region.write_u64(8, value).unwrap();
    assert_eq!(region.read_u64(8).unwrap(), value);
}

fn regions_stay_valid_across_a_reset(fixture: Fixture) {
    let region = fixture.scratch(Uncached);
    for kind in [Reset::Function, Reset::Bus] {
        if let Err(error) = fixture.device.reset(kind) {
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
        }
        let value = !region.read_u32(0).unwrap();
        region.write_u32(0, value).unwrap();
        assert_eq!(region.read_u32(0).unwrap(), value, "after a {kind} reset");
    }
}

fn threads_can_share_a_device(fixture: Fixture) {
    thread::scope(|scope| {
        for (lane, caching) in (0..).zip([Uncached, WriteCombining, Uncached, WriteCombining]) {
            let fixture = &fixture;
            // Lanes of 6 bytes share dwords, so a read-modify-write would show.
            scope.spawn(move || {
                let region = fixture.scratch(caching);
                for round in 0..25 {
                    let data = noise(lane * 100 + round, 6);
                    region.write(lane * 6, &data).unwrap();
                    assert_eq!(contents(&region, lane * 6, 6), data);
                }
            });
        }
    });
}
