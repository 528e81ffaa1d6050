//! Telling from its descriptors what a USB device runs.

use std::fmt;

use crate::usb::DeviceInfo;

const MASS_STORAGE: u8 = 0x08;
const VENDOR_SPECIFIC: u8 = 0xff;

/// What runs on a bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Firmware {
    /// tinygrad's "custom" firmware, which docks ship with.
    Field,
    /// This project's firmware: the field firmware's requests, and command lists.
    Usbpci,
    /// A field build from before April 2026, whose requests differ.
    Outdated,
    /// The field firmware's updater, waiting for an image.
    Bootstub,
    /// ASMedia's disk-enclosure firmware for the ASM2464.
    Stock,
    /// The ASM2464's mask ROM, which runs when the flash holds no valid image.
    Rom,
    /// `Rom` or `Stock`: at USB 2, and on some systems, the descriptors do not say which.
    RomOrStock,
    /// The older ASM236x chip, which is not supported.
    Asm236x,
}

impl Firmware {
    /// Classifies a device that is taken to be a bridge, whatever its IDs, which makers change.
    pub fn of(device: &DeviceInfo) -> Option<Self> {
        let product = device.product.as_str();
        let ids = (device.vendor_id, device.product_id);
        match device.interface_class {
            VENDOR_SPECIFIC => match product {
                "bootstub" => Some(Self::Bootstub),
                "usb" => Some(Self::Outdated),
                _ if product.starts_with("custom usbpci") => Some(Self::Usbpci),
                _ if product.starts_with("custom") || is_bare_commit(product) => Some(Self::Field),
                _ => None,
            },
            MASS_STORAGE if is_asm236x(ids) || product.starts_with("AS236") => Some(Self::Asm236x),
            MASS_STORAGE if product.starts_with("ASM236") => Some(Self::Asm236x),
            MASS_STORAGE => Some(match device.has_uas {
                Some(true) => Self::Stock,
                Some(false) if device.speed.is_super() => Self::Rom,
                _ if product.starts_with("AS2462") => Self::Rom,
                _ => Self::RomOrStock,
            }),
            _ => None,
        }
    }

    /// The name that `--json` output uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Field => "field",
            Self::Usbpci => "usbpci",
            Self::Outdated => "outdated",
            Self::Bootstub => "bootstub",
            Self::Stock => "stock",
            Self::Rom => "rom",
            Self::RomOrStock => "rom-or-stock",
            Self::Asm236x => "asm236x",
        }
    }
}

impl fmt::Display for Firmware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Field => "field firmware",
            Self::Usbpci => "usbpci firmware",
            Self::Outdated => "field firmware from before April 2026",
            Self::Bootstub => "bootstub in update mode",
            Self::Stock => "stock firmware",
            Self::Rom => "boot ROM",
            Self::RomOrStock => "boot ROM or stock firmware",
            Self::Asm236x => "ASM236x (not supported)",
        })
    }
}

/// Picks bridges out of all USB devices: `None` unless IDs or strings mark `device` as one.
///
/// An enclosure under its maker's own IDs and name looks like any disk, and must be selected
/// by hand.
pub fn identify(device: &DeviceInfo) -> Option<Firmware> {
    let ids = (device.vendor_id, device.product_id);
    let known = matches!(ids, (0x174c, 0x2461..=0x2464) | (0x2065, 0x2463))
        || is_dock(ids)
        || is_asm236x(ids)
        || device.manufacturer == "tiny"
        || ["AS2462", "AS2360", "ASM246", "ASM236"].iter().any(|n| device.product.starts_with(n));
    Firmware::of(device).filter(|_| known)
}

/// Whether a bridge runs one of the firmwares that take the field requests.
pub(crate) fn takes_field_requests(device: &DeviceInfo) -> bool {
    matches!(Firmware::of(device), Some(Firmware::Field | Firmware::Usbpci))
}

/// Whether `device`, which may be anything, is a dock that a GPU driver can use.
#[cfg(all(unix, any(feature = "run", feature = "libusb-abi")))]
pub(crate) fn is_working_dock(device: &DeviceInfo) -> bool {
    identify(device).is_some() && takes_field_requests(device)
}

