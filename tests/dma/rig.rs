//! A simulated GPU, and a look at its memory that causes no traffic.

use std::time::Duration;

use usbpci::dma::{Command, Copier, CopyEngine, CopyOptions, EngineLimits, SimulatedEngine};
use usbpci::{Clock, DmaBuffer, DmaRequest, DmaUse, PciDevice, PciDeviceExt, Result};

use crate::support::Dock;

pub const SECTOR: usize = 512;
pub const SLOT: usize = 16 << 10;

pub struct Gpu {
    pub device: Box<dyn PciDevice>,
    pub dock: Dock,
    memory: u64,
}

impl Gpu {
    /// `keys` follow the card in the selector.
    pub fn new(keys: &str) -> Self {
        let dock = Dock::new(&format!("rx7900xtx,{keys}"));
        let device = dock.device();
        let memory = device.memory_bar(0).unwrap().address.unwrap();
        Self { device, dock, memory }
    }

    pub fn engine(&self) -> SimulatedEngine {
        SimulatedEngine::open(&*self.device).unwrap().unwrap()
    }

    pub fn unpolling_engine(&self) -> Unpolling {
        let completion = self.device.alloc_dma(DmaRequest::new(4, DmaUse::Completion)).unwrap();
        Unpolling { engine: self.engine(), completion, clock: self.device.clock(), queued: 0 }
    }

    pub fn copier(&self) -> Copier<SimulatedEngine> {
        self.copier_with(|_| {})
    }

    pub fn copier_with(&self, adjust: impl FnOnce(&mut CopyOptions)) -> Copier<SimulatedEngine> {
        let (engine, mut options) = (self.engine(), CopyOptions::default());
        adjust(&mut options);
        Copier::new(&*self.device, engine, options).unwrap()
    }

    pub fn peek(&self, card: u64, len: usize) -> Vec<u8> {
        let mut data = vec![0; len];
        self.dock.sim.peek(self.memory + card, &mut data).unwrap();
        data
    }

    pub fn poke(&self, card: u64, data: &[u8]) {
        self.dock.sim.poke(self.memory + card, data).unwrap();
    }
}

/// The simulated engine, used as a drive is: it polls nothing, and reports in its own way.
pub struct Unpolling {
    engine: SimulatedEngine,
    completion: DmaBuffer,
    clock: Clock,
    queued: u8,
}

impl CopyEngine for Unpolling {
    fn limits(&self) -> EngineLimits {
        EngineLimits::default()
    }

    fn queue(&mut self, commands: &[Command]) -> Result<()> {
        assert!(matches!(commands, [Command::Copy(_)]));
        self.queued = self.queued.wrapping_add(1);
        let done = Command::Store { bus: self.completion.bus_address(), value: self.queued.into() };
        self.engine.queue(&[commands[0], done])
    }

    fn start(&mut self) -> Result<()> {
        self.engine.start()
    }

    fn wait(&mut self) -> Result<()> {
        let done = self.clock.poll(Duration::from_secs(1), || {
            let mut count = [0];
            self.completion.read(0, &mut count)?;
            Ok((count == [self.queued]).then_some(()))
        });
        done.map(Option::unwrap)
    }
}
