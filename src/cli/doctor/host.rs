//! Facts about this machine, from Linux's files below a root that tests replace.
//!
//! Every file is optional: what cannot be read is simply not known.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};
use usbpci::asm24;
use usbpci::usb::DeviceInfo;

use crate::udev::{self, rule};

const USB_DEVICES: &str = "sys/bus/usb/devices";
/// In the order in which udev prefers files of one name.
const RULE_DIRECTORIES: [&str; 5] = ["etc", "run", "usr/local/lib", "usr/lib", "lib"];
const MASS_STORAGE: u8 = 0x08;

fn text(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).trim().into())
}

fn hex(path: impl AsRef<Path>) -> Option<u16> {
    u16::from_str_radix(text(path)?.trim_start_matches("0x"), 16).ok()
}

/// The names and paths in a directory, in order.
fn entries(directory: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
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
pub fn describe_linux(root: &Path) -> Value {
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

/// What is there when the wanted bridge is not.
#[derive(Debug, Serialize)]
pub struct Surroundings {
    /// Unknown except on Linux.
    pub has_usb: Option<bool>,
    pub bridges: usize,
    /// USB disks, any of which may be a bridge under its maker's IDs.
    pub disks: Vec<String>,
    /// USB4 devices and PCI functions that are the chip.
    pub tunnels: Vec<String>,
    /// USB4 devices of other names, which may be too.
    pub other_usb4: Vec<String>,
}

impl Surroundings {
    pub fn gather(root: &Path, devices: &[DeviceInfo]) -> Self {
        let (bridges, others): (Vec<_>, Vec<_>) =
            devices.iter().partition(|device| asm24::identify(device).is_some());
        let disks = others.iter().filter(|device| device.interface_class == MASS_STORAGE);
        let disks = disks.map(|DeviceInfo { location, vendor_id, product_id, product, .. }| {
            format!("{location} ({vendor_id:04x}:{product_id:04x} {product})")
        });
        let (mut tunnels, mut other_usb4) = (Vec::new(), Vec::new());
        for (name, is_chip) in usb4_devices(root) {
            if is_chip { &mut tunnels } else { &mut other_usb4 }.push(name);
        }
        tunnels.extend(chip_ports(root));
        let is_linux = root.join("sys/bus").exists();
        Self {
            has_usb: is_linux.then(|| !entries(root.join(USB_DEVICES)).is_empty()),
            bridges: bridges.len(),
            disks: disks.collect(),
            tunnels,
            other_usb4,
        }
    }
}

/// The name of each, and whether it is known to be the chip.
fn usb4_devices(root: &Path) -> impl Iterator<Item = (String, bool)> {
    // Routers are named DOMAIN-ROUTE, and route 0 is this machine's own.
    let is_device = |name: &str| {
        let route = name.split_once('-').map(|(_, route)| u64::from_str_radix(route, 16));
        matches!(route, Some(Ok(1..)))
    };
    let routers = entries(root.join("sys/bus/thunderbolt/devices")).into_iter();
    routers.filter(move |(name, _)| is_device(name)).map(|(name, path)| {
        let [vendor, model] =
            ["vendor_name", "device_name"].map(|file| text(path.join(file)).unwrap_or_default());
        // tinygrad's flasher gives every dock Gopod's USB4 identity.
        let is_chip = hex(path.join("vendor")) == Some(0x174c)
            || ["ASMedia", "Gopod", "tiny"].iter().any(|maker| vendor.starts_with(maker));
        (format!("USB4 device {name} ({vendor} {model})"), is_chip)
    })
}

/// The chip's PCIe ports on this machine's own bus.
fn chip_ports(root: &Path) -> Vec<String> {
    let functions: Vec<_> = if cfg!(target_os = "macos") && root == Path::new("/") {
        let functions = usbpci::native::scan().unwrap_or_default().into_iter();
        functions.map(|f| (f.address.to_string(), Some(f.vendor), Some(f.device))).collect()
    } else {
        let functions = entries(root.join("sys/bus/pci/devices")).into_iter();
        functions.map(|(name, at)| (name, hex(at.join("vendor")), hex(at.join("device")))).collect()
    };
    let ports =
        functions.into_iter().filter(|f| matches!(f, (_, Some(0x1b21), Some(0x2461..=0x2464))));
    ports.map(|(address, ..)| format!("PCI function {address}")).collect()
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
    members: Vec<String>,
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

/// Everything that decides whether this user gets at a device.
#[derive(Debug, Serialize)]
pub struct Access {
    pub rule_file: Option<String>,
    pub rule_covers_device: bool,
    /// The choices in the rule file, or the default ones.
    #[serde(skip)]
    pub rule: rule::Rule,
    pub udev_runs: bool,
    /// Of the rule's group, if /etc/group has it.
    pub rule_gid: Option<u32>,
    /// Whether /etc/group has the user in the rule's group.
    pub is_listed_in_group: bool,
    /// The groups that this process has.
    pub gids: Vec<u32>,
}

impl Access {
    pub fn gather(root: &Path, device: &DeviceInfo) -> Self {
        let files = RULE_DIRECTORIES.map(|top| format!("{top}/udev/rules.d/{}", rule::FILE_NAME));
        let found =
            files.iter().find_map(|file| Some((format!("/{file}"), text(root.join(file))?)));
        let (rule_file, rule_text) = found.unzip();
        let rule_text = rule_text.unwrap_or_default();
        let rule = rule::Rule::of(&rule_text);

        let status = text(root.join("proc/self/status")).unwrap_or_default();
        let numbers = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse::<u32>().ok())
        };
        let user = numbers("Uid:").next().and_then(|uid| user_name(root, uid));
        let group = Group::all(root).into_iter().find(|group| group.name == rule.group);
        Self {
            rule_file,
            rule_covers_device: rule::covers(&rule_text, device),
            rule,
            udev_runs: udev::is_running(root),
            rule_gid: group.as_ref().map(|group| group.gid),
            is_listed_in_group: group.zip(user).is_some_and(|(g, user)| g.members.contains(&user)),
            gids: numbers("Gid:").take(1).chain(numbers("Groups:")).collect(),
        }
    }
}

fn user_name(root: &Path, uid: u32) -> Option<String> {
    let file = text(root.join("etc/passwd"))?;
    let line = file.lines().find(|line| line.split(':').nth(2) == Some(&uid.to_string()))?;
    line.split(':').next().map(String::from)
}

/// Who has a device's interface.
#[derive(Debug, Default, Serialize)]
pub struct Holder {
    pub driver: Option<String>,
    /// Those with the node open, as far as this user may see them.
    pub processes: Vec<String>,
}

impl Holder {
    pub fn gather(root: &Path, node: &Node) -> Self {
        let is_another = |name: &str| name.parse().is_ok_and(|pid: u32| pid != std::process::id());
        let has_node = |process: &Path| {
            let mut files = entries(process.join("fd")).into_iter();
            files.any(|(_, fd)| fs::read_link(fd).is_ok_and(|file| file == Path::new(&node.path)))
        };
        let processes = entries(root.join("proc")).into_iter();
        let processes = processes.filter(|(pid, path)| is_another(pid) && has_node(path));
        let describe = |(pid, path): (String, PathBuf)| {
            format!("{} (pid {pid})", text(path.join("comm")).unwrap_or_default())
        };
        Self { driver: node.driver.clone(), processes: processes.map(describe).collect() }
    }
}
