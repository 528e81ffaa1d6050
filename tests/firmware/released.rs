//! What release 4a49007 left with its users: its firmware, backups, records, cards and traces.

use std::fs;

use usbpci::Caching;
use usbpci::asm24::{Firmware, identify};
use usbpci::sim::Mishap;

use crate::support::{Dock, Tool, noise, released};

const BACKUP: &str = "backups/flash-SIMULATED0001-accb4750.bin";
/// The folder in which the records were written.
const THEN: &str = "/tmp/dock";

#[test]
fn lost_replies_are_fetched_from_both_versions_of_the_firmware() {
    for firmware in ["usbpci", released("firmware.bin").to_str().unwrap()] {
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
fn its_backup_and_records_restore_a_dock_that_it_left_half_written() {
    let tool = Tool::new();
    let here = tool.dir.path().canonicalize().unwrap();
    fs::create_dir(here.join("backups")).unwrap();
    for entry in fs::read_dir(released("backups")).unwrap().map(Result::unwrap) {
        let copy = here.join("backups").join(entry.file_name());
        match fs::read_to_string(entry.path()) {
            Ok(record) => fs::write(copy, record.replace(THEN, here.to_str().unwrap())).unwrap(),
            Err(_) => drop(fs::copy(entry.path(), copy).unwrap()),
        }
    }
    let backup = tool.read(BACKUP);
    tool.write("flash.bin", [&[0xff; 4096], &backup[4096..]].concat());
    tool.write("flash.bin.state", fs::read(released("flash.bin.state")).unwrap());

    assert!(tool.ok(&format!("firmware info {BACKUP}")).contains("SIMULATED0001"));
    // The ROM has no identity, so only the records lead to the backup.
    tool.ok("-d sim:empty,flash=flash.bin firmware restore --yes --backup-dir backups");
    assert!(tool.read("flash.bin") == backup);
    let dock = Dock::new(&format!("empty,flash={}", here.join("flash.bin").display()));
    assert_eq!(identify(dock.sim.connect().info()), Some(Firmware::Usbpci));
}

#[test]
fn its_card_files_give_the_same_functions() {
    let expected = fs::read_to_string(released("cards/functions.txt")).unwrap();
    let mut cards = Vec::from_iter(expected.lines().filter_map(|line| line.split(' ').next()));
    cards.dedup();
    assert_eq!(cards.len(), 9);
    let (tool, mut found) = (Tool::new(), String::new());
    for card in cards {
        tool.write(card, fs::read(released("cards").join(card)).unwrap());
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

#[test]
fn its_traces_replay_whole() {
    let tool = Tool::new();
    for (trace, accesses) in [("gpu-boot", 39), ("kernel-launch", 18), ("spelling", 3)] {
        tool.write("trace", fs::read(released(&format!("traces/{trace}.trace"))).unwrap());
        let report = tool.json("-d sim:rx9070 replay trace");
        assert_eq!((&report["accesses"], &report["violations"]), (&accesses.into(), &0.into()));
    }
}
