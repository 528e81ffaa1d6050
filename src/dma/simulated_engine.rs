//! The driver of the copy engine that the simulator's cards have.
//!
//! It also shows how to write a [`CopyEngine`] that polls markers. A vendor-specific capability
//! says where in a BAR the engine's registers are, and the commands go to it through a [`Channel`].

use super::{Channel, Command, CopyEngine, EngineLimits, Transfer};
use crate::device::Direction;
use crate::pci::{CapabilityId, capabilities};
use crate::{Caching, DmaRequest, DmaUse, ErrorKind, PciDevice, PciDeviceExt, Region, Result};

const VENDOR_SPECIFIC: CapabilityId = CapabilityId::Standard(0x09);
/// The upper half of the capability's header: its length and version.
const SHAPE: u32 = 0x0114;
const SIGNATURE: &[u8; 8] = b"usbpciCE";
// Offsets in the capability.
const LOCATION: u16 = 0x0c;
const ENABLE: u16 = 0x10;

// Offsets from the start of the engine's registers.
const DOORBELL: u64 = 0x00;
const CREDIT_ADDRESS: u64 = 0x08;
const STOP: u64 = 0x10;
const REGISTERS: u64 = 0x14;
const FIFO: u64 = 0x1_0000;
const FIFO_SIZE: u64 = 0x1_0000;
/// One slot of the bridge's SRAM, and enough for the commands of `DEPTH` copies.
const SPILL_SIZE: usize = 16 << 10;
const DEPTH: usize = 224;

// The opcodes of the engine's commands.
const AWAIT: u32 = 1;
const COPY_IN: u32 = 2;
const COPY_OUT: u32 = 3;
const STORE: u32 = 4;

/// The copy engine of a simulated GPU, however that is reached. No real card has it.
///
/// Its addresses are offsets in [`memory`](Self::memory).
pub struct SimulatedEngine {
    channel: Channel,
    registers: Region,
    memory: Region,
    bar: u8,
    message: Vec<u8>,
}

impl SimulatedEngine {
    /// Starts the engine, or gives `None` if the card has none. A card with none is only read.
    pub fn open(device: &dyn PciDevice) -> Result<Option<Self>> {
        let Some(capability) = find(device)? else { return Ok(None) };
        let (bar, window) = locate(device, capability)?;
        let memory = device.map_bar(bar, Caching::WriteCombining)?.slice(0, window)?;
        let registers = device.map_bar(bar, Caching::Uncached)?.slice(window, FIFO + FIFO_SIZE)?;
        let spill = match device.alloc_dma(DmaRequest::new(SPILL_SIZE, DmaUse::ToCard)) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => None,
            outcome => Some(outcome?),
        };
        let (fifo, doorbell) = (registers.slice(FIFO, FIFO_SIZE)?, registers.slice(DOORBELL, 4)?);
        let channel = Channel::new(device, fifo, doorbell, spill)?;
        device.write_config(capability + ENABLE, &[1])?;
        device.set_bus_master(true)?;
        registers.write_u64(CREDIT_ADDRESS, channel.credit_address())?;
        let mut engine = Self { channel, registers, memory, bar, message: Vec::new() };
        engine.abort()?;
        Ok(Some(engine))
    }

    /// Gives `work` the engine, if there is one. Its registers and its FIFO overwrite part of the
    /// BAR's memory, which is put back afterwards.
    pub(crate) fn borrow<T>(
        device: &dyn PciDevice,
        work: impl FnOnce(Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(capability) = find(device)? else { return Ok(None) };
        let (bar, window) = locate(device, capability)?;
        let region = device.map_bar(bar, Caching::Uncached)?;
        let mut displaced = [(window, REGISTERS), (window + FIFO, FIFO_SIZE)]
            .map(|(offset, len)| (offset, vec![0; len as usize]));
        displaced.iter_mut().try_for_each(|(offset, bytes)| region.read(*offset, bytes))?;
        let outcome = Self::open(device).and_then(|engine| engine.map(work).transpose());
        let restored = device.write_config(capability + ENABLE, &[0]).and_then(|()| {
            displaced.iter().try_for_each(|(offset, bytes)| region.write(*offset, bytes))?;
            region.flush()
        });
        outcome.and_then(|value| restored.map(|()| value))
    }

    /// The card's memory, mapped write-combining. It can be the
    /// [aperture](super::CopyOptions::aperture).
    pub fn memory(&self) -> Region {
        self.memory.clone()
    }

    /// The BAR that starts with that memory.
    pub fn bar(&self) -> u8 {
        self.bar
    }

    fn stop(&self) -> Result<()> {
        self.registers.write_u32(STOP, 1)?;
        self.registers.flush()
    }
}

/// The engine's BAR, and the offset of its registers there.
fn locate(device: &dyn PciDevice, capability: u16) -> Result<(u8, u64)> {
    let location = device.read_config_u32(capability + LOCATION)?;
    Ok((location as u8, u64::from(location >> 8) << 20))
}

/// The offset of the engine's capability.
fn find(device: &dyn PciDevice) -> Result<Option<u16>> {
    for capability in capabilities(|offset| device.read_config_u32(offset)) {
        let capability = capability?;
        if capability.id == VENDOR_SPECIFIC && capability.header >> 16 == SHAPE {
            let mut signature = [0; 8];
            device.read_config(capability.offset + 4, &mut signature)?;
            if signature == *SIGNATURE {
                return Ok(Some(capability.offset));
            }
        }
    }
    Ok(None)
}

impl CopyEngine for SimulatedEngine {
    fn limits(&self) -> EngineLimits {
        EngineLimits {
            polls_markers: true,
            depth: DEPTH,
            largest_copy: u32::MAX as usize,
            card_end: self.memory.len(),
            ..EngineLimits::default()
        }
    }

    fn queue(&mut self, commands: &[Command]) -> Result<()> {
        self.message.clear();
        for &command in commands {
            let (opcode, bus, operand, card) = match command {
                Command::Await { bus, value } => (AWAIT, bus, value, None),
                Command::Store { bus, value } => (STORE, bus, value, None),
                Command::Copy(Transfer { direction, bus, card, len, .. }) => {
                    let opcode = if direction == Direction::ToCard { COPY_IN } else { COPY_OUT };
                    (opcode, bus, len as u32, Some(card))
                }
            };
            self.message.extend(opcode.to_le_bytes());
            self.message.extend(bus.to_le_bytes());
            self.message.extend(operand.to_le_bytes());
            self.message.extend(card.into_iter().flat_map(u64::to_le_bytes));
        }
        self.channel.send(&self.message)
    }

    fn start(&mut self) -> Result<()> {
        self.channel.ring()
    }

    fn abort(&mut self) -> Result<()> {
        self.stop()?;
        self.channel.reset()
    }
}

impl Drop for SimulatedEngine {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::debug!("could not stop the simulated copy engine: {error}");
        }
    }
}
