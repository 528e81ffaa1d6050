//! Named registers, links, errors, ROMs and cards taken as they are, through the library.

use std::time::Duration;

use usbpci::asm24::Bridge;
use usbpci::bringup::{self, Watch};
use usbpci::pci::{self, LinkSpeed, Severity};
use usbpci::sim::Mishap;
use usbpci::{Caching, ErrorKind, PciDevice, PciDeviceExt};

use crate::card_file::{GIB, MIB, dock_with, function};
use crate::support::{CARDS, Dock};

/// A bad TLP, a malformed one, and an unsupported read of 0x8_0000_1000 by 01:00.0.
const FAULTY: &str = "errors = { correctable = 0x40, uncorrectable = 0x140000, \
    header = [0x20000001, 0x0100000f, 8, 0x1000] }";

fn read(device: &dyn PciDevice, name: &str) -> u32 {
    bringup::read_register(device, &name.parse().unwrap()).unwrap()
}

fn write(device: &dyn PciDevice, name: &str, value: u32, mask: u32) {
    bringup::write_register(device, &name.parse().unwrap(), value, mask).unwrap();
}

#[test]
fn a_masked_write_clears_only_the_flags_that_it_names() {
    let dock = dock_with(&function("00.0", 0x030000, FAULTY));
    let card = dock.device();
    assert_eq!(read(&*card, "CAP_EXP+8.l"), 0x000f_2810);
    write(&*card, "CAP_EXP+8.l", 0x1000, 0x7000);
    assert_eq!(read(&*card, "CAP_EXP+8.l"), 0x000f_1810);
    write(&*card, "CAP_EXP+a.b", 0xff, 0x02);
    assert_eq!(read(&*card, "CAP_EXP+8.l"), 0x000d_1810);
    write(&*card, "ECAP_AER+4.l", 1 << 18, 1 << 18);
    assert_eq!(read(&*card, "ECAP_AER+4.l"), 1 << 20);
    write(&*card, "CAP_EXP+a.w", 0xf, u32::MAX);
    assert_eq!(read(&*card, "CAP_EXP+8.l"), 0x1810);
}

#[test]
fn errors_are_decoded_along_the_path_and_cleared() {
    let switch =
        function("00.0", 0x060400, "") + &function("00.0/00.0", 0x060400, "errors.correctable = 1");
    let dock = dock_with(&(switch + &function("00.0/00.0/00.0", 0x030000, FAULTY)));
    let card = dock.device();
    let found = bringup::errors(&*card).unwrap();
    let counts: Vec<_> = found.iter().map(|it| (it.address.bus, it.log.errors.len())).collect();
    assert_eq!(counts, [(0, 0), (1, 0), (2, 0), (3, 1), (4, 3)]);
    let errors = &found[4].log.errors;
    assert_eq!(
        errors.iter().map(|error| (&*error.name, error.severity)).collect::<Vec<_>>(),
        [
            ("malformed TLP", Severity::Fatal),
            ("unsupported request", Severity::NonFatal),
            ("bad TLP", Severity::Correctable)
        ]
    );
    assert_eq!(errors[0].packet().unwrap(), "memory read at 0x800001000 by 01:00.0");
    let inner = bringup::links(&*card).unwrap().pop().unwrap();
    assert_eq!((inner.port.unwrap().correctable, inner.device.unwrap().fatal), (1, 1));

    assert_eq!(bringup::clear_errors(&*card).unwrap(), found);
    assert!(bringup::errors(&*card).unwrap().iter().all(|it| it.log.errors.is_empty()));
    assert_eq!(read(&*card, "CAP_EXP+8.l"), 0x2810);
}

