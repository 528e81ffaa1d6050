//! The strings that name a device.

use std::path::PathBuf;
use std::str::FromStr;

use crate::asm24::wire::identity::is_nameless_dock;
use crate::native::Access;
use crate::pci::Address;
use crate::remedy::Setting;
use crate::remote::Locator;
use crate::text::{parse_id_pair, printable};
use crate::usb::DeviceInfo;
use crate::{Error, ErrorKind, Layer, Result, asm24};

const FORMS: &str = "use usb, usb:SERIAL, usb:BUS-PORT, usb:VID:PID, sim:CARD, redir:SOCKET, \
                     pci:ADDRESS, vfio:ADDRESS, tcp:HOST:PORT or unix:PATH";

/// A selector, split at its scheme. Each back end reads its own part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Selector {
    Usb(UsbMatch),
    Sim(String),
    Redir(PathBuf),
    Remote(Locator),
    Native(Address, Access),
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once(':').unwrap_or((text, ""));
        Ok(match (scheme.trim().to_ascii_lowercase().as_str(), rest.trim()) {
            ("usb", rest) => Self::Usb(rest.parse()?),
            ("sim", rest) => Self::Sim(rest.into()),
            ("redir", path) if !path.is_empty() => Self::Redir(path.into()),
            ("tcp" | "unix", _) => Self::Remote(text.parse()?),
            ("pci", address) => Self::Native(address.parse()?, Access::Sysfs),
            ("vfio", rest) => match rest.split_once(',') {
                Some((address, mode)) if mode.trim().eq_ignore_ascii_case("noiommu") => {
                    Self::Native(address.parse()?, Access::VfioNoIommu)
                }
                _ => Self::Native(rest.parse()?, Access::Vfio),
            },
            _ => {
                let message = format!("{text:?} is not a device selector");
                return Err(Error::invalid(Layer::Input, message).advise(FORMS));
            }
        })
    }
}

/// Which USB device a `usb` selector means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum UsbMatch {
    OnlyBridge,
    Ids(u16, u16),
    SerialOrPort(String),
}

impl FromStr for UsbMatch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "" => Self::OnlyBridge,
            _ if text.contains(':') => parse_id_pair(text).map(|(vid, pid)| Self::Ids(vid, pid))?,
            _ => Self::SerialOrPort(text.into()),
        })
    }
}

impl UsbMatch {
    fn matches(&self, device: &DeviceInfo) -> bool {
        match self {
            Self::OnlyBridge => asm24::identify(device).is_some(),
            Self::Ids(vendor, product) => {
                (device.vendor_id, device.product_id) == (*vendor, *product)
            }
            Self::SerialOrPort(name) => {
                [&device.serial, device.location.trim_start_matches("usb:")]
                    .iter()
                    .any(|known| known.trim().eq_ignore_ascii_case(name))
            }
        }
    }

    /// The one device that matches, or an error that lists the choices.
    pub fn pick<'a>(&self, devices: &'a [DeviceInfo]) -> Result<&'a DeviceInfo> {
        let among =
            |wanted: &Self| devices.iter().filter(|d| wanted.matches(d)).collect::<Vec<_>>();
        let (kind, problem, choices) = match among(self)[..] {
            [device] => return Ok(device),
            [] if *self == Self::OnlyBridge => match devices.iter().find(|d| is_nameless_dock(d)) {
                // Whoever opens it learns what is wrong with it.
                Some(nameless) => return Ok(nameless),
                None if cfg!(windows) => {
                    (ErrorKind::NotFound, "no bridge is attached, or none has a driver", vec![])
                }
                None => (ErrorKind::NotFound, "no bridge is attached", vec![]),
            },
            [] => (
                ErrorKind::NotFound,
                "no USB device matches the selector",
                among(&Self::OnlyBridge),
            ),
            _ => (ErrorKind::InvalidInput, "several bridges are attached", among(self)),
        };
        let describe = |d: &&DeviceInfo| {
            format!("{} (serial \"{}\")", Setting::Selector(&d.location), printable(&d.serial))
        };
        let advice = match choices.iter().map(describe).collect::<Vec<_>>().join(" or ") {
            none if none.is_empty() => {
                let simulator = Setting::Selector("sim:rx7900xtx");
                format!(
                    "plug a dock in and run `usbpci doctor`, or try the simulator with {simulator}"
                )
            }
            choices => format!("choose {choices}"),
        };
        Err(Error::new(Layer::Usb, kind, problem).advise(advice))
    }
}

