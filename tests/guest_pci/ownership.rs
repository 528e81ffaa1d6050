//! Scanning, the owner's lock and siblings.

use usbpci::device::Reset;
use usbpci::native::{self, Access, Driver, Filter};
use usbpci::{Caching, ErrorKind};

use crate::rig::*;

fn addresses(filter: &Filter) -> Vec<String> {
    let found = native::scan().unwrap();
    found.iter().filter(|it| filter.matches(it)).map(|it| it.address.to_string()).collect()
}

#[test]
fn scanning_finds_cards_by_id_and_class() {
    assert_eq!(
        addresses(&Filter::default().vendor(0x1234).device(0xff00, 0x1100)),
        [EDU, SWITCHED_EDU]
    );
    assert_eq!(addresses(&Filter::default().class(0xff_ffff, 0x01_0802)), [NVME]);
}

#[test]
fn a_region_keeps_the_function_owned() {
    for access in BOTH {
        let region = open(EDU, access).map_bar(0, Caching::Uncached).unwrap();
        let address = EDU.parse().unwrap();
        assert_eq!(native::open(address, access).err().unwrap().kind(), ErrorKind::Busy);
        assert_eq!(
            native::rebind(address, Driver::Kernel, false).unwrap_err().kind(),
            ErrorKind::Busy
        );
        drop(region);
        native::open(address, access).unwrap();
    }
}

#[test]
fn functions_of_one_iommu_group_are_open_together() {
    let both = [SIBLING, SWITCHED_MEMORY].map(|address| open(address, Access::Vfio));
    assert_eq!(both.map(|device| device.identity().device), [0x0005, 0x1110]);
    bind(SIBLING, Driver::None);
}

#[test]
fn siblings_go_on_request_and_come_back() {
    let has_sibling = || addresses(&Filter::default()).contains(&SIBLING.into());
    let error = open(SWITCHED_MEMORY, Access::Sysfs).reset(Reset::Bus).unwrap_err();
    assert!(error.message().contains(SIBLING), "{error}");
    native::rebind(SWITCHED_MEMORY.parse().unwrap(), Driver::None, true).unwrap();
    assert!(!has_sibling());
    open(SWITCHED_MEMORY, Access::Sysfs).reset(Reset::Bus).unwrap();
    bind(SWITCHED_MEMORY, Driver::Kernel);
    assert!(has_sibling());
}
