//! Streams on a back end with ordinary DMA memory, as a card in a slot has.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use usbpci::device::{Direction, DmaMemory, Features, Identity, Segment};
use usbpci::dma::{Command, Copier, CopyEngine, CopyOptions, EngineLimits};
use usbpci::pci::Bar;
use usbpci::{Caching, DmaBuffer, DmaRequest, PciDevice, Region, Result};

use crate::streams::{awkward_size, config};
use crate::support::noise;

/// Host memory, and a card that gets a random way further whenever the host touches that.
struct Machine {
    bus: Vec<u8>,
    card: Vec<u8>,
    commands: VecDeque<Command>,
    random: fastrand::Rng,
}

impl Machine {
    fn step(&mut self) {
        match self.commands.pop_front() {
            Some(command @ Command::Await { bus, value })
                if self.bus[bus as usize..][..4] != value.to_le_bytes() =>
            {
                self.commands.push_front(command);
            }
            Some(Command::Store { bus, value }) => {
                self.bus[bus as usize..][..4].copy_from_slice(&value.to_le_bytes());
            }
            Some(Command::Copy(copy)) => {
                let bus = &mut self.bus[copy.bus as usize..][..copy.len];
                let card = &mut self.card[copy.card as usize..][..copy.len];
                match copy.direction {
                    Direction::ToCard => card.copy_from_slice(bus),
                    Direction::FromCard => bus.copy_from_slice(card),
                }
            }
            _ => {}
        }
    }

    fn run_a_little(&mut self) {
        (0..self.random.u8(..3)).for_each(|_| self.step());
    }
}

type Shared = Arc<Mutex<Machine>>;

struct Pages(Shared, usize);

impl DmaMemory for Pages {
    /// Backwards, which a marker must survive.
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let mut machine = self.0.lock().unwrap();
        for (index, piece) in data.chunks(4096).enumerate().rev() {
            machine.bus[self.1 + offset + index * 4096..][..piece.len()].copy_from_slice(piece);
            machine.run_a_little();
        }
        Ok(())
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let mut machine = self.0.lock().unwrap();
        machine.run_a_little();
        data.copy_from_slice(&machine.bus[self.1 + offset..][..data.len()]);
        Ok(())
    }
}

struct Slot(Shared, Identity);

impl PciDevice for Slot {
    fn identity(&self) -> &Identity {
        &self.1
    }

    fn features(&self) -> Features {
        Features::default()
    }

    fn alloc_dma(&self, request: DmaRequest) -> Result<DmaBuffer> {
        let bus = &mut self.0.lock().unwrap().bus;
        let start = bus.len().next_multiple_of(request.align);
        bus.extend_from_slice(&vec![0; start + request.len - bus.len()]);
        let segment = Segment { address: start as u64, len: request.len };
        Ok(DmaBuffer::new(vec![segment], Box::new(Pages(self.0.clone(), start))))
    }

    fn read_config(&self, _: u16, _: &mut [u8]) -> Result<()> {
        unreachable!("streams touch only DMA memory")
    }

    fn write_config(&self, _: u16, _: &[u8]) -> Result<()> {
        unreachable!("streams touch only DMA memory")
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        Ok(Vec::new())
    }

    fn map_bar(&self, _: u8, _: Caching) -> Result<Region> {
        unreachable!("streams touch only DMA memory")
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }
}

struct Engine {
    machine: Shared,
    limits: EngineLimits,
    queued: Vec<Command>,
    unawaited: usize,
}

impl CopyEngine for Engine {
    fn limits(&self) -> EngineLimits {
        self.limits
    }

    fn queue(&mut self, commands: &[Command]) -> Result<()> {
        self.queued.extend(commands);
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        let commands = &mut self.machine.lock().unwrap().commands;
        commands.extend(self.queued.drain(..));
        let copies = commands.iter().filter(|command| matches!(command, Command::Copy(_))).count();
        assert!(copies <= self.limits.depth, "{copies} copies are outstanding");
        self.unawaited += 1;
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let mut machine = self.machine.lock().unwrap();
        self.unawaited -= 1;
        while machine.commands.len() > self.unawaited {
            machine.step();
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn any_engine_keeps_within_its_depth_and_loses_nothing(
        (seed, polls_markers) in any::<(u64, bool)>(),
        depth in proptest::sample::select(vec![1, 2, 5, 300]),
        largest_copy in proptest::sample::select(vec![3000, 70_000, usize::MAX]),
        sizes in proptest::collection::vec(awkward_size(), 1..3),
    ) {
        let (bus, card, random) = (Vec::new(), vec![0; 4 << 20], fastrand::Rng::with_seed(seed));
        let machine = Arc::new(Mutex::new(Machine { bus, card, commands: VecDeque::new(), random }));
        let mut limits = EngineLimits::default();
        (limits.polls_markers, limits.depth, limits.largest_copy) = (polls_markers, depth, largest_copy);
        let engine = Engine { machine: machine.clone(), limits, queued: Vec::new(), unawaited: 0 };
        let slot = Slot(machine.clone(), Identity::default());
        let mut copier = Copier::new(&slot, engine, CopyOptions::default()).unwrap();
        for len in sizes.into_iter().map(|len| if largest_copy > 1 << 20 { 3 * len } else { len }) {
            let (data, mut back) = (noise(len as u64, len), Vec::new());
            copier.upload(7).unwrap().write_all(&data).unwrap();
            prop_assert!(machine.lock().unwrap().card[7..][..len] == data);
            copier.download(7, len as u64).unwrap().read_exact(&mut [0]).unwrap();
            prop_assert!(machine.lock().unwrap().commands.is_empty());
            copier.download(7, len as u64).unwrap().read_to_end(&mut back).unwrap();
            prop_assert!(back == data);
        }
    }
}
