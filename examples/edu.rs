//! A whole driver for QEMU's `edu` device, written against the trait alone.
//!
//! ```sh
//! cargo run --example edu -- sim:qemu-edu        # needs qemu-system-x86
//! cargo run --example edu -- vfio:0000:02:00.0   # in a virtual machine
//! ```

use std::time::Duration;

use usbpci::device::{Batch, Space};
use usbpci::{DmaRequest, DmaUse, PciDevice, PciDeviceExt, Result};

const REGISTERS: Space = Space::Bar(0);
const DMA_SOURCE: u64 = 0x80;
const DMA_DESTINATION: u64 = 0x88;
const DMA_LENGTH: u64 = 0x90;
const DMA_COMMAND: u64 = 0x98;
const RUNNING: u32 = 1 << 0;
const FROM_CARD: u32 = 1 << 1;
/// Where the card's DMA engine sees its own memory.
const CARD_MEMORY: u64 = 0x4_0000;

/// Programs one copy and waits for it, as a single batch.
fn copy(card: &dyn PciDevice, from: u64, to: u64, len: usize) -> Result<()> {
    let direction = if from == CARD_MEMORY { FROM_CARD } else { 0 };
    let mut batch = Batch::new();
    // edu has 28 address bits.
    batch.write_u32(REGISTERS, DMA_SOURCE, from as u32);
    batch.write_u32(REGISTERS, DMA_DESTINATION, to as u32);
    batch.write_u32(REGISTERS, DMA_LENGTH, len as u32);
    batch.write_u32(REGISTERS, DMA_COMMAND, RUNNING | direction);
    batch.poll(REGISTERS, DMA_COMMAND, RUNNING, 0, Duration::from_secs(5));
    card.run(&mut batch)
}

fn main() -> Result<()> {
    let selector = std::env::args().nth(1).unwrap_or("sim:qemu-edu".into());
    let card = usbpci::open(&selector)?;
    card.set_bus_master(true)?;

    let message = b"there and back again";
    let outgoing = card.alloc_dma(DmaRequest::new(message.len(), DmaUse::ToCard))?;
    let incoming = card.alloc_dma(DmaRequest::new(message.len(), DmaUse::FromCard))?;
    let completion = card.alloc_dma(DmaRequest::new(16, DmaUse::Completion))?;

    outgoing.write(0, message)?;
    copy(&*card, outgoing.bus_address(), CARD_MEMORY, message.len())?;

    incoming.prepare_read(0, message.len())?;
    copy(&*card, CARD_MEMORY, incoming.bus_address(), message.len())?;
    if card.features().read_needs_completion {
        copy(&*card, CARD_MEMORY, completion.bus_address_at(12)?, 4)?;
    }
    let mut reply = vec![0; message.len()];
    incoming.read(0, &mut reply)?;
    println!("{}", String::from_utf8_lossy(&reply));
    Ok(())
}
