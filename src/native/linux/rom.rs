//! Expansion ROMs, which the kernel maps for the time of a read.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rustix::io::Errno;
use vfio_bindings::bindings::vfio::VFIO_PCI_ROM_REGION_INDEX;

use super::sysfs::{Node, file_error};
use super::vfio_ioctl as ioctl;
use crate::pci::{LARGEST_ROM, no_rom};
use crate::{Error, Layer, Result};

/// sysfs gives the chain of images and no more.
pub(super) fn through_sysfs(node: &Node) -> Result<Vec<u8>> {
    if !node.path.join("rom").exists() {
        return Err(no_rom(node.address));
    }
    // A ROM answers only while memory decoding is on, which it may not be without a driver.
    if node.driver().is_some() || node.read("enable")? != "0" {
        return read_enabled(node);
    }
    node.write("enable", "1")?;
    let rom = read_enabled(node);
    node.write("enable", "0").and(rom)
}

fn read_enabled(node: &Node) -> Result<Vec<u8>> {
    let path = node.path.join("rom");
    node.write("rom", "1")?;
    let mut rom = Vec::new();
    let read = File::open(&path).and_then(|file| file.take(LARGEST_ROM).read_to_end(&mut rom));
    // The kernel takes anything but these two bytes for "enable".
    let disabled = node.write("rom", "0\n");
    read.map_err(|cause| match Errno::from_io_error(&cause) {
        Some(Errno::IO) => file_error("reading", &path, cause)
            .advise("the kernel finds no valid image there; check that memory decoding is on"),
        _ => file_error("reading", &path, cause),
    })?;
    disabled.map(|()| rom)
}

pub(super) fn through_vfio(node: &Node, device: &File) -> Result<Vec<u8>> {
    let read = || -> io::Result<_> {
        let region = ioctl::region(device, VFIO_PCI_ROM_REGION_INDEX)?;
        let mut rom = vec![0; region.size.min(LARGEST_ROM) as usize];
        device.read_exact_at(&mut rom, region.offset).map(|()| rom)
    };
    match read() {
        Ok(rom) if rom.is_empty() => Err(no_rom(node.address)),
        rom => rom.map_err(|cause| {
            Error::io(Layer::Native, format_args!("reading the ROM of {}", node.address), cause)
        }),
    }
}
