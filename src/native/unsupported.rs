//! Systems that do not let a program drive a card in a slot.

#[cfg(target_os = "macos")]
pub(super) use super::macos::scan;
use super::{Access, Driver, Rebound};
use crate::pci::Address;
use crate::{Error, Layer, PciDevice, Result};

const ADVICE: &str = if cfg!(target_os = "macos") {
    "install the TinyGPU driver and select its socket with unix:PATH"
} else {
    "use a USB bridge, or run `usbpci serve` on a Linux machine and select it with tcp:"
};

fn refusal(doing: impl std::fmt::Display) -> Error {
    Error::unsupported(Layer::Native, format!("{doing} needs Linux")).advise(ADVICE)
}

#[cfg(not(target_os = "macos"))]
pub(super) fn scan() -> Result<Vec<super::HostFunction>> {
    Err(refusal("listing this machine's PCI functions"))
}

pub(super) fn inspect(address: Address, _: bool) -> Result<Box<dyn PciDevice>> {
    Err(refusal(format_args!("reading the config space of {address}")))
}

pub(super) fn open(address: Address, _: Access) -> Result<Box<dyn PciDevice>> {
    Err(refusal(format_args!("opening {address} through pci: or vfio:")))
}

pub(super) fn rebind(address: Address, _: Driver, _: bool) -> Result<Rebound> {
    Err(refusal(format_args!("changing the driver of {address}")))
}
