//! Facts about this machine, from Linux's files below a root that tests replace.
//!
//! Every file is optional: what cannot be read is simply not known.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use crate::usb::DeviceInfo;

pub const USB_DEVICES: &str = "sys/bus/usb/devices";

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).trim().into())
}

pub fn hex(path: impl AsRef<Path>) -> Option<u16> {
    u16::from_str_radix(text(path)?.trim_start_matches("0x"), 16).ok()
}

/// The names and paths in a directory, in order.
pub fn entries(directory: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let found = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        found.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort();
    entries
}

fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_string_lossy().into())
}

/// The kernel, the distribution and the USB host controllers.
pub fn describe(root: &Path) -> Value {
    let Some(kernel) = text(root.join("proc/sys/kernel/osrelease")) else { return Value::Null };
    let release = text(root.join("etc/os-release")).unwrap_or_default();
    let distribution = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let buses =
        entries(root.join(USB_DEVICES)).into_iter().filter(|(name, _)| name.starts_with("usb"));
    let buses = buses.map(|(name, hub)| {
        let [vendor, device] = ["../vendor", "../device"].map(|file| text(hub.join(file)));
        let (driver, speed) = (link_name(hub.join("../driver")), text(hub.join("speed")));
        json!({ "bus": name, "vendor": vendor, "device": device, "driver": driver, "mbit_per_s": speed })
    });
    json!({
        "kernel": kernel,
        "distribution": distribution.map(|name| name.trim_matches('"')),
        "usbfs_memory_mb": text(root.join("sys/module/usbcore/parameters/usbfs_memory_mb")),
        "usb_buses": buses.collect::<Vec<_>>(),
    })
}

/// A USB device's file under /dev.
#[derive(Debug, Serialize)]
pub struct Node {
    pub path: String,
    /// The permission bits, unless the file is missing.
    pub mode: Option<u32>,
    pub gid: Option<u32>,
    /// Whether this process may read and write it.
    pub is_accessible: bool,
    pub autosuspends: bool,
    /// The driver of interface 0. `usbfs` stands for a process.
    pub driver: Option<String>,
}

impl Node {
    /// `None` for a simulated device, and on other systems.
    pub fn gather(root: &Path, device: &DeviceInfo) -> Option<Self> {
        let port = device.location.strip_prefix("usb:")?;
        let sysfs = root.join(USB_DEVICES).join(port);
        let number = |file| text(sysfs.join(file))?.parse::<u16>().ok();
        let path = format!("dev/bus/usb/{:03}/{:03}", number("busnum")?, number("devnum")?);
        let (mode, gid, is_accessible) = permissions(&root.join(&path));
        Some(Self {
            path: format!("/{path}"),
            mode,
            gid,
            is_accessible,
            autosuspends: text(sysfs.join("power/control")).as_deref() == Some("auto"),
            driver: link_name(sysfs.join(format!("{port}:1.0/driver"))),
        })
    }
}

/// Asks the kernel, which knows about ACLs, without opening the device and so waking it.
#[cfg(unix)]
fn permissions(path: &Path) -> (Option<u32>, Option<u32>, bool) {
    use rustix::fs::{Access, access};
    use std::os::unix::fs::MetadataExt;
    let (mode, gid) = fs::metadata(path).ok().map(|file| (file.mode() & 0o777, file.gid())).unzip();
    (mode, gid, access(path, Access::READ_OK | Access::WRITE_OK).is_ok())
}

#[cfg(not(unix))]
fn permissions(_: &Path) -> (Option<u32>, Option<u32>, bool) {
    (None, None, false)
}

/// A line of /etc/group.
#[derive(Debug)]
pub struct Group {
    pub name: String,
    pub gid: u32,
    pub members: Vec<String>,
}

impl Group {
    pub fn all(root: &Path) -> Vec<Self> {
        let file = text(root.join("etc/group")).unwrap_or_default();
        let groups = file.lines().filter_map(|line| {
            let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..] else {
                return None;
            };
            let members = members.split(',').map(String::from).collect();
            Some(Self { name: name.into(), gid: gid.parse().ok()?, members })
        });
        groups.collect()
    }
}
