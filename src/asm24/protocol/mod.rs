//! What the host can ask of a bridge's firmware, with one implementation for each firmware.

mod batch_runner;
mod clearing;
mod field;
mod field_sram;
mod lists;
mod sram_engine;
mod stock;

pub(crate) use batch_runner::{BatchRunner, Place, Progress};
pub(crate) use field::Field;
use lists::Lists;
pub(crate) use lists::requests as extensions;
pub(crate) use sram_engine::{Owner, SramEngine, UploadRing};
use stock::Stock;

use super::recovery::Journal;
use super::scsi::Scsi;
use super::tlp::{Reply, Tlp};
use super::{Firmware, Options, Telemetry};
use crate::text::printable;
use crate::usb::Port;
use crate::{Error, ErrorKind, Layer, Result};

/// A plane of the bridge CPU's external memory (XDATA).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Bank {
    /// RAM, buffers and most registers.
    #[default]
    Main,
    /// The PCIe switch and PHY.
    Switch,
}

/// One firmware's way to reach the chip. Callers have checked every range.
///
/// A firmware may hold posted writes back until [`send`](Self::send) or any other call. If it loses
/// them, the error must be `Indeterminate`: callers repeat safe accesses after other USB errors.
pub(crate) trait Protocol: Send {
    fn port(&mut self) -> &mut Port;

    fn journal(&mut self) -> &mut Journal;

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

    /// Whether a dword that [`read_dwords`](Self::read_dwords) fails to read may come back as a
    /// copy of the one before.
    fn hides_read_errors(&self) -> bool {
        false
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
        ltssm == super::link::LTSSM_UP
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

fn write_singly(protocol: &mut (impl Protocol + ?Sized), address: u64, data: &[u8]) -> Result<()> {
    let mut dwords = data.chunks(4).zip((address..).step_by(4));
    dwords.try_for_each(|(dword, at)| protocol.post(Tlp::memory_write(at, dword)))
}

fn read_singly(
    protocol: &mut (impl Protocol + ?Sized),
    address: u64,
    data: &mut [u8],
) -> Result<()> {
    data.chunks_mut(4).zip((address..).step_by(4)).try_for_each(|(dword, at)| {
        crate::interrupt::check()?;
        let tlp = Tlp::memory_read(at, 4);
        tlp.take(protocol.request(tlp)?, dword)
    })
}

/// What runs on the device at `port`, or an error if it is no bridge.
pub(crate) fn firmware_at(port: &Port) -> Result<Firmware> {
    let info = port.info();
    Firmware::of(info).ok_or_else(|| {
        let message =
            format!("{} (\"{}\") is no ASM24xx bridge", info.location, printable(&info.product));
        Error::unsupported(Layer::Bridge, message).advise("`usbpci list` shows the bridges")
    })
}

/// Becomes the owner of the bridge and picks the protocol that its firmware speaks.
pub(crate) fn claim(port: Port, options: &Options) -> Result<Box<dyn Protocol>> {
    match firmware_at(&port)? {
        Firmware::Usbpci if extensions::takes_lists(port.info()) && !options.field_requests => {
            Ok(Box::new(Lists::new(Field::claim(port, options.gap)?, options)))
        }
        Firmware::Field | Firmware::Usbpci => Ok(Box::new(Field::claim(port, options.gap)?)),
        Firmware::Stock | Firmware::RomOrStock => match claim_storage(port, options)? {
            (scsi, Firmware::Stock) => Ok(Box::new(Stock::new(scsi))),
            (mut scsi, firmware) => Err(cannot_drive(scsi.port(), firmware)),
        },
        firmware => Err(cannot_drive(&port, firmware)),
    }
}

/// Becomes the owner of an ASM2464 that is a disk to the OS, and says whether it runs its ROM
/// or stock firmware.
pub(crate) fn claim_storage(port: Port, options: &Options) -> Result<(Scsi, Firmware)> {
    let seems = firmware_at(&port)?;
    if seems == Firmware::Asm236x {
        return Err(cannot_drive(&port, seems));
    }
    let mut scsi = Scsi::claim(port, options.detach_storage)?;
    match stock::probe(&mut scsi, seems)? {
        Firmware::Asm236x => Err(cannot_drive(scsi.port(), Firmware::Asm236x)),
        firmware => Ok((scsi, firmware)),
    }
}

/// A protocol for reading the chip's state while another process may own it.
pub(crate) fn observe(port: Port) -> Result<Box<dyn Protocol>> {
    match firmware_at(&port)? {
        Firmware::Field | Firmware::Usbpci => Ok(Box::new(Field::observe(port))),
        // It answers only on its bulk endpoints, so it cannot be watched beside an owner.
        Firmware::Stock | Firmware::RomOrStock => claim(port, &Options::default()),
        firmware => Err(cannot_drive(&port, firmware)),
    }
}

fn cannot_drive(port: &Port, firmware: Firmware) -> Error {
    let location = &port.info().location;
    if firmware == Firmware::Asm236x {
        return Error::unsupported(Layer::Bridge, format!("{location} is an ASM236x"))
            .advise("that chip is not supported; use an ASM2464PD");
    }
    Error::unsupported(Layer::Bridge, format!("{location} runs the {firmware}"))
        .advise("flash the field firmware with `usbpci firmware flash`")
}
