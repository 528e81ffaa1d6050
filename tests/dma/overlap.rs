//! Uploads that arm the SRAM engine early, on docks that bear it and on docks that do not.

use usbpci::Result;
use usbpci::dma::{Command, Copier, CopyEngine, CopyOptions, EngineLimits, SimulatedEngine};

use crate::rig::{Gpu, SLOT};
use crate::support::noise;

const FRAME: usize = 15 * SLOT - 256;

#[test]
fn a_lost_start_is_sent_again_and_the_bridge_then_keeps_the_safe_rule() {
    // With two frames the stall is met at the end, and with more while the next is armed.
    for (firmware, frames) in [("field", 2), ("field", 3), ("field", 7), ("usbpci", 4)] {
        let gpu = Gpu::new(&format!("fw={firmware},hazards=on,seed={frames}"));
        let (mut copier, data) = (gpu.copier(), noise(1, frames * FRAME - 1000));
        copier.write(0, &data).unwrap();
        assert!(gpu.peek(0, data.len()) == data);
        let lost = gpu.dock.sim.stats().lost_starts;
        assert!(lost > 0 && copier.counters().resent >= lost);
        assert_eq!(copier.counters().lost_starts, 1);
        drop(copier);

        let (mut copier, data) = (gpu.copier(), noise(2, 4 * FRAME));
        copier.write(0, &data).unwrap();
        assert!(gpu.peek(0, data.len()) == data);
        assert_eq!((gpu.dock.sim.stats().lost_starts, copier.counters().resent), (lost, 0));
    }
}

#[test]
fn without_overlap_no_start_is_lost() {
    let gpu = Gpu::new("hazards=on");
    let data = noise(1, 4 * FRAME);
    gpu.copier_with(|options| options.overlap = false).write(0, &data).unwrap();
    assert!(gpu.peek(0, data.len()) == data);
    assert_eq!(gpu.dock.sim.stats().lost_starts, 0);
}

/// The simulated engine, which holds the stack to its depth and first does some other work.
struct Watched {
    engine: SimulatedEngine,
    depth: usize,
    other_copies: usize,
}

impl CopyEngine for Watched {
    fn limits(&self) -> EngineLimits {
        let mut limits = self.engine.limits();
        limits.depth = self.depth;
        limits
    }

    fn queue(&mut self, commands: &[Command]) -> Result<()> {
        let copies = commands.iter().filter(|it| matches!(it, Command::Copy(_))).count();
        assert!(copies <= self.depth && commands.len() <= 4 * self.depth, "{commands:?}");
        let other = commands.iter().find_map(|&command| match command {
            Command::Copy(mut copy) => {
                (copy.bus, copy.len, copy.card) = (copy.bus + 1024, 14 * SLOT, 64 << 20);
                Some(Command::Copy(copy))
            }
            _ => None,
        });
        let count = std::mem::take(&mut self.other_copies);
        let all = [vec![other.unwrap(); count], commands.to_vec()].concat();
        self.engine.queue(&all)
    }

    fn start(&mut self) -> Result<()> {
        self.engine.start()
    }
}

#[test]
fn no_engine_gets_more_commands_than_its_depth_promises() {
    for depth in [1, 3, 4, 5, 7] {
        let gpu = Gpu::new("hazards=on");
        let engine = Watched { engine: gpu.engine(), depth, other_copies: 0 };
        let mut copier = Copier::new(&*gpu.device, engine, CopyOptions::default()).unwrap();
        let (data, mut back) = (noise(1, 9 * FRAME), vec![0; 9 * FRAME]);
        copier.write(0, &data).unwrap();
        copier.read(0, &mut back).unwrap();
        assert!(back == data);
    }
}

#[test]
fn a_card_that_is_only_busy_does_not_cost_the_overlap() {
    let gpu = Gpu::new("hazards=mild");
    // About 200 ms of copying, to a place that the upload leaves alone.
    let engine = Watched { engine: gpu.engine(), depth: 64, other_copies: 1400 };
    let mut copier = Copier::new(&*gpu.device, engine, CopyOptions::default()).unwrap();
    let data = noise(1, 4 * FRAME);
    copier.write(0, &data).unwrap();
    assert!(gpu.peek(0, data.len()) == data);
    assert_eq!((copier.counters().resent, copier.counters().lost_starts), (2, 0));
}
