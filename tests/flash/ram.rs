//! Hooking a dock, and running firmware from its RAM.

use std::time::Duration;

use usbpci::asm24::{Bank, Bridge, Firmware};
use usbpci::flash::{Image, Job, Payload};
use usbpci::sim::Simulator;
use usbpci::{Caching, Target};

use crate::hooked::*;
use crate::rig::*;
#[cfg(unix)]
use crate::served::Served;
use crate::support::{Dock, released};

fn kernel_launch_transfers(dock: &Dock) -> u64 {
    let bridge = dock.bridge();
    let card = bridge.device(None).unwrap();
    let memory = card.map_bar(0, Caching::WriteCombining).unwrap();
    let doorbells = card.map_bar(2, Caching::Uncached).unwrap();
    let trace = include_str!("../../workloads/kernel-launch.trace");
    dock.transfers(|| {
        for line in trace.lines().filter(|line| line.starts_with(['r', 'w'])) {
            let words = Vec::from_iter(line.split_whitespace());
            let [offset, len] = [2, 3].map(|at| usbpci::text::parse_number(words[at]).unwrap());
            let data = &mut vec![0; len as usize];
            match words[..2] {
                ["read", "bar0"] => memory.read(offset, data),
                ["write", "bar0"] => memory.write(offset, data),
                ["write", "bar2"] => doorbells.write(offset, data),
                ["read", "xdata"] => bridge.read_xdata(Bank::Main, offset as u16, data),
                _ => panic!("{line}"),
            }
            .unwrap();
        }
        card.flush().unwrap();
    })
}

#[test]
fn a_hooked_dock_runs_our_firmware_until_its_power_is_cycled() {
    let (hooked, own) = (hooked_flash(&OWN), OWN.name().unwrap());
    for (keys, speed) in readings().zip(["super+", "high", "super", "super+"].iter().cycle()) {
        let bench = Bench::new();
        let dock = bench.plug_card("rx9070", &hooked, &format!("{keys},speed={speed}"));
        assert_eq!(state(&dock).to_string(), format!("{own}, hooked"));

        let started = dock.sim.stats().modelled;
        assert_eq!(load(&dock, &Payload::builtin()).unwrap().product, builtin_name(), "{keys}");
        let taken = dock.sim.stats().modelled - started;
        assert!(taken <= Duration::from_millis(2500), "{keys}: {taken:?}");
        let loaded = state(&dock);
        assert!(loaded.is_from_ram && loaded.is_hooked && loaded.in_flash.as_ref() == Some(&own));
        let transfers = kernel_launch_transfers(&dock);
        assert!(transfers <= 100, "{keys}: {transfers}");
        println!("{keys}, {speed}: loaded in {taken:?}, {transfers} transfers");

        dock.sim.power_cycle();
        assert_eq!(dock.sim.connect().info().product, own);
        assert!(!state(&dock).is_from_ram);
        assert!(dock.sim.flash() == hooked && dock.sim.stats().flash_changes == 0);
    }
}

#[test]
fn hook_load_unload_and_remove_need_no_power_cycle_between_them() {
    let before = flash_with(&config(1), OWN.bytes());
    for keys in ["restart=keeps,code-loads=code", "restart=reloads,warm-usb=usb2"] {
        let bench = Bench::new();
        let dock = bench.plug("dock", &before, keys);
        let job = |job| write(dock.sim.connect(), job, &bench.careful_options()).unwrap();
        assert!(!state(&dock).is_hooked);
        job(Job::Hook);
        let hooked = dock.sim.flash();
        assert!(hooked[0x1000..0x5000] == before[0x1000..0x5000], "only sectors 0 and 5 change");
        assert!(bench.backups() == [before.clone()]);

        for _ in 0..2 {
            assert_eq!(load(&dock, &Payload::builtin()).unwrap().product, builtin_name());
        }
        let back = unload(&dock).unwrap().unwrap();
        assert_eq!((Some(back.product), back.speed.is_super()), (OWN.name(), true));
        assert!(!state(&dock).is_from_ram && unload(&dock).unwrap().is_none());

        job(Job::Unhook);
        assert!(dock.sim.flash() == before && !state(&dock).is_hooked);
        assert_eq!(dock.sim.flash_status(), PROTECTED);
    }
}

#[test]
fn foreign_firmware_and_the_docks_own_start_in_the_proven_order() {
    let first_release = Image::pack(&std::fs::read(released("firmware.bin")).unwrap()).unwrap();
    let hooked = hooked_flash(&OWN);
    for keys in ["warm-usb=stuck", "warm-usb=usb2,restart=reloads", "speed=high"] {
        let bench = Bench::new();
        let dock = bench.plug_card("rx9070", &hooked, keys);
        let speed = dock.sim.connect().info().speed;
        for image in [Some(&small_field_image()), Some(&first_release), None] {
            dock.bridge().up().unwrap();
            let back = match image {
                Some(image) => load(&dock, &payload(image).unwrap()).unwrap(),
                None => unload(&dock).unwrap().unwrap(),
            };
            assert_eq!((back.product, back.speed), (image.unwrap_or(&OWN).name().unwrap(), speed));
            dock.bridge().up().unwrap();
            assert_eq!(dock.sim.violations(), [], "{keys}");
        }
    }
}

