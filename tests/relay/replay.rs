//! Plays the recordings in workloads/, whose README has their format.

use std::time::Duration;

use usbpci::asm24::Relay;
use usbpci::sim::Simulator;
use usbpci::usb::{Pipe, Request};

use crate::program::*;
use crate::recorded_gpu::{Gpu, Job};
use crate::support::noise;

/// Where tinygrad puts that BAR of the software GPU.
const DOORBELLS: std::ops::Range<u64> = 0x8_2000_0000..0x8_2020_0000;
/// tinygrad 0.14.0 numbers the pieces of its uploads. Each ends in a marker with its number, and
/// they take the halves of the SRAM in turn.
const MARKER: u32 = 0x5100_0000;
const HALF: u64 = 256 << 10;
const MOST_POLLS: usize = 100;

/// Transfers and modelled time.
pub type Cost = (u64, Duration);

/// The name and the lines of each part of a recording.
pub fn parts(recording: &str) -> impl Iterator<Item = (&str, &str)> {
    recording.split("# ").skip(1).map(|part| part.split_once('\n').unwrap())
}

pub struct Replay {
    program: Program<Relay>,
    sim: Simulator,
    gpu: Gpu,
    pieces: u64,
    is_download_armed: bool,
    last_stop: Cost,
}

impl Replay {
    /// `relay` must be on a connection that `gpu` has made.
    pub fn new(sim: &Simulator, gpu: &Gpu, relay: Relay) -> Self {
        Self {
            program: Program::claim(Box::new(relay)),
            sim: sim.clone(),
            gpu: gpu.clone(),
            pieces: 0,
            is_download_armed: false,
            last_stop: Cost::default(),
        }
    }

    /// The first part's cost includes the dock's own power-on, as in the rig.
    pub fn play(&mut self, lines: &str) -> Cost {
        lines.lines().for_each(|line| self.play_line(line).unwrap());
        self.program.usb.send();
        let stats = self.sim.stats();
        let before = std::mem::replace(&mut self.last_stop, (stats.transfers, stats.modelled));
        (stats.transfers - before.0, stats.modelled - before.1)
    }

    fn play_line(&mut self, line: &str) -> Outcome<()> {
        let hex = |word| u64::from_str_radix(word, 16).unwrap();
        let size = |word: &str| word.parse::<usize>().unwrap();
        match Vec::from_iter(line.split(' '))[..] {
            ["write", address, length] => {
                let is_doorbell = DOORBELLS.contains(&hex(address));
                self.gpu.state().rung += if is_doorbell { size(length) / 4 } else { 0 };
                self.program.write(hex(address), &noise(1, size(length)))?;
            }
            ["read", address, length, ref answer @ ..] => {
                self.sim.poke(hex(address), &hex::decode(answer.concat()).unwrap()).unwrap();
                self.program.read(hex(address), size(length))?;
            }
            ["out", length] => {
                _ = self.program.transfer(Request::BulkOut, &noise(1, size(length)))?
            }
            ["in", length] => {
                assert!(std::mem::take(&mut self.is_download_armed));
                self.gpu.expect(Job::Download);
                self.program.transfer(Request::BulkIn { length: size(length) }, &[])?;
            }
            ["start", "control", "40", "f2", sectors, ..] => {
                let slot = self.pieces % 2 * HALF / (16 << 10);
                self.program.start(arming(0, slot as u16, hex(sectors) as usize * 512), &[]);
            }
            ["start", "control", "c0", "e4", "a800", _, "8"] => {
                self.program.start(control(0xc0, 0xe4, 0xa800, 0, 8), &[]);
            }
            ["start", "out", length] => self.start_piece(size(length)),
            ["wait", "control"] => _ = self.program.wait(Pipe::Control)?,
            ["wait", "out"] => _ = self.program.wait(Pipe::BulkOut)?,
            ["control", "c0", "e4", "a800", _, "8"] => self.await_fence(),
            ["control", kind, request, value, index, length, ref data @ ..] => {
                self.is_download_armed |= request == "f2" && hex(value) >= 0x8000;
                let [value, index] = [value, index].map(|word| hex(word) as u16);
                let setup =
                    control(hex(kind) as u8, hex(request) as u8, value, index, size(length) as u16);
                self.program.transfer(setup, &hex::decode(data.concat()).unwrap())?;
            }
            _ => panic!("{line}"),
        }
        Ok(())
    }

    fn start_piece(&mut self, length: usize) {
        let marker = MARKER | self.pieces as u32;
        let marker_at = SRAM + self.pieces % 2 * HALF + length as u64 - 4;
        self.pieces += 1;
        self.gpu.expect(Job::Drain { marker_at, marker, fence: self.pieces });
        let data = [&noise(1, length - 4)[..], &marker.to_le_bytes()].concat();
        self.program.start(Request::BulkOut, &data);
    }

    fn await_fence(&mut self) {
        let drained = self.pieces.to_le_bytes();
        assert!((0..MOST_POLLS).any(|_| self.program.read_xdata(0xa800, 8).unwrap() == drained));
    }
}
