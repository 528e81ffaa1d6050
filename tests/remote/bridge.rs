//! What a served bridge can and cannot give.

use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind, PciDevice, PciDeviceExt};

use crate::rig::*;
use crate::support::{Dock, noise};

#[test]
fn a_plain_client_can_write_any_buffer_and_read_small_ones_while_they_last() {
    let dock = Dock::new("rx7900xtx");
    let server = serve(vec![dock.device()], |_| {});
    let mut raw = Raw::connect(&server.selector(0));
    let mut round_trip = |len: u64| {
        let (handle, _) = raw.allocate(len, 0).unwrap();
        raw.send(SYSMEM_WRITE, handle, [len - 4, 4, 0], b"tail");
        raw.read(SYSMEM_READ, handle, len - 4, 4)
    };
    assert_eq!(round_trip(4096).unwrap(), b"tail");
    assert_eq!(round_trip(64).unwrap(), b"tail");
    for len in [4096, 100_000] {
        assert_mentions(round_trip(len).unwrap_err(), &["SYSMEM_READ", "SRAM", "trigger"]);
    }
    assert_mentions(raw.allocate(1 << 20, 0).unwrap_err(), &["MAP_SYSMEM", "no room"]);
    raw.assert_usable();
}

#[test]
fn our_client_learns_the_bridges_limits() {
    let dock = Dock::new("rx7900xtx");
    let device = dock.device();
    let features = device.features();
    let server = serve(vec![device], |_| {});
    let device = connect(&server.selector(0)).unwrap();
    assert_eq!(device.features(), features);
    let download = device.alloc_dma(DmaRequest::new(8192, DmaUse::FromCard)).unwrap();
    let error = download.prepare_read(0, 8192).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_mentions(error, &["cannot express"]);
}

#[test]
fn a_resize_voids_old_regions_and_a_plain_one_means_the_largest() {
    let dock = Dock::new("rx7900xtx");
    let server = serve(vec![dock.device()], |_| {});
    let device = connect(&server.selector(0)).unwrap();
    let old = device.map_bar(0, Caching::Uncached).unwrap();
    device.resize_bar(0, 512 << 20).unwrap();
    assert_eq!(device.memory_bar(0).unwrap().size, 512 << 20);
    assert_eq!(old.read_u32(0).unwrap_err().kind(), ErrorKind::Stale);
    drop((old, device));

    let mut raw = Raw::connect(&server.selector(0));
    raw.call(MAP_BAR, 0, [0; 3]).unwrap();
    raw.call(RESIZE_BAR, 0, [0; 3]).unwrap();
    let data = noise(1, 64);
    raw.send(MMIO_WRITE, 0, [31 << 30, 64, 0], &data);
    assert_eq!(raw.read(MMIO_READ, 0, 31 << 30, 64).unwrap(), data);
}

#[test]
fn a_client_maps_again_after_anothers_resize() {
    let dock = Dock::new("rx7900xtx");
    let server = serve(vec![dock.device()], |_| {});
    let [device, other] = [(); 2].map(|()| connect(&server.selector(0)).unwrap());
    let old = device.map_bar(0, Caching::Uncached).unwrap();
    other.resize_bar(0, 512 << 20).unwrap();
    assert_eq!(old.read_u32(0).unwrap_err().kind(), ErrorKind::Stale);

    let new = device.map_bar(0, Caching::Uncached).unwrap();
    assert_eq!(new.len(), 512 << 20);
    new.write_u32(0, 0x1234).unwrap();
    assert_eq!(new.read_u32(0).unwrap(), 0x1234);
    assert_eq!(old.read_u32(0).unwrap_err().kind(), ErrorKind::Stale);
}

#[test]
fn a_served_card_shows_its_links_its_errors_and_its_rom() {
    use usbpci::bringup;

    let dock = Dock::new("rx7900xtx");
    let bridge = dock.bridge();
    let local = bridge.device(None).unwrap();
    let server = serve(vec![bridge.device(None).unwrap()], |_| {});
    let served = connect(&server.selector(0)).unwrap();
    bringup::set_link_speed(&served, usbpci::pci::LinkSpeed(1)).unwrap();
    assert_eq!(bridge.link().unwrap().generation, 1);
    assert_eq!(bringup::links(&served).unwrap(), bringup::links(&*local).unwrap());
    assert_eq!(bringup::errors(&served).unwrap(), bringup::errors(&*local).unwrap());
    assert!(served.read_rom().unwrap() == local.read_rom().unwrap());
}