/// Whether `device` has a dock's IDs but a blank name, so that its firmware cannot be told.
pub(crate) fn is_nameless_dock(device: &DeviceInfo) -> bool {
    is_dock((device.vendor_id, device.product_id))
        && device.interface_class == VENDOR_SPECIFIC
        && device.product.trim_matches([' ', '\0']).is_empty()
}

fn is_dock(ids: (u16, u16)) -> bool {
    matches!(ids, (0xadd1, 1 | 2 | 0xb007) | (0x3801, 1))
}

fn is_asm236x(ids: (u16, u16)) -> bool {
    matches!(ids, (0x174c, 0x2362 | 0x2364) | (0x0bc2, 0xaa1a))
}

/// Two field builds name themselves by their commit alone.
fn is_bare_commit(product: &str) -> bool {
    let commit = product.strip_suffix("-CLEAN").or_else(|| product.strip_suffix("-DIRTY"));
    commit.is_some_and(|hash| hash.len() >= 7 && hash.bytes().all(|b| b.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::Firmware::*;
    use super::*;
    use crate::usb::Speed;

    fn device(ids: (u16, u16), product: &str, class: u8, has_uas: bool) -> DeviceInfo {
        DeviceInfo {
            vendor_id: ids.0,
            product_id: ids.1,
            product: product.into(),
            interface_class: class,
            has_uas: Some(has_uas),
            speed: Speed::Super,
            ..DeviceInfo::default()
        }
    }

    #[test]
    fn every_published_identity_is_recognised() {
        let enclosure = "USB 3.2 PCIe TinyEnclosure";
        for (ids, product, class, has_uas, firmware) in [
            ((0x174c, 0x2463), "AS2462", 0x08, false, Rom),
            ((0xadd1, 0x0001), enclosure, 0x08, false, Rom),
            ((0x174c, 0x2463), "ASM246X", 0x08, true, Stock),
            ((0xadd1, 0x0001), enclosure, 0x08, true, Stock),
            ((0x2065, 0x2463), "UT3G", 0x08, true, Stock),
            ((0xadd1, 0x0001), "custom v0.1", 0xff, false, Field),
            ((0x3801, 0x0001), "custom ed4e39b7-CLEAN", 0xff, false, Field),
            ((0x3801, 0x0001), "a86b682f-DIRTY", 0xff, false, Field),
            ((0xadd1, 0x0002), "custom 0123abcd-UT3G-DUAL", 0xff, false, Field),
            ((0xadd1, 0x0001), "custom usbpci 0123abcd", 0xff, false, Usbpci),
            ((0xadd1, 0x0001), "usb", 0xff, false, Outdated),
            ((0xadd1, 0xb007), "bootstub", 0xff, false, Bootstub),
            ((0x174c, 0x2364), "AS2360", 0x08, false, Asm236x),
            ((0x174c, 0x2362), "ASM236x series", 0x08, true, Asm236x),
            ((0x0bc2, 0xaa1a), "FireCuda", 0x08, true, Asm236x),
        ] {
            assert_eq!(
                identify(&device(ids, product, class, has_uas)),
                Some(firmware),
                "{product}"
            );
        }
    }

    #[test]
    fn strangers_are_left_alone_unless_selected() {
        let disk = device((0x1234, 0x5678), "Fast SSD", 0x08, true);
        assert_eq!((identify(&disk), Firmware::of(&disk)), (None, Some(Stock)));
        assert_eq!(identify(&device((0x1234, 1), "custom keyboard", 0xff, false)), None);
        assert_eq!(identify(&device((0x3801, 1), "panda", 0xff, false)), None);
    }

    #[test]
    fn usb_2_does_not_tell_rom_from_stock() {
        let mut enclosure = device((0xadd1, 1), "Enclosure", 0x08, false);
        enclosure.speed = Speed::High;
        assert_eq!(identify(&enclosure), Some(RomOrStock));
    }
}
