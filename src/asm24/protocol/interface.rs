//! The trait by which the driver uses any of the firmwares.

use super::batch_runner::BatchRunner;
use super::repeat::Connection;
use super::sram_engine::SramEngine;
use super::verdicts::Shortcut;
use crate::asm24::wire::registers::{Bank, LTSSM_UP, Telemetry};
use crate::asm24::wire::tlp::{Reply, Tlp};
use crate::{ErrorKind, Layer, Result};

/// One firmware's way to reach the chip. Callers have checked every range.
///
/// A firmware may hold posted writes back until [`send`](Self::send) or any other call. If it loses
/// them, the error must be `Indeterminate`: callers repeat safe accesses after other USB errors.
pub(crate) trait Protocol: Connection + Send {
    fn read_xdata(&mut self, bank: Bank, address: u16, data: &mut [u8]) -> Result<()>;

    fn write_xdata(&mut self, bank: Bank, address: u16, data: &[u8]) -> Result<()>;

    /// Sends a memory write.
    fn post(&mut self, tlp: Tlp) -> Result<()>;

    /// Sends a read or a configuration write, once, and fetches its completion.
    fn request(&mut self, tlp: Tlp) -> Result<Reply>;

    /// Writes whole, aligned dwords.
    fn write_dwords(&mut self, address: u64, data: &[u8]) -> Result<()> {
        write_singly(self, address, data)
    }

    /// Reads whole, aligned dwords.
    fn read_dwords(&mut self, address: u64, data: &mut [u8]) -> Result<()> {
        read_singly(self, address, data)
    }

    /// Reads consecutive dwords of configuration space in one exchange, or returns false.
    /// What it reads may be wrong, so it serves only to recognise values that are expected.
    fn skim_config(&mut self, _first: Tlp, _data: &mut [u8]) -> Result<bool> {
        Ok(false)
    }

    /// Whether a dword that [`read_dwords`](Self::read_dwords) fails to read may come back as a
    /// copy of the one before, even at the end of the data.
    fn hides_read_errors(&self) -> bool {
        false
    }

    /// Whether the dock supports `shortcut`, which is tried now unless the verdict is remembered.
    /// `None` if this firmware has no use for it, or the trial could not tell.
    fn supports(&mut self, _shortcut: Shortcut) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Sends whatever has been held back.
    fn send(&mut self) -> Result<()> {
        Ok(())
    }

    /// Switches the slot. Switching on resets the card, and may return before the link is up.
    fn set_power(&mut self, on: bool) -> Result<()>;

    /// Restarts the bridge's CPU, which takes it off the bus.
    fn restart(&mut self) -> Result<()> {
        const CPU_RESTART: u16 = 0xcc31;
        match self.write_xdata(Bank::Main, CPU_RESTART, &[1]) {
            // The CPU stops before it can acknowledge the request.
            Err(error) if error.layer() == Layer::Usb && error.kind() != ErrorKind::Busy => Ok(()),
            outcome => outcome,
        }
    }

    /// Whether this value of the link's state machine means that TLPs flow.
    fn is_link_up(&self, ltssm: u8) -> bool {
        ltssm == LTSSM_UP
    }

    /// The supply's readings, if this firmware reports them.
    fn telemetry(&mut self) -> Result<Option<Telemetry>> {
        Ok(None)
    }

    /// The path between USB and the SRAM, if this firmware has one.
    fn sram(&mut self) -> Option<&mut dyn SramEngine> {
        None
    }

    /// The way to run many accesses in one exchange, if this firmware has one just now.
    fn batches(&mut self) -> Option<&mut dyn BatchRunner> {
        None
    }
}

pub(super) fn write_singly(
    protocol: &mut (impl Protocol + ?Sized),
    address: u64,
    data: &[u8],
) -> Result<()> {
    let mut dwords = data.chunks(4).zip((address..).step_by(4));
    dwords.try_for_each(|(dword, at)| protocol.post(Tlp::memory_write(at, dword)))
}

pub(super) fn read_singly(
    protocol: &mut (impl Protocol + ?Sized),
    address: u64,
    data: &mut [u8],
) -> Result<()> {
    data.chunks_mut(4).zip((address..).step_by(4)).try_for_each(|(dword, at)| {
        crate::clock::check_stop()?;
        let tlp = Tlp::memory_read(at, 4);
        tlp.take(protocol.request(tlp)?, dword)
    })
}
