//! MSI and MSI-X, aimed at the bridge's memory.

use std::time::Duration;

use usbpci::asm24::{Bank, Bridge};
use usbpci::device::InterruptKind::{Msi, MsiX};
use usbpci::device::Reset;
use usbpci::nvme::Disk;
use usbpci::pci::{CapabilityId, find_capability};
use usbpci::sim::Mishap;
use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind, PciDevice, PciDeviceExt};

use crate::support::{Dock, noise};

#[path = "../../examples/edu/driver.rs"]
mod edu;

const FIRMWARES: [&str; 2] = ["field", "usbpci"];
const MOMENT: Duration = Duration::from_millis(5);

fn bridge(dock: &Dock) -> Bridge {
    let mut options = dock.options();
    options.interrupts = true;
    Bridge::open(dock.sim.connect(), options).unwrap()
}

fn capability(card: &dyn PciDevice, id: CapabilityId) -> u16 {
    find_capability(|at| card.read_config_u32(at), id).unwrap().unwrap().offset
}

/// The address and data that a model's 64-bit MSI capability sends, if it is enabled.
fn message(card: &dyn PciDevice) -> Option<(u64, [u8; 4])> {
    let msi = capability(card, CapabilityId::MSI);
    let [header, low, high, data] = [0, 4, 8, 12].map(|at| card.read_config_u32(msi + at).unwrap());
    (header >> 16 & 1 == 1).then_some((u64::from(high) << 32 | u64::from(low), data.to_le_bytes()))
}

fn raise(dock: &Dock, card: &dyn PciDevice) {
    let (address, data) = message(card).expect("MSI is off");
    assert!(dock.sim.card_write(address, &data));
}

fn drive(firmware: &str) -> (Dock, tempfile::NamedTempFile) {
    let image = tempfile::NamedTempFile::new().unwrap();
    image.as_file().set_len(2 << 20).unwrap();
    (Dock::new(&format!("qemu-nvme,disk={},fw={firmware}", image.path().display())), image)
}

#[test]
fn they_are_off_unless_asked_for() {
    let card = Dock::new("rx7900xtx").device();
    assert!(!card.features().interrupts);
    let error = card.interrupts(Msi, 1).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.advice().unwrap().contains("Options::interrupts"), "{error}");
}

#[test]
fn a_message_wakes_one_wait_and_leaves_the_fences_alone() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let card = bridge(&dock).device(None).unwrap();
        assert!(card.features().interrupts);
        card.set_bus_master(true).unwrap();
        let interrupts = card.interrupts(Msi, 1).unwrap();
        let fence = card.alloc_dma(DmaRequest::new(1024, DmaUse::Polled).aligned(4)).unwrap();
        assert_eq!(fence.bus_address(), 0x82_0800);
        for messages in 1..3 {
            let start = card.clock().now();
            assert_eq!(interrupts.wait(0, MOMENT).unwrap(), 0);
            assert!(card.clock().now() - start >= MOMENT);
            (0..messages).for_each(|_| raise(&dock, &*card));
            assert_eq!(interrupts.wait(0, Duration::ZERO).unwrap(), 1);
        }
        let look = dock.transfers(|| _ = interrupts.wait(0, Duration::ZERO));
        assert_eq!(look, if firmware == "field" { 1 } else { 2 });
        assert_eq!(interrupts.wait(1, MOMENT).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(card.interrupts(Msi, 1).err().unwrap().kind(), ErrorKind::Busy);

        // What the last owner did not collect is not the next one's.
        raise(&dock, &*card);
        drop(interrupts);
        assert_eq!(message(&*card), None);
        assert_eq!(card.interrupts(Msi, 1).unwrap().wait(0, MOMENT).unwrap(), 0);
    }
}

