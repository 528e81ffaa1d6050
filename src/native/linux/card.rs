//! An open function: what its device, regions, buffers and interrupts share.

use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use super::block::Retired;
use super::bus_space::BusSpace;
use super::config::Config;
use super::sysfs::{Node, busy};
use super::vfio::{self, Group};
use super::window::Window;
use super::{physical, routes};
use crate::device::volatile::barrier;
use crate::device::{Caching, Identity};
use crate::native::Access;
use crate::pci::registers::{COMMAND, COMMAND_BUS_MASTER, COMMAND_MEMORY};
use crate::pci::{Bar, CapabilityId, find_capability};
use crate::remedy::Remedy;
use crate::{Error, ErrorKind, Layer, Result};

const MEMORY_DECODING: u32 = COMMAND_MEMORY as u32;
const BUS_MASTER: u32 = COMMAND_BUS_MASTER as u32;
const D3: u32 = 3;

pub(super) struct Card {
    pub(super) node: Node,
    pub(super) identity: Identity,
    pub(super) config: Config,
    pub(super) group: Option<Arc<Group>>,
    /// The bus addresses behind an IOMMU, or none for physical ones, or why there is no DMA.
    translation: Result<Option<Arc<BusSpace>>>,
    /// Whether the BARs answer. VFIO kills a process that touches a mapping when they do not.
    decoding: RwLock<bool>,
    power_control: Option<u16>,
    /// Every region holds a clone.
    pub(super) mapped: Arc<()>,
    pub(super) interrupts_enabled: Mutex<bool>,
    pub(super) retired: Mutex<Retired>,
    enabled_by_us: bool,
    _lock: File,
}

impl Card {
    pub(super) fn open(node: Node, access: Access) -> Result<Arc<Self>> {
        let lock = node.lock()?;
        check_driver(&node, access)?;
        let (scheme, group) = match access {
            Access::Sysfs => ("pci", None),
            _ => ("vfio", Some(Group::open(&node, access == Access::VfioNoIommu)?)),
        };
        let config = match &group {
            Some(group) => group.open_device(&node)?,
            None => Config::from_sysfs(&node, true)?,
        };
        let translation = match access {
            Access::Sysfs => physical::check_untranslated(&node).map(|()| None),
            Access::Vfio => Ok(group.clone().map(BusSpace::iommu)),
            Access::VfioNoIommu => Ok(None),
        };
        // Enabling wakes the function. The kernel counts, so a crashed owner's count is reused.
        let enabled_by_us = access == Access::Sysfs && node.read("enable")? == "0";
        if enabled_by_us {
            node.write("enable", "1")?;
        }
        let suffix = if access == Access::VfioNoIommu { ",noiommu" } else { "" };
        let location = format!("{scheme}:{}{suffix}", node.address);
        let mut card = Self {
            identity: node.identity(location)?,
            node,
            config,
            group,
            translation,
            decoding: RwLock::new(false),
            power_control: None,
            mapped: Arc::default(),
            interrupts_enabled: Mutex::default(),
            retired: Mutex::default(),
            enabled_by_us,
            _lock: lock,
        };
        let power = find_capability(|offset| card.config.dword(offset), CapabilityId::POWER)?;
        card.power_control = power.map(|capability| capability.offset + 4);
        card.change_command(MEMORY_DECODING, BUS_MASTER)?;
        Ok(Arc::new(card))
    }

    pub(super) fn can_dma(&self) -> bool {
        self.translation.is_ok()
    }

    pub(super) fn bus_space(&self) -> Result<Arc<BusSpace>> {
        self.translation.clone()?.map_or_else(|| BusSpace::physical(&self.node.host), Ok)
    }

    pub(super) fn open_window(&self, bar: Bar, caching: Caching) -> Result<Window> {
        let vfio_device = self.group.is_some().then_some(&self.config.file);
        Window::open(&self.node, vfio_device, bar, caching)
    }

