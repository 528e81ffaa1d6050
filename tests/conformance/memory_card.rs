//! A card made of plain memory, written against the public API alone.
//!
//! BAR 0 has a DMA engine with the registers of QEMU's edu, BAR 2 is memory, and BAR 4 is I/O.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use usbpci::device::{DmaMemory, Features, Identity, RegionAccess, Reset, Segment};
use usbpci::pci::{Address, Bar, BarKind};
use usbpci::{
    Caching, DmaBuffer, DmaRequest, Error, ErrorKind, Layer, PciDevice, PciDeviceExt, Region,
    Result,
};

pub const SCRATCH: u8 = 2;
const BARS: [Bar; 3] = [
    Bar::new(0, BarKind::Mem32, Some(0x1000_0000), 4096),
    Bar::new(SCRATCH, BarKind::Mem64Pref, Some(0x8_0000_0000), 16 << 20),
    Bar::new(4, BarKind::Io, Some(0xc000), 256),
];
const DMA_CAPACITY: usize = 64 << 20;
const ENGINE_COMMAND: u64 = 0x98;
const ENGINE_MEMORY: u64 = 0x4_0000;

/// Something that is about to happen to the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Read { bar: u8, offset: u64, len: usize },
    Write { bar: u8, offset: u64, len: usize },
    ConfigWrite { offset: u16 },
    Reset(Reset),
    Free { bus_master: bool },
}

type Observer = dyn Fn(Event) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub struct MemoryCard {
    identity: Identity,
    state: Arc<Mutex<State>>,
    observer: Arc<Observer>,
}

struct State {
    config: Vec<u8>,
    bars: BTreeMap<u8, Vec<u8>>,
    engine_memory: Vec<u8>,
    /// By bus address.
    buffers: BTreeMap<u64, Vec<u8>>,
    next_address: u64,
}

impl MemoryCard {
    /// `observer` sees each event first, and may delay or fail it.
    pub fn new(observer: impl Fn(Event) -> Result<()> + Send + Sync + 'static) -> Self {
        let header = [0x11e8_1234, 2, 0x0380_0000, 0, 0x1000_0000, 0, 0xc, 0x8, 0xc001];
        let mut config: Vec<u8> = header.into_iter().flat_map(u32::to_le_bytes).collect();
        config.resize(4096, 0);
        let state = State {
            config,
            bars: BARS.iter().map(|bar| (bar.index, vec![0; bar.size as usize])).collect(),
            engine_memory: vec![0; 4096],
            buffers: BTreeMap::new(),
            next_address: 0x1_0000_0000,
        };
        Self {
            identity: Identity::new(
                "memory".into(),
                Address::new(3, 0, 0),
                0x1234,
                0x11e8,
                0x38000,
            ),
            state: Arc::new(Mutex::new(state)),
            observer: Arc::new(observer),
        }
    }
}

impl State {
    fn is_bus_master(&self) -> bool {
        self.config[4] & 4 != 0
    }

    fn config(&mut self, offset: u16, len: usize) -> Result<&mut [u8]> {
        let outside = || Error::new(Layer::Pcie, ErrorKind::InvalidInput, "outside config space");
        self.config.get_mut(offset.into()..usize::from(offset) + len).ok_or_else(outside)
    }

    fn run_engine(&mut self) {
        let registers = self.bars.get_mut(&0).unwrap();
        let [source, destination, len, command] = [0x80, 0x88, 0x90, 0x98]
            .map(|at| u64::from_le_bytes(*registers[at..].first_chunk().unwrap()));
        registers[ENGINE_COMMAND as usize] = 0;
        assert!(self.is_bus_master(), "DMA without bus mastering");
        let to_host = command & 2 != 0;
        let (host, own) = if to_host { (destination, source) } else { (source, destination) };
        let (start, buffer) = self.buffers.range_mut(..=host).next_back().unwrap();
        let host = &mut buffer[(host - start) as usize..][..len as usize];
        let own = &mut self.engine_memory[(own - ENGINE_MEMORY) as usize..][..len as usize];
        if to_host { host.copy_from_slice(own) } else { own.copy_from_slice(host) }
    }
}

impl PciDevice for MemoryCard {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn features(&self) -> Features {
        let mut features = Features::default();
        features.dma_capacity = Some(DMA_CAPACITY);
        features
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        data.copy_from_slice(self.state.lock().unwrap().config(offset, data.len())?);
        Ok(())
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        (self.observer)(Event::ConfigWrite { offset })?;
        self.state.lock().unwrap().config(offset, data.len())?.copy_from_slice(data);
        Ok(())
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        Ok(BARS.to_vec())
    }

    fn map_bar(&self, index: u8, _caching: Caching) -> Result<Region> {
        let size = self.memory_bar(index)?.size;
        Ok(Region::new(index, size, Arc::new(Window(self.clone(), index))))
    }

    fn alloc_dma(&self, request: DmaRequest) -> Result<DmaBuffer> {
        request.validate()?;
        let DmaRequest { len, align, .. } = request;
        let mut state = self.state.lock().unwrap();
        if len > DMA_CAPACITY - state.buffers.values().map(Vec::len).sum::<usize>() {
            return Err(Error::new(Layer::Dma, ErrorKind::OutOfMemory, "no DMA memory is left"));
        }
        let address = state.next_address.next_multiple_of(align as u64);
        state.next_address = address + len as u64;
        state.buffers.insert(address, vec![0; len]);
        Ok(DmaBuffer::new(vec![Segment { address, len }], Box::new(Buffer(self.clone(), address))))
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn reset(&self, kind: Reset) -> Result<()> {
        (self.observer)(Event::Reset(kind))
    }
}

struct Window(MemoryCard, u8);

impl RegionAccess for Window {
    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        let Self(card, bar) = self;
        (card.observer)(Event::Read { bar: *bar, offset, len: data.len() })?;
        let state = card.state.lock().unwrap();
        data.copy_from_slice(&state.bars[bar][offset as usize..][..data.len()]);
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let Self(card, bar) = self;
        (card.observer)(Event::Write { bar: *bar, offset, len: data.len() })?;
        let mut state = card.state.lock().unwrap();
        state.bars.get_mut(bar).unwrap()[offset as usize..][..data.len()].copy_from_slice(data);
        if (*bar, offset) == (0, ENGINE_COMMAND) {
            state.run_engine();
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }
}

struct Buffer(MemoryCard, u64);

impl DmaMemory for Buffer {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let mut state = self.0.state.lock().unwrap();
        state.buffers.get_mut(&self.1).unwrap()[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let state = self.0.state.lock().unwrap();
        data.copy_from_slice(&state.buffers[&self.1][offset..][..data.len()]);
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut state = self.0.state.lock().unwrap();
        state.buffers.remove(&self.1);
        let bus_master = state.is_bus_master();
        drop(state);
        let _ = (self.0.observer)(Event::Free { bus_master });
    }
}