#[test]
fn every_card_keeps_running_while_its_link_changes_speed() {
    for card in CARDS {
        let dock = Dock::new(card);
        let bridge = dock.bridge();
        let device = bridge.device(None).unwrap();
        let memory = device.map_bar(0, Caching::Uncached).unwrap();
        memory.write_u32(0, 0x1234).unwrap();
        for generation in [1, 3, 2] {
            let hop = bringup::set_link_speed(&*device, LinkSpeed(generation)).unwrap();
            assert_eq!((hop.port.unwrap().address.bus, hop.speed.0, hop.width), (1, generation, 2));
            assert_eq!(bridge.link().unwrap().generation, generation, "{card}");
        }
        assert_eq!(bringup::retrain_link(&*device).unwrap().speed, LinkSpeed(2));
        assert_eq!(memory.read_u32(0).unwrap(), 0x1234);
        let error = bringup::set_link_speed(&*device, LinkSpeed(4)).unwrap_err();
        assert!(error.message().contains("01:00.0 runs at 8 GT/s at most"), "{error}");
    }
}

#[test]
fn a_port_names_its_own_link() {
    let dock = Dock::new("rx9070");
    let bridge = dock.bridge();
    bringup::set_link_speed(&*bridge.device("03:00.0".parse().ok()).unwrap(), LinkSpeed(2))
        .unwrap();
    let hops = bringup::links(&*bridge.device(None).unwrap()).unwrap();
    assert_eq!(
        hops.iter().map(|hop| (hop.speed.0, hop.width)).collect::<Vec<_>>(),
        [(3, 2), (2, 16)]
    );
}

#[test]
fn bring_up_can_cap_the_speed_and_leave_the_bars() {
    let dock = Dock::new("rtx3090");
    let mut options = dock.options();
    (options.max_link_speed, options.grow_bars) = (Some(LinkSpeed(1)), false);
    let bridge = Bridge::open(dock.sim.connect(), options).unwrap();
    assert_eq!(bridge.device(None).unwrap().memory_bar(1).unwrap().size, 256 * MIB);
    assert_eq!(bridge.link().unwrap().generation, 1);
    let writes = dock.sim.stats().config_writes;
    bridge.up().unwrap();
    assert_eq!(dock.sim.stats().config_writes, writes);
    drop(bridge);

    let bridge = dock.bridge();
    assert_eq!(bridge.device(None).unwrap().memory_bar(1).unwrap().size, 256 * MIB);
    bridge.power_off().unwrap();
    assert_eq!(bridge.device(None).unwrap().memory_bar(1).unwrap().size, 32 * GIB);
    assert_eq!(bridge.link().unwrap().generation, 1);
}

#[test]
fn a_rom_is_read_whole_and_leaves_the_card_as_it_was() {
    // The A750's ROM is larger than any gap in its windows.
    for (card, size) in
        [("rx7900xtx,errors=0.02", 128 << 10), ("rtx3090", 512 << 10), ("a750", 2 << 20)]
    {
        let dock = Dock::new(card);
        let bridge = dock.bridge();
        let device = bridge.device(None).unwrap();
        let memory = device.map_bar(0, Caching::WriteCombining).unwrap();
        memory.write_u32(0, 7).unwrap();
        let rom = device.read_rom().unwrap();
        assert_eq!(rom.len(), size);
        assert!((0x40..size / 2).step_by(4).all(|at| rom[at..at + 4] == (at as u32).to_le_bytes()));
        let images = pci::rom_images(&rom);
        let shapes: Vec<_> =
            images.iter().map(|it| (it.offset, it.size, &*it.kind, it.last)).collect();
        assert_eq!(shapes, [(0, size / 2, "x86", false), (size / 2, size / 4, "efi", true)]);
        assert_eq!((images[1].device, images[1].class), (device.identity().device, 0x030000));
        assert!(bridge.running_layout().unwrap().is_some());
        assert_eq!((memory.read_u32(0).unwrap(), read(&*device, "ROM_ADDRESS")), (7, 0));
        assert!(
            (0..0x40).all(|len| pci::rom_images(&rom[..len]).len() == usize::from(len >= 0x38))
        );
    }
}