#[test]
fn the_simulator_reports_a_warm_start_in_another_order() {
    // The last step of the tuning goes astray, or the table ends before the last waits.
    let warm_start = include_bytes!("../../firmware/hook/warm.bin");
    for (step, instead, rule) in [
        (&[0xc3, 0x5b, 0xe0, 0x1b][..], &[0x5e, 0x00, 0, 0][..], "usb-before-phy"),
        (&[0xcc, 0x28, 0, 1, 0xcc], &[0xcc, 0x28, 0, 1, 0x00], "pcie-before-usb"),
    ] {
        let mut spoilt = warm_start.to_vec();
        let at = spoilt.windows(step.len()).position(|bytes| bytes == step).unwrap();
        spoilt[at..][..step.len()].copy_from_slice(instead);
        // It finishes in the model of the field firmware, which does not rest the slot.
        spoilt[6..8].copy_from_slice(&(warm_start.len() as u16).to_be_bytes());
        spoilt.extend(&small_field_image().body()[3..]);
        let bench = Bench::new();
        std::fs::write(bench.path("image"), Image::pack(&spoilt).unwrap().bytes()).unwrap();
        let sim = Simulator::new(&format!("pm174x,fw={}", bench.path("image").display())).unwrap();
        Bridge::open(sim.connect(), Default::default()).unwrap().restart().unwrap();
        sim.clock().sleep(Duration::from_secs(5));
        let mut rules = Vec::from_iter(sim.violations().into_iter().map(|it| it.rule));
        rules.dedup();
        assert_eq!(rules, [rule, "slot-not-rested"]);
    }
}

#[test]
#[cfg(unix)]
fn the_tool_does_the_same_on_a_served_dock() {
    let bench = Bench::new();
    std::fs::write(bench.path("dock"), flash_with(&config(1), small_field_image().bytes()))
        .unwrap();
    let served = Served::new(&format!("rx9070,flash={}", bench.path("dock").display()));
    let (tool, before) = (&served.tool, served.dock.sim.flash());
    let run = |command: &str| tool.json(&format!("-d redir:dock {command}"));
    tool.write("f", &before);
    assert_eq!(tool.json("-d sim:empty,flash=f firmware hook --dry-run")["sectors"], 2);
    assert!(tool.fails(1, "-d sim:empty,flash=f firmware hook").contains("only in simulation"));
    assert!(tool.read("f") == before);

    assert_eq!(run("firmware hook --yes")["written"], true);
    // A served dock runs in real time, so the payload is short.
    tool.write("payload", small_field_image().body());
    run("firmware load payload");
    assert!(state(&served.dock).is_from_ram);
    run("firmware unload");
    assert!(!state(&served.dock).is_from_ram);

    tool.write("hooked", served.dock.sim.flash());
    assert_eq!(tool.json("-d sim:rx9070,flash=hooked firmware hook")["written"], false);
    let loaded = tool.json("-d sim:rx9070,flash=hooked firmware load --builtin");
    assert_eq!(loaded["product"], builtin_name());
    tool.ok("-d sim:rx9070,flash=hooked firmware hook --remove --yes");
    assert!(tool.read("hooked") == before);
}

#[test]
fn opening_loads_our_firmware_only_when_asked_and_only_once() {
    let bench = Bench::new();
    std::fs::write(bench.path("dock"), &*SMALL_HOOKED).unwrap();
    let mut target =
        Target::new(&format!("sim:rx9070,flash={}", bench.path("dock").display())).unwrap();
    assert_eq!(target.bridge().unwrap().firmware(), Firmware::Field);
    target.fast = true;
    target.device().unwrap();
    let attachment = target.simulator().unwrap().attachment();
    assert_eq!(target.bridge().unwrap().firmware(), Firmware::Usbpci);
    assert_eq!(target.simulator().unwrap().attachment(), attachment);
    assert_eq!(target.simulator().unwrap().violations(), []);
}

#[test]
fn the_largest_payload_is_copied_to_its_last_byte() {
    // The start-up is moved to the very end, where it jumps on to its old place.
    let mut code = Image::builtin().body().to_vec();
    let jump = code[..3].to_vec();
    code.resize(0x4efd, 0xa5);
    code.extend(jump);
    code[1..3].copy_from_slice(&[0x4e, 0xfd]);
    let bench = Bench::new();
    let dock = bench.plug("dock", &SMALL_HOOKED, "");
    let back = load(&dock, &payload(&Image::pack(&code).unwrap()).unwrap()).unwrap();
    assert_eq!(back.product, builtin_name());
}
