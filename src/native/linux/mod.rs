//! Linux: sysfs and VFIO.

mod binding;
mod block;
mod bus_space;
mod card;
mod config;
mod device;
mod disks;
mod dma;
#[cfg(test)]
mod fake;
mod interrupts;
mod iova;
mod observer;
mod peers;
mod physical;
mod region;
mod reshape;
mod rom;
mod routes;
mod sysfs;
mod vfio;
mod vfio_ioctl;
mod window;

use super::{Access, Driver, HostFunction, Rebound};
use crate::pci::Address;
use crate::{PciDevice, Result};
use sysfs::Host;

pub(super) fn scan() -> Result<Vec<HostFunction>> {
    Host::real().scan()
}

pub(super) fn inspect(address: Address, may_write: bool) -> Result<Box<dyn PciDevice>> {
    Ok(Box::new(observer::Observer::open(&Host::real().node(address)?, may_write)?))
}

pub(super) fn open(address: Address, access: Access) -> Result<Box<dyn PciDevice>> {
    let card = card::Card::open(Host::real().node(address)?, access)?;
    peers::register(&card);
    Ok(Box::new(device::Device(card)))
}

pub(super) fn rebind(address: Address, to: Driver, remove_siblings: bool) -> Result<Rebound> {
    binding::rebind(&Host::real().node(address)?, to, remove_siblings)
}
