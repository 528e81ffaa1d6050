//! VFIO groups and their IOMMU mappings.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use rustix::io::Errno;
use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX;

use super::config::Config;
use super::iova::Iovas;
use super::sysfs::{self, Node, busy};
use super::vfio_ioctl::{self as ioctl, Rights};
use crate::sync::lock;
use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

pub(super) const DRIVER: &str = "vfio-pci";

/// The kernel lets a group be opened once, so the functions in it share it.
static OPEN_GROUPS: Mutex<BTreeMap<PathBuf, Weak<Group>>> = Mutex::new(BTreeMap::new());

/// An IOMMU group in a container of its own.
pub(super) struct Group {
    pub(super) file: File,
    container: File,
    iovas: Mutex<Iovas>,
}

impl Group {
    pub(super) fn open(node: &Node, no_iommu: bool) -> Result<Arc<Self>> {
        let path = group_file(node, no_iommu)?;
        let mut groups = lock(&OPEN_GROUPS);
        if let Some(group) = groups.get(&path).and_then(Weak::upgrade) {
            return Ok(group);
        }
        let file = sysfs::open_read_write(&path).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => error.advise("`chown` it to this user, or run as root"),
            ErrorKind::Busy => error.advise("stop the program or virtual machine that has it open"),
            _ => error,
        })?;
        let failed = |errno| {
            Error::io(
                Layer::Native,
                format_args!("setting up the IOMMU for {}", node.address),
                errno,
            )
        };
        if !ioctl::is_viable(&file).map_err(failed)? {
            return Err(shared_group(node));
        }
        let container = sysfs::open_read_write(&node.host.path("dev/vfio/vfio"))?;
        ioctl::attach(&file, &container, no_iommu).map_err(|errno| match errno {
            Errno::PERM => failed(errno).advise("enable interrupt remapping; `dmesg` says more"),
            Errno::NODEV => failed(errno).advise("run `modprobe vfio_iommu_type1`"),
            _ => failed(errno),
        })?;
        let group = Arc::new(Self { file, container, iovas: Iovas::for_group_of(node).into() });
        groups.insert(path, Arc::downgrade(&group));
        Ok(group)
    }

    pub(super) fn open_device(&self, node: &Node) -> Result<Config> {
        let name = CString::new(node.address.to_string()).unwrap_or_default();
        let open = || {
            let file = ioctl::open_device(&self.file, &name)?;
            let region = ioctl::region(&file, VFIO_PCI_CONFIG_REGION_INDEX)?;
            Ok(Config::new(node, file, region.offset, region.size))
        };
        open().map_err(|errno: Errno| {
            Error::io(Layer::Native, format_args!("opening {} through VFIO", node.address), errno)
        })
    }

    /// Maps whole pages of this process at free bus addresses.
    pub(super) fn map(
        self: &Arc<Self>,
        addresses: Range<usize>,
        align: usize,
        rights: Rights,
    ) -> Result<Mapping> {
        let len = addresses.len() as u64;
        let align = align.max(rustix::param::page_size()) as u64;
        let iova = lock(&self.iovas).allocate(len, align).ok_or_else(|| {
            let message = format!("no {} of bus addresses are free at that alignment", Size(len));
            Error::new(Layer::Dma, ErrorKind::OutOfMemory, message).advise("free other buffers")
        })?;
        let mut mapping = self
            .map_with(addresses, iova, rights)
            .inspect_err(|_| lock(&self.iovas).free(iova..iova + len))?;
        mapping.allocated = true;
        Ok(mapping)
    }

    /// Maps at bus addresses that [`map`](Self::map) never uses: those of a BAR.
    pub(super) fn map_at(self: &Arc<Self>, addresses: Range<usize>, iova: u64) -> Result<Mapping> {
        self.map_with(addresses, iova, Rights::ReadAndWrite)
    }

    fn map_with(
        self: &Arc<Self>,
        addresses: Range<usize>,
        iova: u64,
        rights: Rights,
    ) -> Result<Mapping> {
        let len = addresses.len() as u64;
        ioctl::map(&self.container, addresses, iova, rights).map_err(|errno| {
            let error = Error::io(Layer::Dma, format!("mapping {} at {iova:#x}", Size(len)), errno);
            match errno {
                Errno::NOMEM => error.advise("raise the limit on locked memory (`ulimit -l`)"),
                Errno::NOSPC => error
                    .with_kind(ErrorKind::OutOfMemory)
                    .advise("raise vfio_iommu_type1.dma_entry_limit, or use fewer buffers"),
                _ => error,
            }
        })?;
        Ok(Mapping { group: self.clone(), iovas: iova..iova + len, allocated: false })
    }
}

