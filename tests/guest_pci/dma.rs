//! DMA buffers, the pin cache and peers.

use std::fs;
use std::ops::Range;

use usbpci::device::{Direction, HostMemory, Segment};
use usbpci::native::{Access, Driver};
use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind, PciDevice, PciDeviceExt};

use crate::rig::*;

const MESSAGE: &[u8] = b"across a page boundary and back";

fn segments(device: &dyn PciDevice, memory: &mut HostMemory, range: Range<usize>) -> Vec<Segment> {
    let mut all = Vec::new();
    let outcome = device.transfer(memory, range, Direction::ToCard, &mut |piece| {
        all.extend(piece.segments);
        Ok(())
    });
    outcome.map(|()| all).unwrap()
}

#[test]
fn the_card_reaches_the_callers_memory_in_place() {
    for access in BOTH {
        let edu = Edu::open(EDU, access);
        let mut memory = HostMemory::new(20_000).unwrap();
        memory[100..][..MESSAGE.len()].copy_from_slice(MESSAGE);
        let source = segments(&*edu.device, &mut memory, 100..200);
        edu.fetch(source[0].address, MESSAGE.len());

        let target = 8190..8190 + MESSAGE.len();
        let mut expected = Vec::<u8>::new();
        let outcome =
            edu.device.transfer(&mut memory, target.clone(), Direction::FromCard, &mut |piece| {
                for segment in piece.segments {
                    edu.store(segment.address, segment.len);
                    expected.extend(&MESSAGE[..segment.len]);
                }
                Ok(())
            });
        outcome.unwrap();
        assert_eq!(memory[target], expected, "{access:?}");
    }
}

#[test]
fn overlapping_transfers_share_pins_and_freeing_ends_them() {
    for access in BOTH {
        let device = open(EDU, access);
        let mut memory = HostMemory::new(64 << 10).unwrap();
        let middle = segments(&*device, &mut memory, 8192..12288);
        assert_eq!(locked(), 4096);
        segments(&*device, &mut memory, 1..16385);
        assert_eq!(locked(), 5 * 4096);
        assert_eq!(segments(&*device, &mut memory, 8192..12288), middle);
        drop(memory);
        assert_eq!(locked(), 0, "{access:?}");
    }
}

#[test]
fn freed_memory_is_out_of_the_cards_reach() {
    let edu = Edu::open(EDU, Access::Vfio);
    let mut memory = HostMemory::new(4096).unwrap();
    memory.fill(0x5a);
    let old = segments(&*edu.device, &mut memory, 0..64)[0].address;
    let copy = edu.device.alloc_dma(DmaRequest::new(64, DmaUse::FromCard)).unwrap();
    let seen_by_card = || {
        let mut bytes = [0; 64];
        edu.fetch(old, 64);
        edu.store(copy.bus_address(), 64);
        copy.read(0, &mut bytes).map(|()| bytes).unwrap()
    };
    assert_eq!(seen_by_card(), [0x5a; 64]);
    drop(memory);
    assert!(!seen_by_card().contains(&0x5a));
}

#[test]
fn a_late_write_by_the_card_does_not_change_borrowed_memory() {
    let edu = Edu::open(EDU, Access::Vfio);
    let source = edu.device.alloc_dma(DmaRequest::new(64, DmaUse::ToCard)).unwrap();
    source.write(0, MESSAGE).unwrap();
    edu.fetch(source.bus_address(), MESSAGE.len());
    for direction in [Direction::ToCard, Direction::FromCard] {
        let (mut memory, mut address) = (HostMemory::new(4096).unwrap(), 0);
        let outcome = edu.device.transfer(&mut memory, 0..4096, direction, &mut |piece| {
            address = piece.segments[0].address;
            edu.store(address, MESSAGE.len());
            Ok(())
        });
        outcome.unwrap();
        edu.store(address + 100, MESSAGE.len());
        assert_eq!(memory.starts_with(MESSAGE), direction == Direction::FromCard);
        assert_eq!(memory[100..200], [0; 100], "{direction:?}");
    }
}

#[test]
fn the_card_reads_what_is_written_after_a_fresh_page_was_mapped() {
    let edu = Edu::open(EDU, Access::Vfio);
    let mut memory = HostMemory::new(4096).unwrap();
    segments(&*edu.device, &mut memory, 0..64);
    memory[..MESSAGE.len()].copy_from_slice(MESSAGE);
    edu.fetch(segments(&*edu.device, &mut memory, 0..64)[0].address, MESSAGE.len());
    let copy = edu.device.alloc_dma(DmaRequest::new(64, DmaUse::FromCard)).unwrap();
    edu.store(copy.bus_address(), MESSAGE.len());
    let mut found = [0; MESSAGE.len()];
    copy.read(0, &mut found).unwrap();
    assert_eq!(found, MESSAGE);
}

