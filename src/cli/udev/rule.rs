//! The text of the rule: the shipped file, with the user's choices filled in.

use std::collections::BTreeSet;

use usbpci::text::parse_id_pair;
use usbpci::usb::DeviceInfo;

pub const FILE_NAME: &str = "70-usbpci.rules";
const SHIPPED: &str = include_str!("../../../udev/70-usbpci.rules");
const MARK: &str = "# Managed by `usbpci udev install`";
const ADDITIONS: &str = "# Devices that those options add:\n";
const DEFAULT_GROUP: &str = "plugdev";
const DOCK: &str = "usbpci_dock";
const ENCLOSURE: &str = "usbpci_access";

pub type Id = (u16, u16);

pub const ENCLOSURES: [Id; 7] = [
    (0x174c, 0x2461),
    (0x174c, 0x2462),
    (0x174c, 0x2463),
    (0x174c, 0x2464),
    (0x174c, 0x2362),
    (0x174c, 0x2364),
    (0x0bc2, 0xaa1a),
];

/// The user's choices.
#[derive(Clone, Debug, PartialEq, clap::Args)]
pub struct Rule {
    /// The group whose members get access without sitting at the machine
    #[arg(long, value_name = "NAME", default_value = DEFAULT_GROUP, value_parser = group_name)]
    pub group: String,
    /// Also cover this USB device; may be repeated
    #[arg(long = "id", value_name = "VID:PID", value_delimiter = ',', value_parser = id)]
    pub ids: Vec<Id>,
    /// Also cover ASMedia disk enclosures, which lets those users read and erase their disks
    #[arg(long)]
    pub enclosures: bool,
}

impl Default for Rule {
    fn default() -> Self {
        Self { group: DEFAULT_GROUP.into(), ids: Vec::new(), enclosures: false }
    }
}

/// udev expands `$` and `%` even within quotes, so only portable names are taken.
fn group_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_portable = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && name.len() <= 32;
    is_portable.then(|| name.into()).ok_or(
        "a group's name has up to 32 letters, digits, '_', '-' and '.', and starts with a letter",
    )
}

fn id(text: &str) -> Result<Id, &'static str> {
    parse_id_pair(text).map_err(|_| "write it as lsusb does, like 174c:2463")
}

impl Rule {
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
        let group = active_lines(text).find_map(|line| group_name(value(line, "GROUP=")?).ok());
        Self {
            group: group.unwrap_or(DEFAULT_GROUP.into()),
            ids: added(DOCK).map(|(id, _)| id).collect(),
            enclosures: added(ENCLOSURE).next().is_some(),
        }
    }

    /// The options that make this rule, each after a space. None needs quoting.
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
pub fn covers(text: &str, device: &DeviceInfo) -> bool {
    device_lines(text).any(|(id, line)| {
        let is_named = |name: &str| device.product.starts_with(name.trim_end_matches('*'));
        id == (device.vendor_id, device.product_id)
            && value(line, "ATTR{product}==")
                .is_none_or(|name| is_named(name) && device.has_uas != Some(true))
    })
}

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
