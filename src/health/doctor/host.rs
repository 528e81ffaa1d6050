//! Facts about what stands between this process and the bridge.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::asm24;
use crate::health::linux::{Group, Node, USB_DEVICES, entries, hex, text};
use crate::health::udev::{self, Rule};
use crate::usb::DeviceInfo;

/// In the order in which udev prefers files of one name.
const RULE_DIRECTORIES: [&str; 5] = ["etc", "run", "usr/local/lib", "usr/lib", "lib"];
const MASS_STORAGE: u8 = 0x08;

/// What is there when the wanted bridge is not.
#[derive(Debug, Serialize)]
pub struct Surroundings {
    /// Unknown except on Linux.
    pub has_usb: Option<bool>,
    /// Windows may not list a device that has no driver.
    pub hides_driverless: bool,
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
            hides_driverless: cfg!(windows),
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
        let functions = crate::native::scan().unwrap_or_default().into_iter();
        functions.map(|f| (f.address.to_string(), Some(f.vendor), Some(f.device))).collect()
    } else {
        let functions = entries(root.join("sys/bus/pci/devices")).into_iter();
        functions.map(|(name, at)| (name, hex(at.join("vendor")), hex(at.join("device")))).collect()
    };
    let ports =
        functions.into_iter().filter(|f| matches!(f, (_, Some(0x1b21), Some(0x2461..=0x2464))));
    ports.map(|(address, ..)| format!("PCI function {address}")).collect()
}

/// Everything that decides whether this user gets at a device.
#[derive(Debug, Serialize)]
pub struct Access {
    pub rule_file: Option<String>,
    pub rule_covers_device: bool,
    /// The choices in the rule file, or the default ones.
    #[serde(skip)]
    pub rule: Rule,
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
        let files = RULE_DIRECTORIES.map(|top| format!("{top}/udev/rules.d/{}", udev::FILE_NAME));
        let found =
            files.iter().find_map(|file| Some((format!("/{file}"), text(root.join(file))?)));
        let (rule_file, rule_text) = found.unzip();
        let rule_text = rule_text.unwrap_or_default();
        let rule = Rule::of(&rule_text);

        let status = text(root.join("proc/self/status")).unwrap_or_default();
        let numbers = |key| {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            line.split_whitespace().filter_map(|number| number.parse::<u32>().ok())
        };
        let user = numbers("Uid:").next().and_then(|uid| user_name(root, uid));
        let group = Group::all(root).into_iter().find(|group| group.name == rule.group);
        Self {
            rule_file,
            rule_covers_device: udev::covers(&rule_text, device),
            rule,
            udev_runs: udev::is_running_at(root),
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
