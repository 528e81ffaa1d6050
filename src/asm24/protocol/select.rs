//! Picking the protocol that a bridge's firmware speaks.

use super::extensions;
use super::field::Field;
use super::interface::Protocol;
use super::lists::Lists;
use super::relayed::Relayed;
use super::scsi::Scsi;
use super::stock::{self, Stock};
use crate::asm24::options::Options;
use crate::asm24::wire::identity::{Firmware, is_nameless_dock};
use crate::text::printable;
use crate::usb::Port;
use crate::{Error, Layer, Result};

/// What runs on the device at `port`, or an error if it is no bridge.
pub(crate) fn firmware_at(port: &Port) -> Result<Firmware> {
    let info = port.info();
    Firmware::of(info).ok_or_else(|| {
        if is_nameless_dock(info) {
            let message =
                format!("{} has a dock's IDs, but its name cannot be read", info.location);
            return Error::unsupported(Layer::Bridge, message).advise("run `usbpci doctor`");
        }
        let message =
            format!("{} (\"{}\") is no ASM24xx bridge", info.location, printable(&info.product));
        Error::unsupported(Layer::Bridge, message).advise("`usbpci list` shows the bridges")
    })
}

/// Becomes the owner of the bridge and picks the protocol that its firmware speaks.
pub(crate) fn claim(port: Port, options: &Options) -> Result<Box<dyn Protocol>> {
    match firmware_at(&port)? {
        Firmware::Field | Firmware::Usbpci => Ok(claim_relayed(port, options)?),
        Firmware::Stock | Firmware::RomOrStock => match claim_storage(port, options)? {
            (scsi, Firmware::Stock) => Ok(Box::new(Stock::new(scsi))),
            (mut scsi, firmware) => Err(cannot_drive(scsi.port(), firmware)),
        },
        firmware => Err(cannot_drive(&port, firmware)),
    }
}

/// Becomes the owner of a bridge that takes the field requests.
pub(crate) fn claim_relayed(port: Port, options: &Options) -> Result<Box<dyn Relayed>> {
    let takes_lists = extensions::takes_lists(port.info()) && !options.field_requests;
    let field = Field::claim(port, options)?;
    Ok(if takes_lists { Box::new(Lists::new(field, options)) } else { Box::new(field) })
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