/// A dock that is to be found again after it has left the bus.
#[derive(Clone, Debug)]
pub(crate) struct Followed {
    dock: DeviceInfo,
    /// The ports of everything else that was attached, none of which can be this dock.
    others: Vec<String>,
}

impl Followed {
    pub fn new(dock: DeviceInfo, devices: &[DeviceInfo]) -> Self {
        let ports = devices.iter().map(|device| device.location.clone());
        Self { others: ports.filter(|port| *port != dock.location).collect(), dock }
    }

    /// What is on its port, or else the one new bridge with its serial number: USB 2 and USB 3
    /// are separate buses to the system.
    pub fn pick<'a>(&self, devices: &'a [DeviceInfo]) -> Result<&'a DeviceInfo> {
        let could_be = |device: &&DeviceInfo| {
            asm24::identify(device).is_some()
                && device.serial == self.dock.serial
                && !self.others.contains(&device.location)
        };
        let on_port = devices.iter().find(|device| device.location == self.dock.location);
        match (on_port, &Vec::from_iter(devices.iter().filter(could_be))[..]) {
            (Some(device), _) | (None, &[device]) => Ok(device),
            _ => {
                let message = format!("the dock on {} is off the bus", self.dock.location);
                Err(Error::new(Layer::Usb, ErrorKind::NotFound, message)
                    .advise("if it stays away, remove all its power"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dock(location: &str, serial: &str) -> DeviceInfo {
        DeviceInfo {
            location: location.into(),
            serial: serial.into(),
            vendor_id: 0x3801,
            product_id: 1,
            product: "custom v0.1".into(),
            interface_class: 0xff,
            ..DeviceInfo::default()
        }
    }

    fn pick(selector: &str, devices: &[DeviceInfo]) -> Result<String> {
        let Selector::Usb(wanted) = selector.parse()? else { panic!("not a USB selector") };
        wanted.pick(devices).map(|device| device.location.clone())
    }

    #[test]
    fn each_usb_form_finds_its_dock() {
        let devices = [DeviceInfo::default(), dock("usb:2-1.3", "00c0ffee")];
        for selector in ["usb", " USB ", "usb:00C0FFEE", "usb:2-1.3", "usb:3801:0001"] {
            assert_eq!(pick(selector, &devices).unwrap(), "usb:2-1.3", "{selector}");
        }
    }

    #[test]
    fn a_dock_with_a_blank_name_is_found_if_there_is_no_other() {
        let devices =
            [DeviceInfo { product: String::new(), ..dock("usb:2-1", "") }, dock("usb:2-2", "")];
        assert_eq!(pick("usb", &devices[..1]).unwrap(), "usb:2-1");
        assert_eq!(pick("usb", &devices).unwrap(), "usb:2-2");
    }

    #[test]
    fn an_unclear_choice_lists_the_docks() {
        let devices = [dock("usb:2-1", "aa"), dock("usb:2-2", "b\x1b")];
        for selector in ["usb", "usb:cc"] {
            let advice = pick(selector, &devices).unwrap_err().advice().unwrap().to_owned();
            assert_eq!(
                advice,
                r#"choose the selector usb:2-1 (serial "aa") or the selector usb:2-2 (serial "b\u{1b}")"#
            );
        }
        assert_eq!(pick("usb", &[]).unwrap_err().kind(), ErrorKind::NotFound);
    }

    #[test]
    fn a_followed_dock_is_found_again_and_no_other_in_its_place() {
        let (ours, twin) = (dock("usb:2-1", "ffffffff"), dock("usb:2-2", "ffffffff"));
        let followed = Followed::new(ours.clone(), &[ours.clone(), twin.clone()]);
        let found = |back: DeviceInfo| {
            followed.pick(&[twin.clone(), back]).ok().map(|device| device.location.clone())
        };
        assert_eq!(found(DeviceInfo { vendor_id: 0xadd1, ..ours }).unwrap(), "usb:2-1");
        assert_eq!(found(dock("usb:1-1", "ffffffff")).unwrap(), "usb:1-1");
        assert_eq!(found(dock("usb:1-1", "00c0ffee")), None);
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for selector in ["", "rx7900xtx", "redir:", "usb:12345:1", "pci", "vfio:1:0.0,unsafe"] {
            assert_eq!(selector.parse::<Selector>().unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
