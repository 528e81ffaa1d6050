//! An open function: what its device, regions, buffers and interrupts share.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX;

use super::bus_space::BusSpace;
use super::dma::Retired;
use super::sysfs::{self, Node, busy};
use super::vfio::{self, Group};
use super::volatile::barrier;
use super::{peers, physical, vfio_ioctl};
use crate::device::{Identity, check_config_range};
use crate::native::Access;
use crate::pci::{CapabilityId, find_capability};
use crate::{Error, ErrorKind, Layer, Result};

const COMMAND: u16 = 0x04;
const MEMORY_DECODING: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const D3: u32 = 3;

pub(super) struct Card {
    pub(super) node: Node,
    pub(super) identity: Identity,
    /// sysfs's `config`, or the VFIO device.
    pub(super) file: File,
    /// Where configuration space is in `file`, and its size.
    config: (u64, u64),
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
        let function = node.describe()?;
        check_driver(&node, access)?;
        let (scheme, group) = match access {
            Access::Sysfs => ("pci", None),
            _ => ("vfio", Some(Group::open(&node, access == Access::VfioNoIommu)?)),
        };
        let failed = |cause| Error::io(Layer::Native, format!("opening {}", node.address), cause);
        let (file, config) = match &group {
            Some(group) => {
                let file = group.open_device(&node)?;
                let region = vfio_ioctl::region(&file, VFIO_PCI_CONFIG_REGION_INDEX);
                region.map(|it| (file, (it.offset, it.size))).map_err(|e| failed(e.into()))?
            }
            None => {
                let file = sysfs::open_read_write(&node.path.join("config"))?;
                file.metadata().map(|it| (file, (0, it.len()))).map_err(failed)?
            }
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
            identity: Identity::new(
                location,
                node.address,
                function.vendor,
                function.device,
                function.class,
            ),
            node,
            file,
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
        let power = find_capability(|offset| card.dword(offset), CapabilityId::POWER)?;
        card.power_control = power.map(|capability| capability.offset + 4);
        card.change_command(MEMORY_DECODING, BUS_MASTER)?;
        let card = Arc::new(card);
        peers::register(&card);
        Ok(card)
    }

    pub(super) fn can_dma(&self) -> bool {
        self.translation.is_ok()
    }

    pub(super) fn bus_space(&self) -> Result<Arc<BusSpace>> {
        self.translation.clone()?.map_or_else(|| BusSpace::physical(&self.node.host), Ok)
    }

    /// Conventional PCI has no extended space, which then reads as all ones.
    pub(super) fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        let (present, absent) = data.split_at_mut(self.present(offset, data.len()));
        absent.fill(0xff);
        barrier();
        self.file.read_exact_at(present, self.config.0 + u64::from(offset)).map_err(|cause| {
            let error = self.config_error("reading", offset, cause);
            match error.kind() {
                // The file seems to end after the header for those who may not see more.
                ErrorKind::Disconnected if self.node.path.exists() => {
                    error.with_kind(ErrorKind::PermissionDenied).advise("run as root")
                }
                _ => error,
            }
        })
    }

    pub(super) fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        let present = &data[..self.present(offset, data.len())];
        self.reconfigure(|| {
            let written = self.file.write_all_at(present, self.config.0 + u64::from(offset));
            written.map_err(|cause| self.config_error("writing", offset, cause))
        })
    }

    /// Runs something that may turn the BARs off or on, while VFIO's mappings of them wait.
    pub(super) fn reconfigure(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut decoding = self.decoding.write().unwrap_or_else(PoisonError::into_inner);
        barrier();
        let outcome = change();
        if self.group.is_some() {
            let is_awake = |control| self.dword(control).is_ok_and(|state| state & D3 != D3);
            *decoding = self.dword(COMMAND).is_ok_and(|command| command & MEMORY_DECODING != 0)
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
        if self.dword(COMMAND)? != u32::MAX {
            return Ok(());
        }
        let message = format!("{} no longer answers", self.node.address);
        Err(Error::new(Layer::Native, ErrorKind::Disconnected, message).advise("see `dmesg`"))
    }

    pub(super) fn is_bus_master(&self) -> bool {
        self.dword(COMMAND).map_or(true, |command| command & BUS_MASTER != 0)
    }

    pub(super) fn dword(&self, offset: u16) -> Result<u32> {
        let mut bytes = [0; 4];
        self.read_config(offset, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    pub(super) fn change_command(&self, set: u32, clear: u32) -> Result<()> {
        let command = (self.dword(COMMAND)? & !clear | set) as u16;
        self.write_config(COMMAND, &command.to_le_bytes())?;
        self.flush()
    }

    fn present(&self, offset: u16, len: usize) -> usize {
        len.min(self.config.1.saturating_sub(offset.into()) as usize)
    }

    fn config_error(&self, doing: &str, offset: u16, cause: std::io::Error) -> Error {
        let doing = format!("{doing} config space of {} at {offset:#x}", self.node.address);
        locked_down(Error::io(Layer::Native, doing, cause))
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
        peers::close_routes(self.node.address);
    }
}

/// Explains a refusal that even root can get.
pub(super) fn locked_down(error: Error) -> Error {
    match error.kind() {
        ErrorKind::PermissionDenied => {
            error.advise("run as root; with Secure Boot the kernel allows only vfio:")
        }
        _ => error,
    }
}

fn check_driver(node: &Node, access: Access) -> Result<()> {
    let address = node.address;
    if node.is_bridge() {
        return Err(Error::invalid(Layer::Native, format!("{address} is a bridge, not a card"))
            .advise("see `usbpci list --native`"));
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
        assert_eq!(card.dword(0x100).unwrap(), u32::MAX);
        card.change_command(BUS_MASTER, 0).unwrap();
        drop(card);
        assert_eq!(std::fs::read(node.path.join("config")).unwrap()[4], 0b010);
        assert_eq!(node.read("enable").unwrap(), "0");
    }
}
