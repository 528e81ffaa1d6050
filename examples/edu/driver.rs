//! A driver for QEMU's `edu` device, written against the trait alone.

use std::time::Duration;

use usbpci::device::{Batch, InterruptKind, Space};
use usbpci::{
    Caching, DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, PciDeviceExt, Result,
};

const REGISTERS: Space = Space::Bar(0);
const FACTORIAL: u64 = 0x08;
const STATUS: u64 = 0x20;
const INTERRUPT_WHEN_DONE: u32 = 1 << 7;
const INTERRUPT_CAUSES: u64 = 0x24;
const INTERRUPT_ACKNOWLEDGE: u64 = 0x64;
const DMA_SOURCE: u64 = 0x80;
const DMA_DESTINATION: u64 = 0x88;
const DMA_LENGTH: u64 = 0x90;
const DMA_COMMAND: u64 = 0x98;
const RUNNING: u32 = 1 << 0;
const FROM_CARD: u32 = 1 << 1;
/// Where the card's DMA engine sees its own memory.
const CARD_MEMORY: u64 = 0x4_0000;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Programs one copy and waits for it, as a single batch.
fn copy(card: &dyn PciDevice, from: u64, to: u64, len: usize) -> Result<()> {
    let direction = if from == CARD_MEMORY { FROM_CARD } else { 0 };
    let mut batch = Batch::new();
    // edu has 28 address bits.
    batch.write_u32(REGISTERS, DMA_SOURCE, from as u32);
    batch.write_u32(REGISTERS, DMA_DESTINATION, to as u32);
    batch.write_u32(REGISTERS, DMA_LENGTH, len as u32);
    batch.write_u32(REGISTERS, DMA_COMMAND, RUNNING | direction);
    batch.poll(REGISTERS, DMA_COMMAND, RUNNING, 0, TIMEOUT);
    card.run(&mut batch)
}

/// Sends `message` to the card's memory by DMA, and fetches it back.
pub fn echo(card: &dyn PciDevice, message: &[u8]) -> Result<Vec<u8>> {
    card.set_bus_master(true)?;
    let outgoing = card.alloc_dma(DmaRequest::new(message.len(), DmaUse::ToCard))?;
    let incoming = card.alloc_dma(DmaRequest::new(message.len(), DmaUse::FromCard))?;
    let completion = card.alloc_dma(DmaRequest::new(16, DmaUse::Completion))?;

    outgoing.write(0, message)?;
    copy(card, outgoing.bus_address(), CARD_MEMORY, message.len())?;

    incoming.prepare_read(0, message.len())?;
    copy(card, CARD_MEMORY, incoming.bus_address(), message.len())?;
    if card.features().read_needs_completion {
        copy(card, CARD_MEMORY, completion.bus_address_at(12)?, 4)?;
    }
    let mut reply = vec![0; message.len()];
    incoming.read(0, &mut reply)?;
    Ok(reply)
}

/// Has the card compute a factorial, and sleeps until its interrupt.
pub fn factorial(card: &dyn PciDevice, number: u32) -> Result<u32> {
    // An MSI is a write by the card, like any other DMA.
    card.set_bus_master(true)?;
    let interrupts = card.interrupts(InterruptKind::Msi, 1)?;
    let registers = card.map_bar(0, Caching::Uncached)?;
    registers.write_u32(STATUS, INTERRUPT_WHEN_DONE)?;
    registers.write_u32(FACTORIAL, number)?;
    if interrupts.wait(0, TIMEOUT)? == 0 {
        return Err(Error::new(Layer::Pcie, ErrorKind::Timeout, "edu raised no interrupt"));
    }
    registers.write_u32(INTERRUPT_ACKNOWLEDGE, registers.read_u32(INTERRUPT_CAUSES)?)?;
    registers.read_u32(FACTORIAL)
}
