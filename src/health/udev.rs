//! The udev rule that gives Linux users access: the shipped file, with their choices filled in.

use std::collections::BTreeSet;
use std::path::Path;

use super::linux::{Group, Node};
use crate::usb::DeviceInfo;
use crate::{Error, Layer, Result};

/// The rule's name in `/etc/udev/rules.d`.
pub const FILE_NAME: &str = "70-usbpci.rules";
const SHIPPED: &str = include_str!("../../udev/70-usbpci.rules");
const MARK: &str = "# Managed by `usbpci udev install`";
const ADDITIONS: &str = "# Devices that those options add:\n";
const DEFAULT_GROUP: &str = "plugdev";
const DOCK: &str = "usbpci_dock";
const ENCLOSURE: &str = "usbpci_access";

type Id = (u16, u16);

const ENCLOSURES: [Id; 8] = [
    (0x174c, 0x2461),
    (0x174c, 0x2462),
    (0x174c, 0x2463),
    (0x174c, 0x2464),
    (0x174c, 0x2362),
    (0x174c, 0x2364),
    (0x0bc2, 0xaa1a),
    // ADT-Link's UT3G, as it leaves the factory.
    (0x2065, 0x2463),
];

/// The user's choices.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub(super) group: String,
    pub(super) ids: Vec<Id>,
    pub(super) enclosures: bool,
}

impl Default for Rule {
    fn default() -> Self {
        Self { group: DEFAULT_GROUP.into(), ids: Vec::new(), enclosures: false }
    }
}

/// udev expands `$` and `%` even within quotes, so only portable names are taken.
fn group_name(text: &str) -> Option<String> {
    let name = text.trim();
    let is_portable = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && name.len() <= 32;
    is_portable.then(|| name.into())
}

impl Rule {
    /// A rule that also gives `group` access, covers the devices with these vendor and product
    /// `ids` too, and with `enclosures` lets those users read and erase ASMedia enclosures' disks.
    pub fn new(group: &str, ids: &[(u16, u16)], enclosures: bool) -> Result<Self> {
        let group = group_name(group).ok_or_else(|| {
            Error::invalid(Layer::Input, format!("{group:?} is not the name of a group")).advise(
                "one has up to 32 letters, digits, '_', '-' and '.', and starts with a letter",
            )
        })?;
        Ok(Self { group, ids: ids.into(), enclosures })
    }

    /// The group whose members get access without sitting at the machine.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// Whether this machine's `/etc/group` has that group.
    pub fn group_exists(&self) -> bool {
        Group::all(Path::new("/")).iter().any(|known| known.name == self.group)
    }

    /// The contents of the file.
    pub fn text(&self) -> String {
        let line = |(vendor, product): Id, label: &str| {
            let ids =
                format!(r#"ATTR{{idVendor}}=="{vendor:04x}", ATTR{{idProduct}}=="{product:04x}""#);
            format!("{ids}, GOTO=\"{label}\"\n")
        };
        let mut additions = ADDITIONS.to_owned();
        additions.extend(BTreeSet::from_iter(&self.ids).into_iter().map(|&id| line(id, DOCK)));
        if self.enclosures {
            additions.extend(ENCLOSURES.map(|id| line(id, ENCLOSURE)));
        }
        let assign = |group| format!("GROUP=\"{group}\"");
        SHIPPED.replace(ADDITIONS, &additions).replace(&assign(DEFAULT_GROUP), &assign(&self.group))
    }

    /// The choices with which `text` was made.
    pub fn of(text: &str) -> Self {
        let additions = text.split_once(ADDITIONS.trim_end()).map_or("", |(_, rest)| rest);
        let added = |label| device_lines(additions).filter(move |(_, line)| line.contains(label));
        let group = active_lines(text).find_map(|line| group_name(value(line, "GROUP=")?));
        Self {
            group: group.unwrap_or(DEFAULT_GROUP.into()),
            ids: added(DOCK).map(|(id, _)| id).collect(),
            enclosures: added(ENCLOSURE).next().is_some(),
        }
    }

    /// The options of `usbpci udev install` for this rule, each after a space. None needs quoting.
    pub fn options(&self) -> String {
        let group = (self.group != DEFAULT_GROUP).then(|| format!(" --group {}", self.group));
        let ids =
            self.ids.iter().map(|(vendor, product)| format!(" --id {vendor:04x}:{product:04x}"));
        group
            .into_iter()
            .chain(ids)
            .chain(self.enclosures.then(|| " --enclosures".into()))
            .collect()
    }
}

/// Whether the tool may replace or remove a file with this text.
pub fn is_ours(text: &str) -> bool {
    text.trim_start_matches('\u{feff}').starts_with(MARK)
}

/// Whether the rule in `text` gives access to `device`.
pub(super) fn covers(text: &str, device: &DeviceInfo) -> bool {
    device_lines(text).any(|(id, line)| {
        let is_named = |name: &str| device.product.starts_with(name.trim_end_matches('*'));
        id == (device.vendor_id, device.product_id)
            && value(line, "ATTR{product}==")
                .is_none_or(|name| is_named(name) && device.has_uas != Some(true))
    })
}

/// Whether udev runs on this machine.
pub fn is_running() -> bool {
    is_running_at(Path::new("/"))
}

/// This is libudev's own test.
pub(super) fn is_running_at(root: &Path) -> bool {
    root.join("run/udev/control").exists()
}

/// The device's file under `/dev`, and whether this process may open it. Only Linux has one.
pub fn node(device: &DeviceInfo) -> Option<(String, bool)> {
    Node::gather(Path::new("/"), device).map(|node| (node.path, node.is_accessible))
}

/// The vendor IDs that the rule in `text` matches.
pub fn vendors(text: &str) -> impl Iterator<Item = u16> {
    device_lines(text).map(|((vendor, _), _)| vendor)
}

fn active_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim_start().starts_with('#'))
}

fn device_lines(text: &str) -> impl Iterator<Item = (Id, &str)> {
    active_lines(text).filter_map(|line| {
        let number = |key| u16::from_str_radix(value(line, key)?, 16).ok();
        Some(((number("{idVendor}==")?, number("{idProduct}==")?), line))
    })
}

/// The quoted text after `key`.
fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_once(key)?.1.split('"').nth(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_are_read_back_from_the_text() {
        let rule = Rule { group: "gpu".into(), ids: vec![(0x1234, 0xabcd)], enclosures: true };
        for rule in [rule, Rule::default()] {
            assert_eq!(Rule::of(&rule.text()), rule);
            assert_eq!(Rule::of(&rule.text().replace('\n', "\r\n")), rule);
        }
    }

    #[test]
    fn the_rom_is_covered_and_an_enclosure_with_its_ids_is_not() {
        let mut device = DeviceInfo::default();
        (device.vendor_id, device.product_id) = (0x174c, 0x2463);
        let opted_in = Rule { enclosures: true, ..Rule::default() }.text();
        for (product, has_uas, by_default) in
            [("AS2462", false, true), ("AS2462", true, false), ("ASM246X", false, false)]
        {
            (device.product, device.has_uas) = (product.into(), Some(has_uas));
            assert_eq!(covers(SHIPPED, &device), by_default, "{device:?}");
            assert!(covers(&opted_in, &device));
        }
    }
}
