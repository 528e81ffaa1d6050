//! What hooking and loading refuse, and what they say when the dock fails them.

use usbpci::flash::{self, Image, Job, Payload, Trial};
use usbpci::usb::{Request, Setup};
use usbpci::{ErrorKind, Target};

use crate::hooked::*;
use crate::rig::*;
use crate::support::{Dock, Tool};

const RESTART: u16 = 0xcc31;

#[test]
fn what_cannot_be_loaded_is_refused_with_the_remedy() {
    let tool = Tool::new();
    tool.write("hooked", &*SMALL_HOOKED);
    let mut corrupt = OWN.bytes().to_vec();
    corrupt[100] ^= 1;
    // Write enable and nothing more, from code that is no trial image.
    let enables_writing = b"\x02\0\x03\x90\xc8\xaa\x74\x06\xf0\x90\xc8\xa9\x74\x01\xf0\x80\xfe";
    let trial = Trial::of(&Image::builtin()).unwrap().trial_image().bytes().to_vec();
    for (file, reason, remedy) in [
        (corrupt, "its checksum is", "get or build the file again"),
        ([&[2, 0, 3, 0x80, 0xfe][..], &[0; 0x4efc]].concat(), "too large", "build a smaller one"),
        (vec![0x80, 0xfe], "does not start with a long jump", "link it at address 0"),
        (trial, "writes the flash when it starts", "load a build that does not"),
        (enables_writing.into(), "writes the flash when it starts", "load a build that does not"),
    ] {
        tool.write("payload", file);
        let stderr = tool.fails(1, "-d sim:empty,flash=hooked firmware load payload");
        assert!(stderr.contains(reason) && stderr.contains(remedy), "{stderr}");
    }
    assert!(tool.read("hooked") == *SMALL_HOOKED);
}

#[test]
fn an_unhooked_dock_is_told_how_to_get_the_hook() {
    for (firmware, remedy) in [("field", "run `usbpci firmware hook`"), ("stock", "switch field")] {
        let selector = format!("sim:rx9070,fw={firmware}");
        let stderr = Tool::new().fails(1, &format!("-d {selector} firmware load"));
        assert!(stderr.contains("is not hooked") && stderr.contains(remedy), "{stderr}");

        let mut target = Target::new(&selector).unwrap();
        target.fast = true;
        assert_eq!(target.bridge().unwrap_err().kind(), ErrorKind::Unsupported);
        assert!(target.simulator().unwrap().stats().transfers <= 1);
    }
}

#[test]
fn a_payload_that_hangs_costs_a_power_cycle() {
    let hanging = payload(&Image::pack(&[2, 0, 3, 0x80, 0xfe]).unwrap()).unwrap();
    for keys in readings() {
        let bench = Bench::new();
        let dock = bench.plug("dock", &SMALL_HOOKED, &keys);
        let error = load(&dock, &hanging).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
        assert!(error.advice().unwrap().contains("remove all power"));
        dock.sim.power_cycle();
        assert!(!state(&dock).is_from_ram && dock.sim.flash() == *SMALL_HOOKED);
    }
}

/// Loads by connections on which `tamper` sees each write to the chip's RAM or registers.
fn load_tampered(
    dock: &Dock,
    image: &Image,
    tamper: fn(&mut Setup) -> bool,
) -> (usbpci::Result<String>, u32) {
    let (fault, fired) = Fired::new();
    let connect = || {
        let (mut cable, fault) = (Cable::around(dock.connect()?, |_, _, _| {}), fault.clone());
        cable.redirect = Box::new(move |request| {
            if let Request::Control { setup: setup @ Setup { request: 0xe5, .. }, .. } = request
                && tamper(setup)
            {
                fault.fire();
            }
        });
        Ok(cable as _)
    };
    let outcome = flash::load(&connect, &payload(image).unwrap(), &dock.options(), &mut unobserved);
    (outcome.map(|back| back.product), fired.count())
}

