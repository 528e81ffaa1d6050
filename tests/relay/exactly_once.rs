//! Each transfer of a mixed sequence fails in turn, and then each transfer of the recovery.
//!
//! `USBPCI_TEST_FW=IMAGE` runs the field firmware's cases on an image.

use std::time::Duration;

use usbpci::asm24::Bridge;
use usbpci::sim::Mishap::{self, Cut, Failed, Short, Stalled, Unacknowledged};
use usbpci::{Caching, PciDeviceExt};

use crate::program::*;
use crate::support::{Dock, noise};

/// The standard requests that one recovery may make. They do not count as transfers.
const STANDARD_REQUESTS: u64 = 3;
/// More than a packet at USB 3, so that a stream can break in the middle.
const LONG: usize = 1040;

/// Runs `sequence` with each error, and checks that the card sees what it sees without any.
/// The sequence checks the data that it reads, which differs with the seed.
fn strike_everywhere(dock: &Dock, mut sequence: impl FnMut(u64)) {
    let mut seed = 0;
    let mut run = |mishaps: &[(u64, Mishap)]| {
        seed += 1;
        println!("{mishaps:?}");
        let before = dock.sim.stats();
        mishaps.iter().for_each(|&(turn, mishap)| dock.sim.inject_after(turn, mishap));
        dock.sim.log_accesses(true);
        sequence(seed);
        dock.sim.clock().sleep(Duration::from_millis(1));
        let (accesses, after) = (dock.sim.take_accesses(), dock.sim.stats());
        // An error that lies beyond the end strikes a sequence that is not compared.
        while dock.sim.stats().mishaps < before.mishaps + mishaps.len() as u64 {
            sequence(0);
        }
        dock.sim.clock().sleep(Duration::from_millis(1));
        dock.sim.take_accesses();
        let seen = accesses.iter().map(|it| (it.is_write, it.bar, it.offset, it.byte_enables));
        let seen = (Vec::from_iter(seen), after.config_writes - before.config_writes);
        (seen, after.transfers - before.transfers, after.mishaps - before.mishaps)
    };
    run(&[]);
    let (expected, transfers, _) = run(&[]);
    assert!(expected.0.len() > LONG / 2 && expected.1 > 0);
    let mut struck_twice = 0;
    for turn in 0..transfers {
        for first in [Failed, Unacknowledged, Cut, Short, Stalled] {
            let (seen, cost, struck) = run(&[(turn, first)]);
            assert!(seen == expected && (struck == 1 || turn + 3 > transfers));
            if ![Failed, Unacknowledged].contains(&first) {
                continue;
            }
            for later in 1..=cost.saturating_sub(transfers) + STANDARD_REQUESTS {
                for second in [Failed, Unacknowledged] {
                    let (seen, _, struck) = run(&[(turn, first), (turn + later, second)]);
                    assert!(seen == expected);
                    struck_twice += u64::from(struck == 2);
                }
            }
        }
    }
    assert!(struck_twice > 8 * transfers);
}

fn through_the_relay(spec: &str) {
    let dock = Dock::new(spec);
    let mut program = relayed(&dock);
    strike_everywhere(&dock, |seed| {
        let data = noise(seed, LONG);
        let dword = u32::from_le_bytes(*data.first_chunk().unwrap());
        for _ in 0..2 {
            program.issue(0x60, 0x0f, 0, REGISTERS, dword).unwrap();
        }
        for _ in 0..3 {
            assert_eq!(program.read(REGISTERS, 4).unwrap(), data[..4]);
        }
        for _ in 0..2 {
            program.issue(0x60, 0x01, 0, REGISTERS, dword).unwrap();
        }
        assert_eq!(program.config(4, 0x3c, None).unwrap()[7], 0);
        for _ in 0..2 {
            assert_eq!(program.config(4, 0x3c, Some(dword & 0xff)).unwrap()[7], 0);
        }
        (0..2).for_each(|at| _ = program.write_xdata(0xa800 + at, data[usize::from(at)]).unwrap());
        program.upload(1, &data[..1024]).unwrap();
        program.write_xdata(0xa802, data[2]).unwrap();
        // Words of memory that a card may wait for and then clear.
        program.issue(0x60, 0x0f, 0, MEMORY, dword).unwrap();
        program.write(MEMORY + 64, &data[..8]).unwrap();
        for _ in 0..2 {
            program.write(DOORBELLS + 8, &data[..8]).unwrap();
        }
        program.write(REGISTERS + 64, &data).unwrap();
        assert_eq!(program.read_xdata(0xa800, 1).unwrap(), data[..1]);
        assert!(program.read(REGISTERS + 64, LONG).unwrap() == data);
        program.transfer(arming(0x8000, 0, 512), &[]).unwrap();
        program.write(DOORBELLS + 16, &data[..8]).unwrap();
        assert!(program.fetch(&dock.sim, &data[..512]).unwrap() == data[..512]);
        assert_eq!(program.read(DOORBELLS + 16, 8).unwrap(), data[..8]);
        assert_eq!(fence(&dock.sim, 3), data[..3]);
        assert!(dock.sim.sram()[16 << 10..][..1024] == data[..1024]);
    });
}

fn through_the_driver(spec: &str, field_requests: bool) {
    let dock = Dock::new(spec);
    let mut options = dock.options();
    options.field_requests = field_requests;
    let device = Bridge::open(dock.sim.connect(), options).unwrap().device(None).unwrap();
    let registers = device.map_bar(5, Caching::Uncached).unwrap();
    strike_everywhere(&dock, |seed| {
        let (data, mut back) = (noise(seed, LONG), vec![0; LONG]);
        let value = u64::from_le_bytes(*data.first_chunk().unwrap());
        (0..2).for_each(|_| registers.write_u32(0, value as u32).unwrap());
        (0..2).for_each(|_| assert_eq!(registers.read_u32(0).unwrap(), value as u32));
        (0..2).for_each(|_| device.write_config(0x0c, &[16]).unwrap());
        (0..2).for_each(|_| registers.write_u64(8, value).unwrap());
        (0..2).for_each(|_| assert_eq!(registers.read_u64(8).unwrap(), value));
        registers.write(64, &data).unwrap();
        registers.read(64, &mut back).unwrap();
        assert!(back == data);
        assert_eq!(device.read_config_u16(0x0c).unwrap() as u8, 16);
    });
}

#[test]
fn a_program_on_the_field_firmware() {
    through_the_relay("rx7900xtx");
}

#[test]
fn a_program_on_our_firmware() {
    through_the_relay("rx7900xtx,fw=usbpci");
}

#[test]
fn a_driver_on_the_field_firmware() {
    through_the_driver("rx7900xtx", false);
}

#[test]
fn a_driver_on_the_field_firmware_without_pairing() {
    through_the_driver("rx7900xtx", true);
}

#[test]
fn a_driver_on_our_firmware() {
    through_the_driver("rx7900xtx,fw=usbpci", false);
}

/// The driver falls back on those while a download is armed.
#[test]
fn a_driver_on_our_firmwares_field_requests() {
    through_the_driver("rx7900xtx,fw=usbpci", true);
}
