//! A card or a link that fails under an open device.

use std::time::Duration;

use usbpci::asm24::{Bridge, RecoveryStep};
use usbpci::device::{Batch, Reset, Space};
use usbpci::sim::Mishap;
use usbpci::{Caching, ErrorKind, PciDeviceExt, Result};

use crate::support::{Dock, noise};
use crate::{FIRMWARES, Rig, assert_works, kind};

/// Every way of finding out that the card has gone.
pub const LOOKS: [fn(&Rig) -> Result<()>; 7] = [
    |rig| rig.registers.read_u32(0).map(drop),
    |rig| rig.registers.read_u64(0).map(drop),
    |rig| rig.memory.read(0, &mut [0; 2000]),
    |rig| rig.memory.read(1, &mut [0; 14]),
    |rig| rig.registers.write_u32(0, 1).and_then(|()| rig.registers.flush()),
    |rig| rig.memory.write(0, &[1; 64]).and_then(|()| rig.memory.flush()),
    |rig| {
        let mut batch = Batch::new();
        batch.read(Space::Bar(0), 0, 4);
        rig.device.run(&mut batch)
    },
];

impl Rig {
    pub fn remap(&mut self) {
        self.registers = self.device.map_bar(0, Caching::Uncached).unwrap();
        self.memory = self.device.map_bar(0, Caching::WriteCombining).unwrap();
    }
}

#[test]
fn a_reset_card_is_noticed_by_any_read_and_gets_its_layout_back() {
    // One card has a switch of its own and one has not, so their requests go astray differently.
    for spec in ["rx7900xtx,fw=field", "pm174x,fw=field", "pm174x,fw=usbpci"] {
        let mut rig = Rig::open(Dock::new(spec), false);
        let bars = rig.device.bars().unwrap();
        for (index, look) in LOOKS.iter().enumerate() {
            rig.dock.sim.inject(Mishap::CardReset);
            assert_eq!(kind(look(&rig)), ErrorKind::Stale, "{spec}: look {index}");
            assert_eq!(
                rig.bridge.recoveries().by_step[&RecoveryStep::LayoutRestored],
                index as u64 + 1
            );
            // Whoever else holds a region must hear of it too.
            assert_eq!(kind(rig.memory.write_u8(0, 1)), ErrorKind::Stale);
            assert_eq!(rig.device.bars().unwrap(), bars);
            rig.remap();
            look(&rig).unwrap();
        }
    }
}

#[test]
fn a_lost_link_is_named_and_the_card_is_back_with_it() {
    for firmware in FIRMWARES {
        let mut rig = Rig::new(firmware);
        for look in LOOKS {
            rig.dock.sim.inject(Mishap::LinkLoss(Duration::from_secs(1)));
            assert_eq!(kind(look(&rig)), ErrorKind::LinkDown);
            assert_eq!(kind(rig.registers.write_u32(0, 1)), ErrorKind::LinkDown);
            assert_eq!(kind(rig.device.read_config_u32(0)), ErrorKind::LinkDown);
            rig.device.clock().sleep(Duration::from_secs(1));
            assert_eq!(rig.device.read_config_u32(0).unwrap(), 0x744c_1002);
            assert_eq!(kind(rig.registers.read_u32(0)), ErrorKind::Stale);
            rig.remap();
            rig.assert_works();
        }
    }
}

#[test]
fn a_link_that_drops_in_the_middle_of_a_read_gives_no_data() {
    let rig = Rig::new("field");
    let mut data = noise(1, 300 << 10);
    rig.memory.write(0, &data).unwrap();
    rig.dock.sim.inject_after(1, Mishap::LinkLoss(Duration::ZERO));
    assert_eq!(kind(rig.memory.read(0, &mut data)), ErrorKind::Stale);
    rig.assert_works();
}

#[test]
fn ones_from_a_live_card_are_data() {
    let rig = Rig::new("field");
    rig.registers.write_u64(0, u64::MAX).unwrap();
    assert_eq!(rig.registers.read_u32(0).unwrap(), u32::MAX);
    assert_eq!(rig.memory.read_u64(0).unwrap(), u64::MAX);
    assert_eq!(rig.last_step(), None);
}

#[test]
fn a_card_that_reads_all_ones_is_reset_only_when_allowed() {
    for firmware in FIRMWARES {
        let mut rig = Rig::new(firmware);
        for look in LOOKS {
            rig.dock.sim.inject(Mishap::AllOnes);
            let error = look(&rig).unwrap_err();
            assert!(
                error.to_string().contains("all ones; open it with `Options::may_reset`"),
                "{error}"
            );
            assert_eq!(kind(rig.device.read_config_u32(0)), ErrorKind::Device);
            rig.device.reset(Reset::Bus).unwrap();
            rig.remap();
        }
        let rig = Rig::open(Dock::new(&format!("rx7900xtx,fw={firmware}")), true);
        rig.dock.sim.inject(Mishap::AllOnes);
        assert_eq!(kind(rig.device.read_config_u32(0)), ErrorKind::Stale);
        assert_eq!(rig.last_step(), Some(RecoveryStep::BusReset));
        rig.assert_works();
    }
}

#[test]
fn a_wedged_engine_is_named_and_cured_only_when_allowed() {
    for firmware in FIRMWARES {
        let Rig { registers, memory, device, bridge, dock } = Rig::new(firmware);
        dock.sim.inject(Mishap::WedgedTlpEngine);
        // Once that is known, no stream may be started: it would hang the field firmware.
        for outcome in [registers.read_u32(0).map(drop), memory.read(0, &mut [0; 64])] {
            let error = outcome.unwrap_err();
            assert!(error.message().contains("the TLP engine has stopped"), "{error}");
        }
        drop((registers, memory, device, bridge));
        let rig = Rig::open(dock, true);
        assert_eq!(rig.last_step(), Some(RecoveryStep::SlotCycled));
        rig.dock.sim.inject(Mishap::WedgedTlpEngine);
        assert_eq!(kind(rig.registers.read_u32(0)), ErrorKind::Stale);
        rig.assert_works();
    }
}

#[test]
fn an_engine_that_stays_wedged_ends_in_a_restart_of_the_bridge() {
    for firmware in FIRMWARES {
        let rig = Rig::open(Dock::new(&format!("pm174x,fw={firmware}")), true);
        (0..1000).for_each(|at| rig.dock.sim.inject_after(at, Mishap::WedgedTlpEngine));
        let attachment = rig.dock.sim.attachment();
        assert_eq!(kind(rig.registers.read_u32(0)), ErrorKind::Disconnected);
        assert_eq!(rig.last_step(), Some(RecoveryStep::BridgeRestarted));
        assert_ne!(rig.dock.sim.attachment(), attachment);
    }
}

#[test]
fn a_read_stream_that_hangs_the_field_firmware_gets_the_remedy() {
    for keys in ["field", "field,speed=high"] {
        let Rig { registers, memory, device, bridge, dock } = Rig::new(keys);
        dock.sim.inject(Mishap::WedgedTlpEngine);
        let (clock, start) = (device.clock(), device.clock().now());
        let in_use = memory.read(0, &mut [0; 64]).unwrap_err();
        assert!(clock.now() - start < Duration::from_secs(3));
        drop((registers, memory, device, bridge));
        let at_open = Bridge::open(dock.sim.connect(), dock.options()).unwrap_err();
        for error in [in_use, at_open] {
            assert!(error.message().contains("the firmware has hung"), "{error}");
            assert!(error.advice().unwrap().contains("remove all power"));
        }
        dock.sim.power_cycle();
        assert_works(&*dock.device());
    }
}
