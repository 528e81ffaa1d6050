//! DMA against device models that we did not write.

use std::time::Duration;

use usbpci::nvme::Disk;
use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind, PciDevice, Region};

use crate::support::{Dock, SPEEDS, noise};

const EDU_MEMORY: u64 = 0x4_0000;

fn edu_copy(device: &dyn PciDevice, registers: &Region, from: u64, to: u64, len: usize) {
    let command = if from == EDU_MEMORY { 3 } else { 1 };
    for (offset, value) in [(0x80, from), (0x88, to), (0x90, len as u64), (0x98, command)] {
        registers.write_u32(offset, value as u32).unwrap();
    }
    let done = || Ok((registers.read_u32(0x98)? & 1 == 0).then_some(()));
    device.clock().poll(Duration::from_secs(20), done).unwrap().expect("edu finishes its copy");
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn edu_copies_both_ways_between_two_buffers() {
    let dock = Dock::new("qemu-edu");
    let device = dock.device();
    let registers = device.map_bar(0, Caching::Uncached).unwrap();
    let alloc = |len, usage| device.alloc_dma(DmaRequest::new(len, usage)).unwrap();
    let completion = alloc(16, DmaUse::Completion);
    let (a, b) = (alloc(4000, DmaUse::Bidirectional), alloc(4000, DmaUse::Bidirectional));
    for (seed, from, to) in [(1, &a, &b), (2, &b, &a)] {
        let data = noise(seed, 4000);
        from.write(0, &data).unwrap();
        edu_copy(&*device, &registers, from.bus_address(), EDU_MEMORY, data.len());
        to.prepare_read(0, data.len()).unwrap();
        edu_copy(&*device, &registers, EDU_MEMORY, to.bus_address(), data.len());
        edu_copy(&*device, &registers, EDU_MEMORY, completion.bus_address() + 12, 4);
        let mut back = vec![0; data.len()];
        to.read(0, &mut back).unwrap();
        assert!(back == data);
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn nvme_moves_any_number_of_blocks() {
    for speed in SPEEDS {
        let image = tempfile::NamedTempFile::new().unwrap();
        let mut expected = noise(3, 2 << 20);
        std::fs::write(&image, &expected).unwrap();
        let dock = Dock::new(&format!("qemu-nvme,disk={},speed={speed}", image.path().display()));
        let mut disk = Disk::open(&*dock.device()).unwrap();
        assert_eq!((disk.info().blocks, disk.info().block_size), (4096, 512));
        for (lba, blocks) in [(0, 1), (5, 8), (7, 9), (100, 17), (1000, 1500), (4095, 1)] {
            let data = noise(lba as u64, blocks * 512);
            disk.write(lba as u64, &data).unwrap();
            expected[lba * 512..][..data.len()].copy_from_slice(&data);
            let mut back = vec![0; data.len()];
            disk.read(lba as u64, &mut back).unwrap();
            assert!(back == data, "{blocks} blocks at {lba}");
        }
        assert_eq!(disk.write(4095, &[0; 1024]).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(disk.write(0, &[0; 100]).unwrap_err().kind(), ErrorKind::InvalidInput);
        disk.flush().unwrap();
        assert!(std::fs::read(&image).unwrap() == expected);
    }
}
