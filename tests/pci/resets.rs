//! Function and bus resets.

use usbpci::device::Reset;
use usbpci::pci::{Address, CapabilityId, find_capability};
use usbpci::{Caching, ErrorKind, PciDevice, PciDeviceExt};

use crate::card_file::{dock_with, function};
use crate::support::{CARDS, Dock};
use crate::validity;

fn standard_space(device: &dyn PciDevice) -> [u8; 256] {
    let mut bytes = [0; 256];
    device.read_config(0, &mut bytes).unwrap();
    bytes
}

#[test]
fn a_reset_clears_the_card_and_keeps_what_its_driver_configured() {
    for kind in [Reset::Function, Reset::Bus] {
        let dock = Dock::new("rtx3090");
        let gpu = dock.device();
        let offset_of =
            |id| find_capability(|offset| gpu.read_config_u32(offset), id).unwrap().unwrap().offset;
        let (msi, express) = (offset_of(CapabilityId::MSI), offset_of(CapabilityId::EXPRESS));
        gpu.write_config(msi + 4, &0x0082_0000u32.to_le_bytes()).unwrap();
        gpu.write_config(msi + 12, &[0x34, 0x12]).unwrap();
        gpu.write_config(msi + 2, &[1]).unwrap();
        gpu.write_config(express + 8, &0x1107u16.to_le_bytes()).unwrap();
        gpu.write_config(express + 0x10, &[0x40]).unwrap();
        gpu.set_bus_master(false).unwrap();
        let before = standard_space(&*gpu);
        let registers = gpu.map_bar(0, Caching::Uncached).unwrap();
        registers.write_u32(0x100, 7).unwrap();

        gpu.reset(kind).unwrap();
        assert_eq!(standard_space(&*gpu), before, "{kind}");
        assert_eq!(registers.read_u32(0x100).unwrap(), 0, "{kind}");
    }
}

#[test]
fn every_card_comes_back_from_a_bus_reset() {
    for card in CARDS {
        let dock = Dock::new(card);
        let bridge = dock.bridge();
        let layout = bridge.up().unwrap();
        bridge.device(None).unwrap().reset(Reset::Bus).unwrap();
        validity::check(&bridge, &layout);
    }
}

#[test]
fn a_bus_reset_recovers_a_card_that_cannot_be_reached() {
    let dock = Dock::new("rx7900xtx");
    let bridge = dock.bridge();
    let layout = bridge.up().unwrap();
    let switch = bridge.device(Some(Address::new(2, 0, 0))).unwrap();
    switch.write_config(0x18, &[0; 4]).unwrap();
    bridge.device(None).unwrap().reset(Reset::Bus).unwrap();
    validity::check(&bridge, &layout);
}

#[test]
fn a_function_without_its_own_reset_is_left_alone() {
    let dock = dock_with(&function("00.0", 0x030000, "flr = false"));
    let card = dock.device();
    let writes = dock.sim.stats().config_writes;
    let error = card.reset(Reset::Function).unwrap_err();
    assert_eq!((error.kind(), dock.sim.stats().config_writes), (ErrorKind::Unsupported, writes));
    assert!(error.advice().unwrap().contains("bus reset"));
}
