//! A simulated GPU, and a look at its memory that causes no traffic.

use usbpci::dma::{Copier, CopyOptions, SimulatedEngine};
use usbpci::{PciDevice, PciDeviceExt};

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
