//! tinygrad's recorded steps, alone and through the relay. `--nocapture` shows what they cost.

use std::time::Duration;

use usbpci::asm24::Relay;
use usbpci::sim::Simulator;
use usbpci::usb::{Pipe, Request, Transport};

use crate::decode::{Seen, accesses, capture, replayed};
use crate::program::*;
use crate::support::{Dock, Tool, noise};

const CARD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads/softgpu.toml");
const RELEASED: &str = include_str!("../../workloads/tinygrad-0.14.0.requests");
const COMPILED: &str = include_str!("../../workloads/tinygrad-hcq2.requests");

/// Carries out one line of a recording, and plays the GPU's part.
fn play(program: &mut Program, sim: &Simulator, line: &str, is_download_armed: &mut bool) {
    let hex = |word| u16::from_str_radix(word, 16).unwrap();
    let started = line.strip_prefix("start ");
    let (request, data) = match Vec::from_iter(started.unwrap_or(line).split(' '))[..] {
        ["wait", "control"] => return drop(program.wait(Pipe::Control).unwrap()),
        ["wait", "out"] => return drop(program.wait(Pipe::BulkOut).unwrap()),
        ["control", kind, request, value, index, length, ref data @ ..] => {
            let data = hex::decode(data.concat()).unwrap();
            *is_download_armed |= request == "f2" && hex(value) >= 0x8000;
            if (request, index) == ("f0", "0002") {
                // A signal counts up from 1.
                sim.poke(u64::from_le_bytes(*data.first_chunk().unwrap()), &[9]).unwrap();
            }
            let (kind, request) = (hex(kind) as u8, hex(request) as u8);
            (control(kind, request, hex(value), hex(index), length.parse().unwrap()), data)
        }
        ["out", length] => (Request::BulkOut, noise(1, length.parse().unwrap())),
        ["in", length] => {
            if std::mem::take(is_download_armed) {
                deliver(sim, &[1; 4]);
            }
            (Request::BulkIn { length: length.parse().unwrap() }, vec![])
        }
        _ => panic!("{line}"),
    };
    program.start(request, &data);
    if started.is_none() {
        program.wait(request.pipe()).unwrap();
    }
}

/// The transfers and modelled time of the last step with an input, and of the last bare one.
fn costs(recording: &str, dock: &Dock, usb: Box<dyn Transport>) -> [(u64, Duration); 2] {
    let (mut program, mut is_download_armed) = (Program::open(usb), false);
    let (mut costs, mut kind, mut start) = ([Default::default(); 2], 0, dock.sim.stats());
    for line in recording.lines() {
        let now = dock.sim.stats();
        match line.strip_prefix("# ") {
            Some("end") => {
                costs[kind] = (now.transfers - start.transfers, now.modelled - start.modelled)
            }
            Some(mark) => (kind, start) = (usize::from(mark == "bare step"), now),
            None => play(&mut program, &dock.sim, line, &mut is_download_armed),
        }
    }
    costs
}

#[test]
fn a_capture_of_the_recorded_steps_replays_as_the_same_accesses() {
    for (recording, firmware) in [(RELEASED, "field"), (COMPILED, "field"), (COMPILED, "usbpci")] {
        let (tool, dock) = (Tool::new(), Dock::new(&format!("{CARD},fw={firmware}")));
        dock.sim.log_accesses(true);
        costs(recording, &dock, Box::new(Relay::new(capture(&tool, &dock), dock.options())));
        // What is read is the GPU's doing, which a replay lacks.
        let without_answers = |mut accesses: Vec<Seen>| {
            accesses.iter_mut().filter(|access| !access.0).for_each(|read| read.4 = 0);
            accesses
        };
        let [original, again] = [accesses(&dock), replayed(&tool, CARD)].map(without_answers);
        assert!(original.len() > 100 && again == original, "{firmware}");
    }
}

#[test]
fn no_recorded_step_costs_more_through_the_relay_than_alone() {
    for (name, recording, transfers) in [
        ("0.14.0", RELEASED, [[46, 28], [36, 18], [16, 5]]),
        ("HCQ2", COMPILED, [[52, 22], [52, 22], [20, 6]]),
    ] {
        // The long headers are tinygrad's.
        let dock = Dock::new(&format!("{CARD},fw=field,strict=off"));
        let alone = costs(recording, &dock, dock.sim.connect());
        let [field, ours] = FIRMWARES.map(|firmware| {
            let dock = Dock::new(&format!("{CARD},fw={firmware}"));
            costs(recording, &dock, Box::new(Relay::new(dock.sim.connect(), dock.options())))
        });
        println!("{name}: alone {alone:?}, field firmware {field:?}, ours {ours:?}");
        assert_eq!([alone, field, ours].map(|costs| costs.map(|cost| cost.0)), transfers, "{name}");
        for kind in 0..2 {
            assert!(field[kind].1 <= alone[kind].1 && ours[kind].1 < alone[kind].1, "{name}");
        }
    }
}
