//! No advice sends a user to reseat or power-cycle a healthy dock.
//!
//! Healthy means that nothing about the bridge, slot or card needs a hand or a loss of power.

use std::time::Duration;

use usbpci::asm24::{Bank, Bridge};
use usbpci::health::{self, Reading};
use usbpci::sim::{Mishap, Simulator};
use usbpci::{Caching, DmaRequest, DmaUse, PciDeviceExt, Target};

use crate::support::{CARDS, with_test_firmware};

const DRASTIC: [&str; 9] = [
    "reseat",
    "seat the",
    "seated",
    "power-cycle",
    "power cycle",
    "cycle its power",
    "remove all",
    "power off",
    "switch everything off",
];

fn target(spec: &str) -> Target {
    Target::new(&format!("sim:{}", with_test_firmware(spec))).unwrap()
}

/// What `status`, `doctor`, `up` and a first read each say of the state that `prepare` makes.
fn drastic_advice(prepare: impl Fn() -> Target) -> Vec<String> {
    let target = prepare();
    let mut said = match Reading::take(&target) {
        Ok(reading) => Vec::from_iter(reading.faults().iter().map(ToString::to_string)),
        Err(error) => vec![error.to_string()],
    };
    said.extend(health::doctor(&target, |_| {}).findings.iter().map(ToString::to_string));
    let card = prepare().device();
    said.extend(card.and_then(|card| card.read_config_u32(0)).err().map(|it| it.to_string()));
    said.retain(|text| DRASTIC.iter().any(|words| text.to_lowercase().contains(words)));
    said
}

#[track_caller]
fn expect_none(states: impl IntoIterator<Item = (String, Vec<String>)>) {
    let wrong = Vec::from_iter(states.into_iter().filter(|(_, said)| !said.is_empty()));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_sick_dock_does_get_such_advice() {
    for spec in ["empty", "pm174x,link=stuck", "pm174x,lanes=1"] {
        assert!(!drastic_advice(|| target(spec)).is_empty(), "{spec}");
    }
}

#[test]
fn not_for_any_card_firmware_cable_or_supply() {
    let keys = "fw=usbpci fw=stock fw=rom fw=stock,driver=bound driver=bound build=april \
                silicon=early speed=super link=slow gen=1 gen=2 monitor=off serial=blank \
                supply=sag supply=atx absent=lost hazards=on errors=1% errors=5% errors=30% \
                errors=60% fw=usbpci,errors=30% fw=stock,errors=5%";
    let specs = keys.split_whitespace().map(|keys| format!("pm174x,{keys}"));
    let specs = specs.chain(CARDS.map(String::from));
    expect_none(specs.map(|spec| (spec.clone(), drastic_advice(|| target(&spec)))));
}

#[test]
fn not_for_an_empty_switch_or_a_card_that_takes_its_time() {
    let directory = tempfile::tempdir().unwrap();
    let slow =
        "name='slow'\n[[function]]\npath='00.0'\nid='1234:0001'\nclass=0x30000\nretry_ms=4000";
    let path = directory.path().join("card.toml");
    expect_none([include_str!("empty-switch.toml"), slow].map(|card| {
        std::fs::write(&path, card).unwrap();
        (card.into(), drastic_advice(|| target(path.to_str().unwrap())))
    }));
}

#[test]
fn not_for_a_wait_that_was_too_short() {
    expect_none([0, 500, 3000].map(|milliseconds| {
        let said = drastic_advice(|| {
            let mut target = target("pm174x,link=slow");
            target.options.link_timeout = Duration::from_millis(milliseconds);
            target
        });
        (format!("{milliseconds} ms"), said)
    }));
}

#[test]
fn not_for_what_another_program_or_an_accident_left_behind() {
    type Deed = fn(&Bridge, &Simulator);
    let deeds: [(&str, Deed); 16] = [
        ("running", |_, _| {}),
        ("slot off", |bridge, _| bridge.power_off().unwrap()),
        ("D3hot", |_, sim| sim.inject(Mishap::CardAsleep)),
        ("forwarding off", |_, sim| sim.inject(Mishap::ForwardingOff)),
        ("completion lost", |_, sim| sim.inject(Mishap::LostCompletion)),
        ("resetting itself", |_, sim| sim.inject(Mishap::SelfReset)),
        ("decoding off", |bridge, _| bridge.device(None).unwrap().write_config(4, &[0]).unwrap()),
        ("BAR moved", |bridge, _| {
            bridge.device(None).unwrap().write_config(0x10, &[0; 8]).unwrap()
        }),
        ("windows moved", |bridge, _| bridge.write_xdata(Bank::Main, 0xb26f, &[0x28]).unwrap()),
        ("download abandoned", |bridge, _| {
            let card = bridge.device(None).unwrap();
            let buffer = card.alloc_dma(DmaRequest::new(4096, DmaUse::FromCard)).unwrap();
            buffer.prepare_read(0, 4096).unwrap();
        }),
        ("stream cut", |bridge, sim| {
            let bar = bridge.device(None).unwrap().map_bar(0, Caching::Uncached).unwrap();
            sim.inject_after(1, Mishap::Cut);
            _ = bar.read(0, &mut [0; 4096]);
        }),
        ("card reset", |_, sim| sim.inject(Mishap::CardReset)),
        ("link retraining", |_, sim| sim.inject(Mishap::LinkLoss(Duration::from_millis(1500)))),
        ("brown-out", |_, sim| sim.inject(Mishap::BrownOut)),
        ("host slept", |_, sim| sim.inject(Mishap::Sleep(Duration::from_secs(60)))),
        ("unplugged", |_, sim| sim.unplug()),
    ];
    let states = ["field", "usbpci"].into_iter().flat_map(|fw| deeds.map(|deed| (fw, deed)));
    expect_none(states.map(|(firmware, (name, deed))| {
        let said = drastic_advice(|| {
            let target = target(&format!("pm174x,fw={firmware}"));
            let bridge = target.bridge().unwrap();
            bridge.up().unwrap();
            deed(&bridge, target.simulator().unwrap());
            target
        });
        (format!("{name} on {firmware}"), said)
    }));
}
