//! Taking a function from its kernel driver, and giving it back.

use std::fs::File;

use super::sysfs::{self, Node, busy};
use super::{disks, vfio};
use crate::native::{Driver, Rebound};
use crate::{Error, ErrorKind, Layer, Result};

/// An override that names no driver keeps a module that loads later from taking the function.
const NO_DRIVER: &str = "none";

pub(super) fn rebind(node: &Node, to: Driver, remove_siblings: bool) -> Result<Rebound> {
    if to == Driver::Kernel && remove_siblings {
        let message = "giving a function back to the kernel restores its siblings";
        return Err(Error::invalid(Layer::Input, message).advise("do not ask to remove them"));
    }
    let previous = node.driver();
    let has_vfio = previous.as_deref() == Some(vfio::DRIVER);
    let (wanted, leaves_driver) = match to {
        Driver::Kernel => ("", has_vfio),
        Driver::None => (NO_DRIVER, previous.is_some()),
        Driver::Vfio => (vfio::DRIVER, previous.is_some() && !has_vfio),
    };
    let siblings = if remove_siblings { node.siblings() } else { Vec::new() };

    let _owner = if leaves_driver { claim(node)? } else { node.lock()? };
    let _siblings = siblings.iter().map(claim).collect::<Result<Vec<_>>>()?;
    if to == Driver::Vfio {
        vfio::check_available(node)?;
    }

    let old_override = node.read("driver_override")?;
    node.write("driver_override", wanted)?;
    if let Err(error) = switch(node, to, leaves_driver) {
        let old_override = if old_override == "(null)" { "" } else { &old_override };
        return Err(match node.write("driver_override", old_override).and_then(|()| probe(node)) {
            Ok(()) => error,
            Err(_) => error.advise(format!("give it back with `usbpci bind {}`", node.address)),
        });
    }
    for sibling in &siblings {
        sibling.write("remove", "1")?;
    }
    if to == Driver::Kernel {
        node.write("rescan", "1")?;
    }
    let removed = siblings.iter().map(|sibling| sibling.address).collect();
    Ok(Rebound { address: node.address, previous, driver: node.driver(), removed })
}

/// Locks a function that is about to lose its driver, if nothing depends on it.
fn claim(node: &Node) -> Result<File> {
    let lock = node.lock()?;
    if node.is_bridge() {
        let message = format!("{} is a bridge, which the system depends on", node.address);
        return Err(Error::invalid(Layer::Native, message).advise("choose the card below it"));
    }
    disks::check_unused(node)?;
    // The kernel would wait for ever for that program to let go.
    if node.driver().as_deref() == Some(vfio::DRIVER) && vfio::group_is_open(node) {
        return Err(busy(format!("a program has the IOMMU group of {} open", node.address))
            .advise("stop that program or virtual machine first"));
    }
    Ok(lock)
}

fn switch(node: &Node, to: Driver, leaves_driver: bool) -> Result<()> {
    if leaves_driver {
        node.write("driver/unbind", &node.address.to_string())?;
    }
    if to != Driver::None {
        probe(node)?;
    }
    if to == Driver::Vfio && node.driver().as_deref() != Some(vfio::DRIVER) {
        let message = format!("{} did not take {}", vfio::DRIVER, node.address);
        return Err(Error::new(Layer::Native, ErrorKind::Device, message).advise("see `dmesg`"));
    }
    Ok(())
}

fn probe(node: &Node) -> Result<()> {
    sysfs::write(&node.host.path("sys/bus/pci/drivers_probe"), &node.address.to_string())
}

#[cfg(test)]
mod tests {
    use super::super::fake::Fake;
    use super::*;

    fn card() -> (Fake, Node, Node) {
        let fake = Fake::new();
        let gpu = fake.function("00:01.0/01:00.0", 0x030000);
        let sibling = fake.function("00:01.0/01:00.1", 0x0c0330);
        fake.bind(&gpu, "amdgpu");
        (fake, gpu, sibling)
    }

    fn is_untouched(gpu: &Node, sibling: &Node) -> bool {
        [gpu.read("driver/unbind"), gpu.read("driver_override"), sibling.read("remove")]
            .into_iter()
            .all(|text| text.unwrap().is_empty())
    }

    #[test]
    fn siblings_are_removed_only_on_request() {
        for (remove, written) in [(false, ""), (true, "1")] {
            let (_fake, gpu, sibling) = card();
            let done = rebind(&gpu, Driver::None, remove).unwrap();
            assert_eq!(done.removed.len(), usize::from(remove));
            assert_eq!(gpu.read("driver/unbind").unwrap(), "0000:01:00.0");
            assert_eq!(sibling.read("remove").unwrap(), written);
        }
    }

    #[test]
    fn a_mounted_disk_behind_a_sibling_stops_everything() {
        let (fake, gpu, sibling) = card();
        fake.disk(sibling.path.join("usb3/3-1/block"), "sda", "8:0");
        fake.file("proc/self/mountinfo", "1 0 8:0 / /media rw - vfat /dev/sda rw");
        assert_eq!(rebind(&gpu, Driver::None, true).unwrap_err().kind(), ErrorKind::Busy);
        assert!(is_untouched(&gpu, &sibling));
    }

    #[test]
    fn open_functions_bridges_and_missing_vfio_are_refused() {
        let (fake, gpu, sibling) = card();
        let error = rebind(&gpu, Driver::Vfio, true).unwrap_err();
        assert!(error.to_string().contains("modprobe vfio-pci"), "{error}");
        let port = gpu.parent().unwrap();
        fake.bind(&port, "pcieport");
        assert!(rebind(&port, Driver::None, false).unwrap_err().message().contains("is a bridge"));
        let _owner = sibling.lock().unwrap();
        assert_eq!(rebind(&gpu, Driver::None, true).unwrap_err().kind(), ErrorKind::Busy);
        assert!(is_untouched(&gpu, &sibling));
    }

    #[test]
    fn a_failed_bind_hands_the_function_back() {
        let (fake, gpu, _) = card();
        fake.file("sys/bus/pci/drivers/vfio-pci/bind", "");
        fake.link(gpu.path.join("iommu_group"), "sys/kernel/iommu_groups/7");
        gpu.write("driver_override", "(null)").unwrap();
        assert!(rebind(&gpu, Driver::Vfio, false).unwrap_err().message().contains("did not take"));
        assert_eq!(gpu.read("driver_override").unwrap(), "");
    }
}
