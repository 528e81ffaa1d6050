//! The registers that say where a card finds the chip's queues. Other programs move them, and
//! they stay moved until the chip loses power.

use crate::asm24::protocol::{Protocol, RecoveryStep, repeat};
use crate::asm24::wire::registers::Bank;
use crate::{Error, ErrorKind, Layer, Result};

const FIRST: u16 = 0xb264;
/// Each register's distance from the first, and bits 27:12 of its window's address after a reset.
const WINDOWS: [(usize, u16); 4] = [(0, 0x0800), (2, 0x0802), (8, 0x0820), (10, 0x0822)];

/// Puts back the windows that have been moved, where the firmware has DMA.
pub(crate) fn restore(protocol: &mut dyn Protocol) -> Result<()> {
    if protocol.sram().is_none() {
        return Ok(());
    }
    let mut registers = [0; 12];
    repeat(protocol, |protocol| protocol.read_xdata(Bank::Main, FIRST, &mut registers))?;
    let mut moved = Vec::new();
    for (index, wanted) in WINDOWS {
        let address = FIRST + index as u16;
        let found = u16::from_be_bytes([registers[index], registers[index + 1]]);
        if found != wanted {
            repeat(protocol, |it| it.write_xdata(Bank::Main, address, &wanted.to_be_bytes()))?;
            moved.push(format!("XDATA {address:#06x} held {found:04x}, not {wanted:04x}"));
        }
    }
    if !moved.is_empty() {
        let message = format!("another program had moved the DMA windows ({})", moved.join("; "));
        tracing::warn!("{message}; they are back in place");
        let cause = Error::new(Layer::Bridge, ErrorKind::Stale, message);
        protocol.journal().record(RecoveryStep::DmaWindowsRestored, &cause);
    }
    Ok(())
}