#[test]
fn closing_one_card_leaves_anothers_pins() {
    for access in BOTH {
        let (first, second) = (open(EDU, access), open(SWITCHED_EDU, access));
        let mut memory = HostMemory::new(4096).unwrap();
        segments(&*first, &mut memory, 0..1);
        segments(&*second, &mut memory, 0..1);
        drop(first);
        assert_eq!(locked(), 4096, "{access:?}");
    }
}

#[test]
fn contiguous_buffers_come_from_huge_pages() {
    let edu = Edu::open(EDU, Access::Sysfs);
    let request = DmaRequest::new(1 << 20, DmaUse::Bidirectional).aligned(1 << 20);
    let configure = |transparent, reserved| {
        fs::write("/sys/kernel/mm/transparent_hugepage/enabled", transparent).unwrap();
        fs::write("/proc/sys/vm/nr_hugepages", reserved).unwrap();
    };
    configure("never", "0");
    let error = edu.device.alloc_dma(request).unwrap_err();
    assert!(error.to_string().contains("vm.nr_hugepages"), "{error}");
    for (transparent, reserved) in [("never", "1"), ("madvise", "0")] {
        configure(transparent, reserved);
        let buffer = edu.device.alloc_dma(request).unwrap();
        assert_eq!((buffer.segments().len(), buffer.bus_address() % (1 << 20)), (1, 0));
        buffer.write(0xf_0ff0, MESSAGE).unwrap();
        edu.fetch(buffer.bus_address() + 0xf_0ff0, MESSAGE.len());
        edu.store(buffer.bus_address(), MESSAGE.len());
        let mut copy = [0; MESSAGE.len()];
        buffer.read(0, &mut copy).unwrap();
        assert_eq!(copy, MESSAGE);
    }
}

#[test]
fn absurd_buffers_are_refused() {
    for access in BOTH {
        let device = open(EDU, access);
        for (len, align) in [(8 << 30, 4096), (usize::MAX, 4096), (4096, 1 << 62)] {
            let request = DmaRequest::new(len, DmaUse::ToCard).scattered().aligned(align);
            assert_eq!(device.alloc_dma(request).unwrap_err().kind(), ErrorKind::OutOfMemory);
        }
    }
}

#[test]
fn a_freed_buffer_stays_locked_until_the_card_is_stopped() {
    let edu = Edu::open(EDU, Access::Sysfs);
    drop(edu.device.alloc_dma(DmaRequest::new(4096, DmaUse::FromCard)).unwrap());
    assert_eq!(locked(), 4096);
    drop(edu);
    assert_eq!(locked(), 0);
    assert_eq!(fs::read(attribute(EDU, "config")).unwrap()[4] & 0b100, 0);
}

#[test]
fn physical_dma_is_refused_under_a_translating_iommu() {
    bind(EDU, Driver::None);
    fs::write(attribute(EDU, "iommu_group/type"), "DMA").unwrap();
    let device = open(EDU, Access::Sysfs);
    let (features, identification) = (device.features(), device.read_config_u32(0));
    let mut memory = HostMemory::new(4096).unwrap();
    let errors = [
        device.alloc_dma(DmaRequest::new(4096, DmaUse::ToCard)).map(drop),
        device.transfer(&mut memory, 0..1, Direction::ToCard, &mut |_| Ok(())),
    ];
    drop(device);
    fs::write(attribute(EDU, "iommu_group/type"), "identity").unwrap();
    assert_eq!((features.dma_capacity, identification.unwrap()), (Some(0), 0x11e8_1234));
    for error in errors.map(|outcome| outcome.unwrap_err().to_string()) {
        assert!(error.contains("an IOMMU translates") && error.contains("use vfio:"), "{error}");
    }
}

#[test]
fn edu_writes_into_another_devices_bar() {
    for (offset, (from, to)) in
        (0..).step_by(4096).zip(BOTH.into_iter().flat_map(|a| BOTH.map(|b| (a, b))))
    {
        let edu = Edu::open(SWITCHED_EDU, from);
        let peer = open(SWITCHED_MEMORY, to);
        let address = edu.device.peer_address(&*peer, 2).unwrap().unwrap();
        assert_eq!(edu.device.peer_address(&*peer, 2).unwrap(), Some(address));
        let buffer = edu.device.alloc_dma(DmaRequest::new(64, DmaUse::ToCard)).unwrap();
        buffer.write(0, MESSAGE).unwrap();
        edu.fetch(buffer.bus_address(), MESSAGE.len());
        edu.store(address + offset, MESSAGE.len());
        let mut arrived = [0; MESSAGE.len()];
        peer.map_bar(2, Caching::Uncached).unwrap().read(offset, &mut arrived).unwrap();
        assert_eq!(arrived, MESSAGE, "{from:?} to {to:?}");
    }
}

#[test]
fn no_route_is_promised_across_an_unknown_root_complex() {
    let (edu, peer) = (open(EDU, Access::Sysfs), open(SWITCHED_MEMORY, Access::Sysfs));
    assert_eq!(edu.peer_address(&*peer, 2).unwrap(), None);
}
