//! The guest's cards, and a driver for QEMU's `edu`.

use std::fs;
use std::time::Duration;

use usbpci::native::{self, Access, Driver};
use usbpci::{Caching, Clock, PciDevice, PciDeviceExt, Region};

pub const NVME: &str = "0000:01:00.0";
pub const EDU: &str = "0000:02:00.0";
/// These two share a switch.
pub const SWITCHED_EDU: &str = "0000:06:00.0";
pub const SWITCHED_MEMORY: &str = "0000:07:00.0";
pub const SIBLING: &str = "0000:07:00.1";
pub const NET: &str = "0000:08:00.0";

pub const BOTH: [Access; 2] = [Access::Sysfs, Access::Vfio];
pub const PATIENCE: Duration = Duration::from_secs(20);

pub fn bind(address: &str, driver: Driver) {
    let in_guest = fs::read_to_string("/proc/cmdline").is_ok_and(|it| it.contains("usbpci_guest"));
    assert!(in_guest, "these tests change devices; run them with tools/checks/guest-pci.sh");
    native::rebind(address.parse().unwrap(), driver, false).unwrap();
}

pub fn open(address: &str, access: Access) -> Box<dyn PciDevice> {
    bind(address, if access == Access::Sysfs { Driver::None } else { Driver::Vfio });
    native::open(address.parse().unwrap(), access).unwrap()
}

pub fn attribute(address: &str, name: &str) -> String {
    format!("/sys/bus/pci/devices/{address}/{name}")
}

/// How many bytes the kernel counts as locked by this process.
pub fn locked() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmLck:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

pub struct Edu {
    pub device: Box<dyn PciDevice>,
    pub registers: Region,
}

impl Edu {
    const BUFFER: u64 = 0x40000;

    pub fn open(address: &str, access: Access) -> Self {
        let device = open(address, access);
        device.set_bus_master(true).unwrap();
        Self { registers: device.map_bar(0, Caching::Uncached).unwrap(), device }
    }

    /// Has the card read `len` bytes into its buffer.
    pub fn fetch(&self, address: u64, len: usize) {
        self.copy(address, Self::BUFFER, len, 0b01);
    }

    /// Has the card write `len` bytes from its buffer.
    pub fn store(&self, address: u64, len: usize) {
        self.copy(Self::BUFFER, address, len, 0b11);
    }

    fn copy(&self, source: u64, destination: u64, len: usize, command: u64) {
        for (offset, value) in (0x80..).step_by(8).zip([source, destination, len as u64, command]) {
            self.registers.write_u64(offset, value).unwrap();
        }
        let is_done = || Ok((self.registers.read_u64(0x98)? & 1 == 0).then_some(()));
        Clock::default().poll(PATIENCE, is_done).unwrap().expect("edu never finished");
    }
}
