//! Interrupts, BARs and resets.

use std::time::{Duration, Instant};

use usbpci::device::{InterruptKind, Reset};
use usbpci::native::Access;
use usbpci::nvme::Disk;
use usbpci::{Caching, ErrorKind, PciDeviceExt};

use crate::rig::*;

#[path = "../../examples/edu/driver.rs"]
mod example;

const EDU_IDENTIFICATION: u32 = 0x0100_00ed;

#[test]
fn edu_raises_an_msi() {
    let edu = Edu::open(EDU, Access::Vfio);
    let refusal = |kind, count| edu.device.interrupts(kind, count).err().unwrap().kind();
    assert_eq!(refusal(InterruptKind::MsiX, 1), ErrorKind::Unsupported);
    assert_eq!(refusal(InterruptKind::Msi, 2), ErrorKind::InvalidInput);
    for _ in 0..2 {
        let interrupts = edu.device.interrupts(InterruptKind::Msi, 1).unwrap();
        assert_eq!(refusal(InterruptKind::Msi, 1), ErrorKind::Busy);
        let (start, timeout) = (Instant::now(), Duration::from_millis(30));
        assert_eq!(interrupts.wait(0, timeout).unwrap(), 0);
        assert!(start.elapsed() >= timeout);
        edu.registers.write_u32(0x60, 1).unwrap();
        assert_eq!(interrupts.wait(0, PATIENCE).unwrap(), 1);
        edu.registers.write_u32(0x64, 1).unwrap();
        assert!(interrupts.wait(1, timeout).is_err());
    }
}

#[test]
fn the_example_takes_edus_interrupt() {
    let card = open(EDU, Access::Vfio);
    assert_eq!(example::factorial(&*card, 10).unwrap(), 3_628_800);
    assert_eq!(example::echo(&*card, b"hello").unwrap(), b"hello");
}

#[test]
fn nvme_completes_by_msi_x() {
    let mut disk = Disk::open_with_interrupts(&*open(NVME, Access::Vfio)).unwrap();
    let (data, mut back) = ([0x5a; 8192], [0; 8192]);
    disk.write(8, &data).and_then(|()| disk.read(8, &mut back)).unwrap();
    assert_eq!(back, data);
}

#[test]
fn nvme_raises_an_msi_x() {
    let device = open(NVME, Access::Vfio);
    let interrupts = device.interrupts(InterruptKind::MsiX, 4).unwrap();
    let _driver = Disk::open(&*device).unwrap();
    assert!(interrupts.wait(0, PATIENCE).unwrap() > 0);
    assert_eq!(interrupts.wait(3, Duration::ZERO).unwrap(), 0);
}

#[test]
fn a_bar_that_is_turned_off_gives_an_error_and_no_signal() {
    let edu = Edu::open(EDU, Access::Vfio);
    edu.device.write_config(4, &[0]).unwrap();
    assert_eq!(edu.registers.read_u32(0).unwrap_err().kind(), ErrorKind::Device);
    edu.device.write_config(4, &[0b10]).unwrap();
    assert_eq!(edu.registers.read_u32(0).unwrap(), EDU_IDENTIFICATION);
}

#[test]
fn a_bar_smaller_than_a_page_is_reached() {
    for access in BOTH {
        let device = open(SWITCHED_MEMORY, access);
        let registers = device.map_bar(0, Caching::WriteCombining).unwrap();
        for mask in [0x1234, 0] {
            registers.write_u32(0, mask).unwrap();
            assert_eq!((registers.len(), registers.read_u32(0).unwrap()), (256, mask));
        }
        assert!(device.is_bar_small(2).unwrap());
    }
}

#[test]
fn resets_clear_the_card_and_leave_regions_valid() {
    const STATUS: u64 = 0x1c;
    for (access, kind) in BOTH.into_iter().flat_map(|a| [(a, Reset::Function), (a, Reset::Bus)]) {
        let device = open(NVME, access);
        let registers = device.map_bar(0, Caching::Uncached).unwrap();
        let (version, _driver) = (registers.read_u32(8).unwrap(), Disk::open(&*device).unwrap());
        assert_eq!(registers.read_u32(STATUS).unwrap(), 1);
        device.reset(kind).unwrap();
        let after = [8, STATUS].map(|offset| registers.read_u32(offset).unwrap());
        assert_eq!(after, [version, 0], "{access:?} {kind}");
    }
}
