//! Names of devices and classes: built in for known cards, else from the system's `pci.ids`.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::text::printable;

const DATABASES: [&str; 5] = [
    "/usr/share/misc/pci.ids",
    "/usr/share/hwdata/pci.ids",
    "/usr/share/pci.ids",
    "/usr/local/share/pci.ids",
    "/opt/homebrew/share/pci.ids",
];

static SYSTEM: LazyLock<Database> = LazyLock::new(|| {
    let bytes = DATABASES.iter().find_map(|path| std::fs::read(path).ok()).unwrap_or_default();
    Database::parse(&String::from_utf8_lossy(&bytes))
});

/// The vendor's and the device's name.
pub fn device(vendor: u16, device: u16) -> String {
    built_in_device(vendor, device).map_or_else(|| SYSTEM.device(vendor, device), String::from)
}

/// The vendor's name alone, as pciutils gives it.
pub fn vendor(vendor: u16) -> String {
    SYSTEM.name(Section::Vendor(vendor), None).unwrap_or_else(|| format!("Vendor {vendor:04x}"))
}

/// The name of the device with these vendor and device IDs, without its vendor's.
pub fn model((vendor, device): (u16, u16)) -> String {
    let name = SYSTEM.name(Section::Vendor(vendor), Some(device));
    name.unwrap_or_else(|| format!("Device {device:04x}"))
}

/// The name of the board with these `subsystem` IDs around the chip with `ids`.
pub fn subsystem(ids: (u16, u16), subsystem: (u16, u16)) -> String {
    match SYSTEM.name(Section::Boards(ids, subsystem.0), Some(subsystem.1)) {
        Some(name) => name,
        None if subsystem == ids => model(ids),
        None => format!("Device {:04x}", subsystem.1),
    }
}

/// The name of a 24-bit class code.
pub fn class(class: u32) -> String {
    let class = (class >> 8) as u16;
    built_in_class(class).map_or_else(|| SYSTEM.class(class), String::from)
}

fn built_in_device(vendor: u16, device: u16) -> Option<&'static str> {
    Some(match (vendor, device) {
        (0x1b21, 0x2461 | 0x2463 | 0x2464) => "ASMedia ASM246x bridge port",
        (0x1002, 0x1478) => "AMD switch upstream port",
        (0x1002, 0x1479) => "AMD switch downstream port",
        (0x1002, 0x73df) => "AMD Radeon RX 6700 series (Navi 22)",
        (0x1002, 0x744c) => "AMD Radeon RX 7900 series (Navi 31)",
        (0x1002, 0x7550) => "AMD Radeon RX 9070 series (Navi 48)",
        (0x1002, 0x7590) => "AMD Radeon RX 9060 XT (Navi 44)",
        (0x1002, 0xab28 | 0xab30 | 0xab40) => "AMD HDMI/DP audio",
        (0x10de, 0x2204) => "NVIDIA GeForce RTX 3090",
        (0x10de, 0x2d04) => "NVIDIA GeForce RTX 5060 Ti",
        (0x10de, 0x1aef | 0x22eb) => "NVIDIA HDMI/DP audio",
        (0x8086, 0x4fa0 | 0x4fa1) => "Intel switch upstream port",
        (0x8086, 0x4fa4) => "Intel switch downstream port",
        (0x8086, 0x4f90) => "Intel HDMI/DP audio",
        (0x8086, 0x56a1) => "Intel Arc A750",
        (0x8086, 0x56c0) => "Intel Data Center GPU Flex 170",
        (0x144d, 0xa826) => "Samsung PM174X NVMe SSD",
        _ => return None,
    })
}

fn built_in_class(class: u16) -> Option<&'static str> {
    Some(match class {
        0x0106 => "SATA controller",
        0x0108 => "Non-Volatile memory controller",
        0x0200 => "Ethernet controller",
        0x0280 => "Network controller",
        0x0300 => "VGA compatible controller",
        0x0302 => "3D controller",
        0x0380 => "Display controller",
        0x0403 => "Audio device",
        0x0600 => "Host bridge",
        0x0604 => "PCI bridge",
        0x0c03 => "USB controller",
        0x1200 => "Processing accelerators",
        _ => return None,
    })
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Section {
    Vendor(u16),
    Class(u16),
    /// What one subsystem vendor builds around the chip with these IDs.
    Boards((u16, u16), u16),
}

/// What `pci.ids` names: vendors, their devices and their subsystems; classes and subclasses.
struct Database(HashMap<(Section, Option<u16>), String>);

impl Database {
    fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let (id, name) = line.split_once(' ')?;
            Some((u16::from_str_radix(id, 16).ok()?, name.trim().to_owned()))
        };
        let mut names = HashMap::new();
        let (mut section, mut device) = (None, 0);
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some(board) = line.strip_prefix("\t\t") {
                if let (Some(Section::Vendor(vendor)), Some((maker, rest))) =
                    (section, entry(board))
                {
                    let boards = Section::Boards((vendor, device), maker);
                    names.extend(entry(&rest).map(|(id, name)| ((boards, Some(id)), name)));
                }
                continue;
            } else if let Some(nested) = line.strip_prefix('\t') {
                let named = section.zip(entry(nested));
                device = named.as_ref().map_or(0, |(_, (id, _))| *id);
                names.extend(named.map(|(section, (id, name))| ((section, Some(id)), name)));
                continue;
            }
            let named = match line.strip_prefix("C ") {
                Some(class) => entry(class).map(|(id, name)| (Section::Class(id), name)),
                None => entry(line).map(|(id, name)| (Section::Vendor(id), name)),
            };
            section = named.as_ref().map(|(section, _)| *section);
            names.extend(named.map(|(section, name)| ((section, None), name)));
        }
        Self(names)
    }

    fn device(&self, vendor: u16, device: u16) -> String {
        let name = |device| self.name(Section::Vendor(vendor), device);
        match (name(None), name(Some(device))) {
            (Some(vendor), Some(device)) => format!("{vendor} {device}"),
            (Some(vendor), None) => format!("{vendor} Device {device:04x}"),
            (None, _) => format!("Device {vendor:04x}:{device:04x}"),
        }
    }

    fn class(&self, class: u16) -> String {
        let name = |subclass| self.name(Section::Class(class >> 8), subclass);
        name(Some(class & 0xff))
            .or_else(|| name(None).map(|base| format!("{base} [{class:04x}]")))
            .unwrap_or_else(|| format!("Class {class:04x}"))
    }

    fn name(&self, section: Section, entry: Option<u16>) -> Option<String> {
        self.0.get(&(section, entry)).map(|name| printable(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fall_back_level_by_level() {
        let names = Database::parse(
            "# list\r\n1234  Acme\r\n\t0001  Anvil\r\n# note\r\n\t\t1234 0002  Board\r\n\
             \t0003  Rocket\r\n\r\nC 05  Memory controller\r\n\t01  Flash\r\n",
        );
        assert_eq!(names.device(0x1234, 3), "Acme Rocket");
        assert_eq!(names.device(0x1234, 0x1234), "Acme Device 1234");
        assert_eq!(names.name(Section::Boards((0x1234, 1), 0x1234), Some(2)).unwrap(), "Board");
        assert_eq!(names.device(5, 1), "Device 0005:0001");
        assert_eq!(names.class(0x0501), "Flash");
        assert_eq!(names.class(0x0502), "Memory controller [0502]");
        assert_eq!(names.class(0x0700), "Class 0700");
    }
}