    pub(super) fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        self.reconfigure(|| self.config.write(offset, data))
    }

    /// Runs something that may turn the BARs off or on, while VFIO's mappings of them wait.
    pub(super) fn reconfigure(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut decoding = self.decoding.write().unwrap_or_else(PoisonError::into_inner);
        barrier();
        let outcome = change();
        if self.group.is_some() {
            let is_awake = |control| self.config.dword(control).is_ok_and(|state| state & D3 != D3);
            *decoding =
                self.config.dword(COMMAND).is_ok_and(|command| command & MEMORY_DECODING != 0)
                    && self.power_control.is_none_or(is_awake);
        }
        outcome
    }

    /// Keeps VFIO's mappings usable while the result is held.
    pub(super) fn keep_decoding(&self) -> Option<RwLockReadGuard<'_, bool>> {
        Some(self.decoding.read().unwrap_or_else(PoisonError::into_inner)).filter(|on| **on)
    }

    /// A read cannot pass earlier writes, so its answer shows that they have arrived.
    pub(super) fn flush(&self) -> Result<()> {
        if self.config.dword(COMMAND)? != u32::MAX {
            return Ok(());
        }
        let message = format!("{} no longer answers", self.node.address);
        Err(Error::new(Layer::Native, ErrorKind::Disconnected, message).advise("see `dmesg`"))
    }

    pub(super) fn is_bus_master(&self) -> bool {
        self.config.dword(COMMAND).map_or(true, |command| command & BUS_MASTER != 0)
    }

    fn change_command(&self, set: u32, clear: u32) -> Result<()> {
        let command = (self.config.dword(COMMAND)? & !clear | set) as u16;
        self.write_config(COMMAND, &command.to_le_bytes())?;
        self.flush()
    }
}

impl Drop for Card {
    /// Stops the card before the fields free its memory.
    fn drop(&mut self) {
        let mut outcome = self.change_command(0, BUS_MASTER);
        if self.enabled_by_us {
            outcome = outcome.and(self.node.write("enable", "0"));
        }
        if let Err(error) = outcome {
            tracing::warn!("closing {}: {error}", self.node.address);
        }
        routes::close(self.node.address);
    }
}

fn check_driver(node: &Node, access: Access) -> Result<()> {
    let address = node.address;
    if node.is_bridge() {
        return Err(Error::invalid(Layer::Native, format!("{address} is a bridge, not a card"))
            .advise(Remedy::ListNativeCards));
    }
    let driver = node.driver();
    let advice = match (access, driver.as_deref()) {
        (Access::Sysfs, None) => return Ok(()),
        (Access::Sysfs, Some(vfio::DRIVER)) => format!("select it as vfio:{address}"),
        (Access::Sysfs, Some(_)) => format!("take it with `usbpci unbind pci:{address}` as root"),
        (_, Some(vfio::DRIVER)) => return Ok(()),
        _ => format!("hand it to VFIO with `usbpci bind vfio:{address}` as root"),
    };
    let error = match driver {
        Some(driver) => busy(format!("{address} belongs to the kernel's {driver} driver")),
        None => {
            Error::new(Layer::Native, ErrorKind::NotFound, format!("VFIO does not have {address}"))
        }
    };
    Err(error.advise(advice))
}

#[cfg(test)]
mod tests {
    use super::super::fake::Fake;
    use super::*;

    #[test]
    fn a_function_is_never_taken_from_its_driver() {
        let fake = Fake::new();
        let node = fake.function("00:02.0", 0x030000);
        fake.bind(&node, "amdgpu");
        for (access, advice) in [(Access::Sysfs, "unbind pci:"), (Access::Vfio, "bind vfio:")] {
            let error = Card::open(node.clone(), access).err().unwrap();
            assert_eq!(error.kind(), ErrorKind::Busy);
            assert!(error.advice().unwrap().contains(advice), "{error}");
        }
        assert_eq!(node.read("driver/unbind").unwrap(), "");
    }

    #[test]
    fn closing_stops_bus_mastering_and_undoes_the_enable() {
        let fake = Fake::new();
        let node = fake.function("00:02.0", 0x030000);
        node.write("enable", "0").unwrap();
        let card = Card::open(node.clone(), Access::Sysfs).unwrap();
        assert_eq!(node.read("enable").unwrap(), "1");
        assert_eq!(card.config.dword(0x100).unwrap(), u32::MAX);
        card.change_command(BUS_MASTER, 0).unwrap();
        drop(card);
        assert_eq!(std::fs::read(node.path.join("config")).unwrap()[4], 0b010);
        assert_eq!(node.read("enable").unwrap(), "0");
    }
}
