//! What the releases left with their users: firmware, backups, records, hooks, cards and traces.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use usbpci::Caching;
use usbpci::asm24::{Firmware, identify};
use usbpci::flash::{self, FirmwareState, Flasher, Image, Job, Payload};
use usbpci::sim::Mishap;

use crate::support::{Dock, Tool, noise};

const FIRST: &str = "4a49007";
const SECOND: &str = "52b224c";
/// The backups that the second release made of one dock, before and after it hooked it.
const UNHOOKED: &str = "backups/flash-SIMULATED0001-556dcdca.bin";
const HOOKED: &str = "backups/flash-SIMULATED0001-0abe9d4f.bin";
/// The product string of that dock's own firmware.
const OWN: &str = "custom 0a1b2c3d-CLEAN";
/// The folder in which the records were written.
const THEN: &str = "/tmp/dock";

fn fixture(release: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(release).join(name)
}

fn stored(release: &str, name: &str) -> Vec<u8> {
    fs::read(fixture(release, name)).unwrap()
}

/// The tool, with the backups and records of `release`, and the folder that it runs in.
fn with_backups(release: &str) -> (Tool, PathBuf) {
    let tool = Tool::new();
    let here = tool.dir.path().canonicalize().unwrap();
    fs::create_dir(here.join("backups")).unwrap();
    for entry in fs::read_dir(fixture(release, "backups")).unwrap().map(Result::unwrap) {
        let copy = here.join("backups").join(entry.file_name());
        match fs::read_to_string(entry.path()) {
            Ok(record) => fs::write(copy, record.replace(THEN, here.to_str().unwrap())).unwrap(),
            Err(_) => drop(fs::copy(entry.path(), copy).unwrap()),
        }
    }
    (tool, here)
}

#[test]
fn lost_replies_are_fetched_from_every_version_of_the_firmware() {
    let [first, second] = [FIRST, SECOND].map(|release| fixture(release, "firmware.bin"));
    for firmware in ["usbpci", first.to_str().unwrap(), second.to_str().unwrap()] {
        let dock = Dock::new(&format!("pm174x,fw={firmware}"));
        let bar = dock.device().map_bar(0, Caching::Uncached).unwrap();
        let data = noise(1, 20 << 10);
        bar.write(0, &data).and_then(|()| bar.flush()).unwrap();
        // The places of the copies start anew with each 256 lists, which this goes past.
        for at in (0..4).cycle().take(if firmware == "usbpci" { 13 } else { 4 }) {
            let (before, mut seen) = (dock.sim.stats(), vec![0; data.len()]);
            dock.sim.inject_after(at, Mishap::Unacknowledged);
            bar.read(0, &mut seen).unwrap();
            assert!(seen == data, "{firmware}, transfer {at}");
            let after = dock.sim.stats();
            assert_eq!(after.mishaps - before.mishaps, 1);
            assert_eq!(after.tlps - before.tlps, data.len() as u64 / 4, "no read is repeated");
        }
    }
}

#[test]
fn backups_and_records_restore_a_dock_that_was_left_half_written() {
    for (release, name, firmware) in [
        (FIRST, "backups/flash-SIMULATED0001-accb4750.bin", Firmware::Usbpci),
        (SECOND, HOOKED, Firmware::Field),
    ] {
        let (tool, here) = with_backups(release);
        let backup = tool.read(name);
        tool.write("flash.bin", [&[0xff; 4096], &backup[4096..]].concat());
        tool.write("flash.bin.state", stored(release, "flash.bin.state"));

        assert!(tool.ok(&format!("firmware info {name}")).contains("SIMULATED0001"));
        // The ROM has no identity, so only the records lead to the backup.
        let restore = "-d sim:empty,flash=flash.bin firmware restore --yes --backup-dir backups";
        if release == FIRST {
            tool.ok(restore);
        } else {
            let choice = tool.fails(1, restore);
            assert!(choice.contains(HOOKED) && choice.contains(UNHOOKED), "{choice}");
            tool.ok(&format!("{restore} {name}"));
        }
        assert!(tool.read("flash.bin") == backup, "{release}");
        let dock = Dock::new(&format!("empty,flash={}", here.join("flash.bin").display()));
        assert_eq!(identify(dock.sim.connect().info()), Some(firmware));
    }
}