#[test]
fn the_stub_starts_nothing_whose_checksum_or_length_is_wrong() {
    let spoilers: [fn(&mut Setup) -> bool; 4] = [
        |setup| (setup.value == 0x5f04).then(|| setup.index = 0).is_some(),
        |setup| (setup.value == 0x5f04).then(|| setup.index = 0x50).is_some(),
        |setup| (setup.value == 0x5f05).then(|| setup.index ^= 1).is_some(),
        |setup| (setup.value == 0x5f06).then(|| setup.index ^= 1).is_some(),
    ];
    for (keys, spoil) in readings().zip(spoilers.into_iter().cycle()) {
        // The dock's own firmware then starts warm, which it may not survive.
        for (warm, remedy) in [("fine", "wrong checksum"), ("stuck", "remove all power")] {
            let bench = Bench::new();
            let dock = bench.plug("dock", &SMALL_HOOKED, &format!("{keys},warm-usb={warm}"));
            let (outcome, fired) = load_tampered(&dock, &small_field_image(), spoil);
            let error = outcome.unwrap_err().to_string();
            assert!(fired == 1 && error.contains(remedy), "{keys}: {error}");
            assert!(warm == "stuck" || !state(&dock).is_from_ram && error.contains("load again"));
        }
    }
}

#[test]
fn ram_that_reads_back_wrong_is_never_started() {
    let bench = Bench::new();
    let dock = bench.plug("dock", &SMALL_HOOKED, "");
    let attachment = dock.sim.attachment();
    let (outcome, fired) = load_tampered(&dock, &small_field_image(), |setup| {
        (setup.value == 0x1003).then(|| setup.index ^= 1).is_some()
    });
    assert!(fired == 3 && outcome.unwrap_err().message().contains("does not keep"));
    assert_eq!(dock.sim.attachment(), attachment);
}

#[test]
fn a_restart_that_never_happens_leaves_nothing_to_be_loaded_later() {
    let bench = Bench::new();
    let dock = bench.plug("dock", &SMALL_HOOKED, "warm-usb=fine");
    let (outcome, fired) = load_tampered(&dock, &small_field_image(), |setup| {
        (setup.value == RESTART).then(|| setup.index = 0).is_some()
    });
    assert!(fired == 3 && outcome.unwrap_err().advice().unwrap().contains("remove all its power"));
    dock.bridge().restart().unwrap();
    assert!(!state(&dock).is_from_ram);
}

#[test]
fn a_dock_that_comes_back_at_usb_2_is_restarted_twice_more() {
    let bench = Bench::new();
    let dock = bench.plug("dock", &SMALL_HOOKED, "warm-usb=usb2");
    // With our firmware's name and the start of its table, this is trusted to start warm by
    // itself, which the model does not.
    let cold = b"\x02\0\x03\xa5usbpci-sim:field\0custom usbpci cold\0\xd4\xc8\0\0\x03\x90";
    let cold = Image::pack(cold).unwrap();
    let (outcome, restarts) = load_tampered(&dock, &cold, |setup| setup.value == RESTART);
    assert!(outcome.is_ok() && restarts == 3 && !dock.sim.connect().info().speed.is_super());
}

#[test]
fn a_load_gets_through_a_bad_cable() {
    let bench = Bench::new();
    let dock = bench.plug("dock", &SMALL_HOOKED, "errors=0.01");
    assert_eq!(load(&dock, &Payload::builtin()).unwrap().product, builtin_name());
    assert!(dock.sim.stats().mishaps > 50);
}

#[test]
fn an_image_that_fails_its_rehearsal_or_cannot_hold_the_stub_is_not_hooked() {
    let name = b"\0custom ed4e39b7-CLEAN\0";
    let model = &small_field_image().body()[3..].to_vec();
    // It clears the stub's receipt and then runs well.
    let clears_ram = [b"\x02\0\x03\x90\x5f\x08\xe4\xf0", &model[..]].concat();
    // It runs well from cold, but makes the stub's second instruction an endless loop.
    let breaks_stub = [b"\x02\0\x03\x90\x50\x01\x74\xfe\x43\x87\x10\xf0\x53\x87\xef", &model[..]];
    for (code, reason) in [
        ([b"\x02\0\x03\x80\xfe", &name[..]].concat(), "does not boot"),
        (clears_ram, "overwrites the RAM"),
        (breaks_stub.concat(), "does not load a payload"),
        ([small_field_image().body(), &[0xff; 0x5000]].concat(), "too large"),
        (image("stock", 1, 300).body().into(), "switch field"),
    ] {
        // The dock still runs the firmware that it had before this image.
        let bench = Bench::new();
        let dock = bench.plug("dock", &flash_with(&config(1), small_field_image().bytes()), "");
        bench.flash(&dock, &Image::pack(&code).unwrap()).unwrap();
        let changes = dock.sim.stats().flash_changes;
        let error = write(dock.sim.connect(), Job::Hook, &bench.options()).unwrap_err();
        assert!(error.to_string().contains(reason), "{reason}: {error}");
        assert_eq!(dock.sim.stats().flash_changes, changes);
    }
}
