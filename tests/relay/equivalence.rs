//! Random requests give the same through the relay as straight to the field firmware.

use std::time::Duration;

use fastrand::Rng;
use usbpci::asm24::Relay;
use usbpci::sim::{CardAccess, Simulator};
use usbpci::usb::{Operation, Pipe, Request, Transport};

use crate::program::*;
use crate::support::{Dock, noise};

const SPAN: u64 = 4096;

/// All that a program and its card can tell.
#[derive(Debug, PartialEq)]
struct Observed {
    replies: Vec<Outcome>,
    accesses: Vec<CardAccess>,
    memory: Vec<u8>,
    sram: Vec<u8>,
}

fn single_request(program: &mut Program, random: &mut Rng, address: u64) -> Outcome {
    match random.u8(..5) {
        0 => program.issue(0x60, 0x0f, 0, address, random.u32(..)),
        1 => program.issue(0x20, 0x0f, 0, address, 0).and_then(|_| program.completion()),
        2 => program.config(4, 0, None),
        3 => program.write_xdata(0xa803, random.u8(..)),
        _ => program.read_xdata(0xa800, 8),
    }
}

/// Runs a few requests that belong together, and returns what they have read.
fn act(program: &mut Program, sim: &Simulator, random: &mut Rng, next: &mut u64) -> Outcome {
    let base = [MEMORY, MEMORY, DOORBELLS, REGISTERS][random.usize(..4)];
    // Half of all accesses go on where the last one ended.
    let address = if random.bool() { *next } else { base + 4 * random.u64(..SPAN / 4) };
    let most = [1, 2, 8, 400][random.usize(..4)];
    let data = noise(random.u64(..), 4 * random.usize(1..=most));
    let (dwords, sectors) =
        (data.len() as u32 / 4, noise(random.u64(..), 512 * random.usize(1..40)));
    let enables = [0x0f, 0x0f, 0x01, 0x06, 0x0c][random.usize(..5)];
    *next = address;
    match random.u8(..24) {
        0..5 => {
            *next += data.len() as u64;
            program.write(address, &data).map(|()| vec![])
        }
        5..8 => {
            *next += 4;
            program.issue(0x60, enables, 0, address, random.u32(..))
        }
        8..10 => program.read(address, data.len()),
        10 => {
            program.issue(0x20, enables, 0, address, 0)?;
            Ok([program.completion()?, program.completion()?].concat())
        }
        11 => program.config(random.u8(..5), 4 * random.u16(..4), None),
        // A write's completion has no data.
        12 => program.config(4, 0x3c, Some(random.u32(..256))).map(|record| record[4..].into()),
        13 => {
            program.write_xdata(0xa800 + random.u16(..8), random.u8(..))?;
            program.read_xdata(0xa800, 8)
        }
        14 => {
            program.upload(random.u16(..30), &sectors)?;
            program.read_xdata(0xf000, 64)
        }
        15 => program.download(sim, &sectors),
        // A stream whose data comes in two parts, with another request between them.
        16 => {
            let (first, rest) = data.split_at(4 * random.usize(1..=dwords as usize));
            program.issue(0x60, 0x0f, 1, address, dwords)?;
            program.transfer(Request::BulkOut, first)?;
            let link = match random.bool() {
                true => program.read_xdata(0xb450, 1)?,
                false => program.write_xdata(0xa800, 1).and(program.write_xdata(0xa801, 2))?,
            };
            if !rest.is_empty() && random.bool() {
                program.transfer(Request::BulkOut, rest)?;
            } else {
                // The firmware would drop the first part if this came too soon.
                sim.clock().sleep(Duration::from_millis(1));
                program.usb.perform(Operation::ClearHalt(Pipe::BulkOut)).unwrap();
            }
            Ok(link)
        }
        // An upload that is still in flight when the next access comes.
        17 => {
            program.start(arming(0, 16, sectors.len()), &[]);
            program.start(control(0xc0, 0xe4, 0xa800, 0, 8), &[]);
            let fence = program.wait(Pipe::Control).and(program.wait(Pipe::Control))?;
            program.start(Request::BulkOut, &sectors);
            program.issue(0x60, 0x0f, 0, address, 1)?;
            program.wait(Pipe::BulkOut).map(|_| fence)
        }
        18 => program.transfer(control(0x80, 0x00, 0, 0, 2), &[]),
        // The same for a stream that reads.
        19 => {
            program.issue(0x20, 0x0f, 2, address, dwords)?;
            program.write_xdata(0xa802, random.u8(..))?;
            program.transfer(Request::BulkIn { length: data.len() }, &[])
        }
        // Single requests between the arming of a download and its data, which may be awaited.
        20..22 => {
            program.transfer(arming(0x8000, 0, sectors.len()), &[])?;
            let (fetch, is_early) = (Request::BulkIn { length: sectors.len() }, random.bool());
            if is_early {
                program.start(fetch, &[]);
            }
            let mut replies = Vec::new();
            for _ in 0..random.u8(1..4) {
                replies.extend(single_request(program, random, address)?);
            }
            sim.clock().sleep(Duration::from_millis(1));
            deliver(sim, &sectors);
            if !is_early {
                program.start(fetch, &[]);
            }
            Ok([replies, program.wait(Pipe::BulkIn)?].concat())
        }
        // The same for an upload.
        22 => {
            program.transfer(arming(0, 8, sectors.len()), &[])?;
            let reply = single_request(program, random, address)?;
            program.transfer(Request::BulkOut, &sectors).map(|_| reply)
        }
        _ => program.read_xdata(0xb431, 1),
    }
}

fn observe(sim: &Simulator, usb: Box<dyn Transport>, seed: u64) -> Observed {
    let mut program = Program::bring_up(usb);
    program.upload(0, &[0; 512 << 10]).unwrap();
    (0..8).for_each(|at| drop(program.write_xdata(0xa800 + at, 0)));
    sim.log_accesses(true);
    let (mut random, mut next) = (Rng::with_seed(seed), MEMORY);
    let replies = Vec::from_iter((0..150).map(|_| act(&mut program, sim, &mut random, &mut next)));
    drop(program);
    sim.clock().sleep(Duration::from_millis(1));
    let mut memory = vec![0; 16 * SPAN as usize];
    sim.peek(MEMORY, &mut memory).unwrap();
    Observed { replies, accesses: sim.take_accesses(), memory, sram: sim.sram() }
}

#[test]
fn the_program_and_the_card_see_the_same_as_without_the_relay() {
    for seed in 0..8 {
        let speed = ["super+", "high"][seed as usize % 2];
        // The long headers are tinygrad's.
        let alone = Dock::new(&format!("rx7900xtx,fw=field,speed={speed},strict=off"));
        let expected = observe(&alone.sim, alone.sim.connect(), seed);
        assert!(expected.replies.iter().all(Result::is_ok) && expected.accesses.len() > 500);
        for firmware in FIRMWARES {
            let dock = Dock::new(&format!("rx7900xtx,fw={firmware},speed={speed},strict=off"));
            let relay = Relay::new(dock.sim.connect(), dock.options());
            let found = observe(&dock.sim, Box::new(relay), seed);
            let case = format!("seed {seed} on {firmware}");
            for (step, (found, expected)) in found.replies.iter().zip(&expected.replies).enumerate()
            {
                assert_eq!(found, expected, "{case}, step {step}");
            }
            let differs = found.accesses.iter().zip(&expected.accesses).find(|(a, b)| a != b);
            assert_eq!((differs, found.accesses.len()), (None, expected.accesses.len()), "{case}");
            assert!(found == expected, "{case}");
        }
    }
}
