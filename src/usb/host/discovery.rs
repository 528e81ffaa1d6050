//! What is attached, from the operating system's cache.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, iter};

use nusb::MaybeFuture;
use nusb::descriptors::ConfigurationDescriptor;

use super::deadline::bounded;
use crate::usb::{DeviceInfo, Speed};
use crate::{Error, Layer, Result};

/// Linux makes a listing wait while any device is being reset.
const LIST_TIMEOUT: Duration = Duration::from_secs(15);
const DEVICE_DESCRIPTOR_LENGTH: usize = 18;
const MASS_STORAGE: u8 = 0x08;
const VENDOR_SPECIFIC: u8 = 0xff;
const UAS: u8 = 0x62;

/// Every USB device but the root hubs, in order of location, whether or not the user may open
/// it. This causes no USB traffic.
pub fn list() -> Result<Vec<DeviceInfo>> {
    let devices = bounded(LIST_TIMEOUT, scan).and_then(|devices| devices);
    let devices = devices.map_err(|error| error.context("listing USB devices"))?;
    Ok(devices.into_iter().map(|device| device.info).collect())
}

/// One enumeration of a device.
pub(super) struct Attached {
    pub os: nusb::DeviceInfo,
    pub info: DeviceInfo,
    pub node: Node,
}

pub(super) fn find(location: &str) -> Result<Option<Attached>> {
    Ok(scan()?.into_iter().find(|device| device.info.location == location))
}

fn scan() -> Result<Vec<Attached>> {
    if cfg!(target_os = "linux") && matches!(fs::exists("/sys/bus/usb/devices"), Ok(false)) {
        return Ok(Vec::new());
    }
    let devices = nusb::list_devices().wait();
    let devices = devices.map_err(|cause| Error::io(Layer::Usb, "asking the system", cause))?;
    let mut devices: Vec<_> = devices.map(|os| (bus_number(&os), os)).collect();
    devices.sort_by(|a, b| (a.0, a.1.port_chain()).cmp(&(b.0, b.1.port_chain())));
    Ok(devices.into_iter().map(|(bus, os)| Attached::new(bus, os)).collect())
}

impl Attached {
    fn new(bus: usize, os: nusb::DeviceInfo) -> Self {
        let ports: Vec<_> = os.port_chain().iter().map(u8::to_string).collect();
        let info = DeviceInfo {
            location: format!("usb:{bus}-{}", ports.join(".")),
            vendor_id: os.vendor_id(),
            product_id: os.product_id(),
            device_version: os.device_version(),
            manufacturer: os.manufacturer_string().unwrap_or_default().into(),
            product: os.product_string().unwrap_or_default().into(),
            serial: os.serial_number().unwrap_or_default().into(),
            speed: speed(os.speed(), os.usb_version()),
            interface_class: interface_class(
                os.interfaces().next().map(nusb::InterfaceInfo::class),
            ),
            has_uas: None,
        };
        let mut device = Self { node: Node::new(&os), os, info };
        let cached =
            device.node.sysfs.as_ref().and_then(|path| fs::read(path.join("descriptors")).ok());
        let configuration = cached.as_ref().and_then(|all| all.get(DEVICE_DESCRIPTOR_LENGTH..));
        if let Some(configuration) = configuration.and_then(ConfigurationDescriptor::new) {
            device.learn_configuration(&configuration);
        }
        device
    }

    pub fn learn_configuration(&mut self, configuration: &ConfigurationDescriptor<'_>) {
        let settings = configuration.interface_alt_settings();
        let settings = settings.filter(|setting| setting.interface_number() == 0);
        self.learn_settings(settings.map(|setting| (setting.class(), setting.protocol())));
    }

    /// Takes in the class and protocol of each setting of interface 0.
    pub fn learn_settings(&mut self, mut settings: impl Iterator<Item = (u8, u8)>) {
        if let Some(first) = settings.next() {
            self.info.interface_class = first.0;
            let mut all = iter::once(first).chain(settings);
            self.info.has_uas = Some(all.any(|setting| setting == (MASS_STORAGE, UAS)));
        }
    }
}

/// The OS's entry for one enumeration of a device. Only Linux has more than an id in it.
#[derive(Default)]
pub(super) struct Node {
    pub id: Option<nusb::DeviceId>,
    sysfs: Option<PathBuf>,
    address: u8,
}

impl Node {
    fn new(os: &nusb::DeviceInfo) -> Self {
        #[cfg(target_os = "linux")]
        let sysfs = Some(os.sysfs_path().into());
        #[cfg(not(target_os = "linux"))]
        let sysfs = None;
        Self { id: Some(os.id()), sysfs, address: os.device_address() }
    }

    /// The kernel driver of interface 0, where the OS says. `usbfs` stands for a process.
    pub fn driver(&self) -> Option<String> {
        let path = self.sysfs.as_ref()?;
        let interface = format!("{}:1.0", path.file_name()?.to_str()?);
        let driver = fs::read_link(path.join(interface).join("driver")).ok()?;
        Some(driver.file_name()?.to_string_lossy().into())
    }

    /// Whether [`has_left`](Self::has_left) can ever be true on this system.
    pub fn shows_leaving(&self) -> bool {
        self.sysfs.is_some()
    }

    /// Whether the device is known to have left the bus, even if it has come back since.
    pub fn has_left(&self) -> bool {
        self.sysfs.as_ref().is_some_and(|path| {
            let address = fs::read_to_string(path.join("devnum")).unwrap_or_default();
            address.trim().parse() != Ok(self.address)
        })
    }
}

/// Windows and macOS show no interface of a device that no driver has taken. They have drivers
/// for disks and the other standard classes, so such a device is of a vendor's own.
fn interface_class(reported: Option<u8>) -> u8 {
    reported.unwrap_or(VENDOR_SPECIFIC)
}

fn speed(reported: Option<nusb::Speed>, usb_version: u16) -> Speed {
    match reported {
        Some(nusb::Speed::Low | nusb::Speed::Full) => Speed::Full,
        Some(nusb::Speed::High) => Speed::High,
        Some(nusb::Speed::Super) => Speed::Super,
        // nusb has no name for 20 Gbit/s. A device claims version 3 only on a USB 3 link.
        None if usb_version < 0x0300 => Speed::High,
        _ => Speed::SuperPlus,
    }
}

#[cfg(target_os = "linux")]
pub(super) fn bus_number(device: &nusb::DeviceInfo) -> usize {
    device.busnum().into()
}

#[cfg(target_os = "macos")]
pub(super) fn bus_number(device: &nusb::DeviceInfo) -> usize {
    (device.location_id() >> 24) as usize
}

/// Windows names a bus by a long path, so the buses are numbered from 1 in that order.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(super) fn bus_number(device: &nusb::DeviceInfo) -> usize {
    let buses = nusb::list_buses().wait().into_iter().flatten();
    1 + buses.filter(|bus| bus.bus_id() < device.bus_id()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dock_that_no_driver_has_configured_is_a_bridge() {
        let dock = DeviceInfo {
            vendor_id: 0x3801,
            product_id: 1,
            product: "custom ed4e39b7-CLEAN".into(),
            interface_class: interface_class(None),
            ..DeviceInfo::default()
        };
        assert!(crate::asm24::identify(&dock).is_some());
    }

    #[test]
    fn a_link_too_fast_to_have_a_name_is_not_taken_for_usb_2() {
        assert_eq!(speed(None, 0x0320), Speed::SuperPlus);
        assert_eq!(speed(None, 0x0210), Speed::High);
    }
}