#[test]
fn they_outlive_our_reset_and_report_another() {
    let dock = Dock::new("rx7900xtx");
    let bridge = bridge(&dock);
    let card = bridge.device(None).unwrap();
    let interrupts = card.interrupts(Msi, 1).unwrap();
    card.reset(Reset::Bus).unwrap();
    card.set_bus_master(true).unwrap();
    raise(&dock, &*card);
    assert_eq!(interrupts.wait(0, MOMENT).unwrap(), 1);

    bridge.power_off().and_then(|()| bridge.up()).unwrap();
    assert_eq!(interrupts.wait(0, MOMENT).unwrap_err().kind(), ErrorKind::Stale);
}

#[test]
fn a_usb_error_loses_no_interrupt() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let card = bridge(&dock).device(None).unwrap();
        card.set_bus_master(true).unwrap();
        let interrupts = card.interrupts(Msi, 1).unwrap();
        for (transfer, mishap) in
            (0..2).flat_map(|n| [(n, Mishap::Failed), (n, Mishap::Unacknowledged)])
        {
            raise(&dock, &*card);
            let before = dock.sim.stats().mishaps;
            dock.sim.inject_after(transfer, mishap);
            assert_eq!(interrupts.wait(0, MOMENT).unwrap(), 1, "{mishap:?} at {transfer}");
            assert_eq!(interrupts.wait(0, MOMENT).unwrap(), 0, "{mishap:?} at {transfer}");
            assert_eq!(dock.sim.stats().mishaps, before + 1);
        }
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn the_example_takes_edus_interrupt() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("qemu-edu,fw={firmware}"));
        let card = bridge(&dock).device(None).unwrap();
        assert_eq!(edu::factorial(&*card, 10).unwrap(), 3_628_800);
        assert_eq!(edu::echo(&*card, b"hello").unwrap(), b"hello");
        let refusal = |kind, count| card.interrupts(kind, count).err().unwrap().kind();
        assert_eq!(refusal(MsiX, 1), ErrorKind::Unsupported);
        assert_eq!([0, 2].map(|count| refusal(Msi, count)), [ErrorKind::InvalidInput; 2]);
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn each_msi_x_vector_has_its_own_mailbox() {
    let (dock, _image) = drive("field");
    let bridge = bridge(&dock);
    let card = bridge.device(None).unwrap();
    let interrupts = card.interrupts(MsiX, 3).unwrap();
    drop(Disk::open(&*card).unwrap());
    assert_eq!([0, 1, 2].map(|vector| interrupts.wait(vector, MOMENT).unwrap()), [1, 0, 0]);

    let table = card.read_config_u32(capability(&*card, CapabilityId::MSI_X) + 4).unwrap();
    let registers = card.map_bar(table as u8 & 7, Caching::Uncached).unwrap();
    let entry = |vector: u64| {
        [0, 8, 12].map(|at| registers.read_u32(u64::from(table & !7) + 16 * vector + at).unwrap())
    };
    let [address, data, masked] = entry(2);
    assert_eq!((masked, entry(3)[2]), (0, 1));
    assert!(dock.sim.card_write(address.into(), &data.to_le_bytes()));
    assert_eq!([0, 1, 2].map(|vector| interrupts.wait(vector, MOMENT).unwrap()), [0, 0, 1]);
    let mut mailboxes = [0xff; 12];
    bridge.read_xdata(Bank::Main, 0xaff4, &mut mailboxes).unwrap();
    assert_eq!(mailboxes, [0; 12]);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn nvme_completes_by_msi_x_and_not_without() {
    for firmware in FIRMWARES {
        let (dock, _image) = drive(firmware);
        let card = bridge(&dock).device(None).unwrap();
        let mut disk = Disk::open_with_interrupts(&*card).unwrap();
        let (data, mut back) = (noise(1, 1 << 20), vec![0; 1 << 20]);
        disk.write(1, &data).unwrap();
        disk.read(1, &mut back).unwrap();
        assert!(back == data);

        let mask_all = 0xc000u16.to_le_bytes();
        card.write_config(capability(&*card, CapabilityId::MSI_X) + 2, &mask_all).unwrap();
        let error = disk.flush().unwrap_err();
        assert!(error.message().contains("its interrupt never came"), "{error}");
    }
}