/// Bus addresses that reach this process until they are dropped.
pub(super) struct Mapping {
    pub(super) group: Arc<Group>,
    pub(super) iovas: Range<u64>,
    allocated: bool,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        match ioctl::unmap(&self.group.container, self.iovas.clone()) {
            Ok(()) if self.allocated => lock(&self.group.iovas).free(self.iovas.clone()),
            Ok(()) => {}
            Err(errno) => tracing::warn!("unmapping {:#x?}: {errno}", self.iovas),
        }
    }
}

/// The group's device file, if the group is of the kind that was asked for.
fn group_file(node: &Node, no_iommu: bool) -> Result<PathBuf> {
    let address = node.address;
    let number = node.link("iommu_group").ok_or_else(|| no_group(node))?;
    let unprotected = node.host.path(format!("dev/vfio/noiommu-{number}"));
    match (no_iommu, unprotected.exists()) {
        (false, false) => Ok(node.host.path(format!("dev/vfio/{number}"))),
        (true, true) => Ok(unprotected),
        (false, true) => {
            let message = format!("no IOMMU keeps {address} from reaching all memory");
            Err(Error::unsupported(Layer::Native, message)
                .advise(format!("enable the IOMMU, or accept that with vfio:{address},noiommu")))
        }
        (true, false) => Err(Error::invalid(Layer::Native, format!("{address} has an IOMMU"))
            .advise(format!("select it as vfio:{address}"))),
    }
}

fn no_group(node: &Node) -> Error {
    Error::unsupported(Layer::Native, format!("{} is not behind an IOMMU", node.address)).advise(
        format!("enable it in the BIOS and boot with intel_iommu=on, or use pci:{}", node.address),
    )
}

fn shared_group(node: &Node) -> Error {
    let mut others = node.host.nodes();
    others.retain(|other| {
        other.link("iommu_group") == node.link("iommu_group")
            && other.driver().is_some_and(|driver| driver != DRIVER)
            && !other.is_bridge()
    });
    busy(format!("{} shares its IOMMU group with {}", node.address, sysfs::list(&others)))
        .advise("take those from their drivers with `usbpci unbind`")
}

/// Refuses a function that the VFIO driver could not take.
pub(super) fn check_available(node: &Node) -> Result<()> {
    if !node.host.path("sys/bus/pci/drivers").join(DRIVER).exists() {
        return Err(Error::new(
            Layer::Native,
            ErrorKind::NotFound,
            "the VFIO driver is not loaded",
        )
        .advise("run `modprobe vfio-pci`"));
    }
    let unsafe_mode = node.host.path("sys/module/vfio/parameters/enable_unsafe_noiommu_mode");
    if node.link("iommu_group").is_none() && !sysfs::read(&unsafe_mode).is_ok_and(|on| on == "Y") {
        return Err(no_group(node));
    }
    Ok(())
}

pub(super) fn group_is_open(node: &Node) -> bool {
    let file = group_file(node, false).or_else(|_| group_file(node, true));
    file.and_then(|path| sysfs::open_read_write(&path)).is_err_and(|e| e.kind() == ErrorKind::Busy)
}

#[cfg(test)]
mod tests {
    use super::super::fake::Fake;
    use super::*;

    #[test]
    fn no_iommu_mode_is_used_only_on_request() {
        let fake = Fake::new();
        let node = fake.function("00:02.0", 0x030000);
        assert!(group_file(&node, false).unwrap_err().message().contains("not behind an IOMMU"));
        fake.link(node.path.join("iommu_group"), "sys/kernel/iommu_groups/7");
        assert!(group_file(&node, false).unwrap().ends_with("vfio/7"));
        assert!(group_file(&node, true).is_err());
        fake.file("dev/vfio/noiommu-7", "");
        assert!(group_file(&node, false).unwrap_err().to_string().contains(",noiommu"));
        assert!(group_file(&node, true).unwrap().ends_with("vfio/noiommu-7"));
    }

    #[test]
    fn a_shared_group_names_the_functions_in_the_way() {
        let fake = Fake::new();
        let gpu = fake.function("00:01.0/01:00.0", 0x030000);
        let audio = fake.function("00:01.0/01:00.1", 0x040300);
        for (node, driver) in
            [(&gpu, DRIVER), (&audio, "snd"), (&gpu.parent().unwrap(), "pcieport")]
        {
            fake.link(node.path.join("iommu_group"), "sys/kernel/iommu_groups/7");
            fake.bind(node, driver);
        }
        assert!(shared_group(&gpu).message().ends_with("group with 0000:01:00.1 (snd)"));
    }
}