#[test]
fn a_dock_with_version_1_of_the_hook_loads_unloads_and_is_unhooked() {
    let hooked = stored(SECOND, HOOKED);
    for chip in ["restart=keeps,code-loads=code", "restart=reloads,code-loads=xdata"] {
        let (tool, here) = with_backups(SECOND);
        tool.write("flash.bin", &hooked);
        let dock = Dock::new(&format!("pm174x,{chip},flash={}", here.join("flash.bin").display()));
        let connect = || Ok(dock.sim.connect());
        let state = || FirmwareState::read(dock.sim.connect()).unwrap().unwrap();
        let unobserved = &mut |_| ControlFlow::Continue(());
        assert!(state().is_hooked && !state().is_from_ram && state().running == OWN);

        let loaded = flash::load(&connect, &Payload::builtin(), &dock.options(), unobserved);
        assert_eq!(Some(loaded.unwrap().product), Image::builtin().name(), "{chip}");
        assert!(state().is_from_ram && state().in_flash.as_deref() == Some(OWN));
        let bar = dock.device().map_bar(0, Caching::Uncached).unwrap();
        bar.write_u32(0x40, 0x1234_5678).unwrap();
        assert_eq!(bar.read_u32(0x40).unwrap(), 0x1234_5678);
        drop(bar);

        let back = flash::unload(&connect, &dock.options(), unobserved).unwrap();
        assert_eq!(back.unwrap().product, OWN);
        assert!(!state().is_from_ram && dock.sim.flash() == hooked);

        let mut options = flash::Options::default();
        options.directory = Some(here.join("backups"));
        let mut flasher = Flasher::open(dock.sim.connect(), &dock.options()).unwrap();
        let plan = flasher.plan(Job::Unhook, &options, unobserved).unwrap();
        flasher.apply(plan, unobserved).unwrap();
        drop(flasher);
        assert!(dock.sim.flash() == stored(SECOND, UNHOOKED), "{chip}");
        dock.sim.power_cycle();
        assert!(!state().is_hooked && state().running == OWN);
    }
}

#[test]
fn card_files_give_the_same_functions() {
    for (release, count) in [(FIRST, 9), (SECOND, 7)] {
        let expected = fs::read_to_string(fixture(release, "cards/functions.txt")).unwrap();
        let mut cards = Vec::from_iter(expected.lines().filter_map(|line| line.split(' ').next()));
        cards.dedup();
        assert_eq!(cards.len(), count);
        let (tool, mut found) = (Tool::new(), String::new());
        for card in cards {
            tool.write(card, stored(release, &format!("cards/{card}")));
            let report = tool.json(&format!("-d sim:{card} up"));
            for function in &report["functions"].as_array().unwrap()[2..] {
                let bars = function["bars"].as_array().unwrap().iter();
                let ids = ["address", "vendor", "device", "class"].map(|key| &function[key]);
                let bars = bars.flat_map(|bar| ["index", "kind", "size"].map(|key| &bar[key]));
                let words = Vec::from_iter(ids.into_iter().chain(bars).map(ToString::to_string));
                found += &format!("{card} {}\n", words.join(" ").replace('"', ""));
            }
        }
        assert_eq!(found, expected);
    }
}

#[test]
fn the_card_keys_of_the_second_release_take_effect() {
    let tool = Tool::new();
    tool.write("card.toml", stored(SECOND, "cards/every-key.toml"));
    // The ID of the PCI Express capability.
    assert_eq!(tool.ok("-d sim:card.toml config read 0x78 1"), "0x10\n");
    let errors = String::from_utf8(tool.run("-d sim:card.toml errors").stdout).unwrap();
    for shown in ["UESta bit 20", "CESta bit 6", "00000001 00000002 00000003 00000004"] {
        assert!(errors.contains(shown), "{errors}");
    }
}

#[test]
fn traces_replay_whole() {
    let tool = Tool::new();
    for (release, trace, accesses) in [
        (FIRST, "gpu-boot", 39),
        (FIRST, "kernel-launch", 18),
        (FIRST, "spelling", 3),
        (SECOND, "every-form", 21),
        (SECOND, "decoded", 21),
    ] {
        tool.write("trace", stored(release, &format!("traces/{trace}.trace")));
        let report = tool.json("-d sim:rx9070 replay trace");
        assert_eq!((&report["accesses"], &report["violations"]), (&accesses.into(), &0.into()));
    }
}