#[test]
fn a_rom_that_cannot_be_read_is_an_error_and_disturbs_nothing() {
    let dock = Dock::new("rx9070");
    let bridge = dock.bridge();
    let audio = bridge.device("04:00.1".parse().ok()).unwrap();
    assert_eq!(audio.read_rom().unwrap_err().kind(), ErrorKind::NotFound);
    let gpu = bridge.device(None).unwrap();
    let stopped = usbpci::interruptible(|| true, || gpu.read_rom());
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
    assert!(bridge.running_layout().unwrap().is_some());
    dock.sim.inject(Mishap::AllOnes);
    assert!(gpu.read_rom().is_err());
}

#[test]
fn a_card_taken_as_it_is_can_be_brought_up_by_hand() {
    let dock = Dock::new("pm174x");
    let bridge = dock.bridge();
    bridge.power_on().unwrap();
    let error = bridge.device_as_is(None).err().unwrap();
    assert!(error.message().ends_with("lead to [00:00.0]"), "{error}");
    assert_eq!(dock.sim.stats().config_writes, 0);
    for (port, buses) in [("00:00.0", 0x02_01_00), ("01:00.0", 0x02_02_01)] {
        write(&*bridge.device_as_is(port.parse().ok()).unwrap(), "PRIMARY_BUS.l", buses, !0);
    }
    let card = bridge.device_as_is(None).unwrap();
    assert_eq!((read(&*card, "DEVICE_ID"), read(&*card, "COMMAND")), (0xa826, 0));
    assert_eq!(bringup::links(&*card).unwrap().len(), 1);
    assert_eq!(dock.sim.stats().config_writes, 2);
}

#[test]
fn a_card_taken_as_it_is_is_not_repaired() {
    let dock = Dock::new("a750");
    let count = dock.bridge().up().unwrap().functions().len();
    let bridge = dock.bridge();
    assert_eq!(bridge.devices_as_is().unwrap().len(), count);
    write(&*bridge.device_as_is(None).unwrap(), "CAP_PM+4.w", 3, 3);
    let writes = dock.sim.stats().config_writes;
    let fields = bringup::describe(&*bridge.device_as_is(None).unwrap()).unwrap();
    assert_eq!(fields.field("Status", "State").unwrap(), "D3");
    dock.sim.inject(Mishap::CardReset);
    assert!(bridge.device_as_is(None).err().unwrap().message().ends_with("02:00.0]"));
    assert_eq!(dock.sim.stats().config_writes, writes);
}

#[test]
fn a_watch_reports_changes_and_a_wait_has_a_deadline() {
    let dock = Dock::new("pm174x");
    let card = dock.device();
    let bar = card.map_bar(0, Caching::Uncached).unwrap();
    let mut watch = Watch::new(&bar, 0x10, 10).unwrap();
    assert_eq!(watch.changes().unwrap().iter().map(|it| it.width).collect::<Vec<_>>(), [4, 4, 2]);
    assert_eq!(watch.changes().unwrap(), []);
    dock.sim.poke(card.memory_bar(0).unwrap().address.unwrap() + 0x15, &[0x81]).unwrap();
    let [change] = watch.changes().unwrap()[..] else { panic!("one register changed") };
    assert_eq!((change.offset, change.old, change.new), (0x14, Some(0), 0x8100));

    let (clock, second) = (card.clock(), Duration::from_secs(1));
    let wait = |wanted| bringup::wait_for(&bar, (0x14, 4), wanted, &clock, second);
    assert_eq!(wait((0x100, 0x300)).unwrap(), 0x8100);
    assert_eq!(wait((4, 3)).unwrap_err().kind(), ErrorKind::InvalidInput);
    let start = clock.now();
    assert!(wait((0x200, 0x300)).unwrap_err().message().contains("reads 0x8100 after 1s"));
    assert!((second..second * 2).contains(&(clock.now() - start)));
}
