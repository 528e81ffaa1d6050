use usbpci::asm24::SRAM_SIZE;
use usbpci::{DmaBuffer, DmaRequest, DmaUse, ErrorKind, PciDevice};

use crate::support::{Dock, SPEEDS, noise};

fn alloc(device: &dyn PciDevice, len: usize, usage: DmaUse) -> DmaBuffer {
    device.alloc_dma(DmaRequest::new(len, usage)).unwrap()
}

fn as_the_card_sees(dock: &Dock, buffer: &DmaBuffer) -> Vec<u8> {
    let mut data = vec![0; buffer.len()];
    assert!(dock.sim.card_read(buffer.bus_address(), &mut data));
    data
}

#[test]
fn writing_one_buffer_never_touches_another() {
    for speed in SPEEDS {
        let dock = Dock::new(&format!("rx7900xtx,speed={speed},hazards=on"));
        let device = dock.device();
        let mut random = fastrand::Rng::with_seed(2);
        let mut buffers = Vec::new();
        for (len, usage) in [
            (100, DmaUse::Polled),
            (1, DmaUse::Bidirectional),
            (700, DmaUse::FromCard),
            (40_000, DmaUse::Bidirectional),
            (513, DmaUse::ToCard),
            (16_385, DmaUse::ToCard),
        ] {
            let (buffer, data) = (alloc(&*device, len, usage), noise(len as u64, len));
            match usage {
                DmaUse::FromCard => assert!(dock.sim.card_write(buffer.bus_address(), &data)),
                _ => buffer.write(0, &data).unwrap(),
            }
            buffers.push((buffer, data, usage));
        }
        for seed in 0..40 {
            let (buffer, data, usage) = &mut buffers[random.usize(..6)];
            let offset = random.usize(..data.len());
            let piece = noise(seed, random.usize(1..=data.len() - offset));
            if *usage != DmaUse::FromCard {
                buffer.write(offset, &piece).unwrap();
                data[offset..][..piece.len()].copy_from_slice(&piece);
            }
            assert!(
                buffers.iter().all(|(buffer, data, _)| as_the_card_sees(&dock, buffer) == *data)
            );
        }
    }
}

#[test]
fn a_read_follows_the_cards_completion() {
    for speed in SPEEDS {
        let dock = Dock::new(&format!("rx7900xtx,speed={speed},hazards=on"));
        let device = dock.device();
        let registers = device.map_bar(5, usbpci::Caching::Uncached).unwrap();
        let completion = alloc(&*device, 16, DmaUse::Completion);
        let buffer = alloc(&*device, 70_000, DmaUse::FromCard);
        for (offset, len) in [(0, 70_000), (1, 1), (20_000, 513)] {
            let data = noise(len as u64, len);
            buffer.prepare_read(offset, len).unwrap();
            // These must get by without the endpoint that the download holds.
            registers.write_u64(0, len as u64).unwrap();
            assert_eq!(registers.read_u64(0).unwrap(), len as u64);
            dock.sim.card_write(buffer.bus_address() + offset as u64, &data);
            dock.sim.card_write(completion.bus_address() + 12, &[0; 4]);
            let mut back = vec![0; len];
            buffer.read(offset, &mut back).unwrap();
            assert!(back == data);
        }
    }
}

#[test]
fn a_read_that_cannot_work_says_why_and_leaves_the_engine_usable() {
    let dock = Dock::new("rx7900xtx");
    let device = dock.device();
    let buffer = alloc(&*device, 8192, DmaUse::Bidirectional);
    assert_eq!(buffer.read(0, &mut [0; 8]).unwrap_err().kind(), ErrorKind::Unsupported);
    buffer.prepare_read(0, 8).unwrap();
    let error = buffer.read(0, &mut [0; 8]).unwrap_err();
    assert!(error.to_string().contains("completion buffer"), "{error}");

    buffer.prepare_read(0, 8).unwrap();
    drop(buffer);
    let buffer = alloc(&*device, 3, DmaUse::ToCard);
    buffer.write(0, b"new").unwrap();
    assert_eq!(as_the_card_sees(&dock, &buffer), b"new");
}

#[test]
fn running_out_says_what_is_in_use_and_dropping_frees_it() {
    let dock = Dock::new("rx7900xtx");
    let device = dock.device();
    let held = alloc(&*device, 300 << 10, DmaUse::ToCard);
    let error = device.alloc_dma(DmaRequest::new(300 << 10, DmaUse::FromCard)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.message().contains(&format!("300 KiB at {:#x}", held.bus_address())), "{error}");
    for len in [0, usize::MAX] {
        device.alloc_dma(DmaRequest::new(len, DmaUse::Bidirectional)).unwrap_err();
    }
    drop(held);
    assert_eq!(alloc(&*device, SRAM_SIZE, DmaUse::Bidirectional).bus_address(), 0x20_0000);
}

#[test]
fn polled_memory_starts_zeroed_and_avoids_the_engines_page() {
    let dock = Dock::new("rx7900xtx");
    let device = dock.device();
    let upload = alloc(&*device, 512, DmaUse::ToCard);
    let request = DmaRequest::new(512, DmaUse::Polled).aligned(8);
    let polled: Vec<_> = std::iter::from_fn(|| device.alloc_dma(request).ok()).collect();
    assert_eq!(polled.len(), 12);
    upload.write(0, &[1; 512]).unwrap();
    for buffer in &polled {
        assert!(!(0x82_0000..0x82_0800).contains(&buffer.bus_address()));
        assert_eq!(as_the_card_sees(&dock, buffer), [0; 512]);
    }
}

#[test]
fn an_abandoned_read_does_not_block_dma_on_builds_that_never_reset_the_engine() {
    let dock = Dock::new("rx7900xtx,fw=field,build=april");
    let device = dock.device();
    alloc(&*device, 512, DmaUse::Bidirectional).prepare_read(0, 8).unwrap();
    let buffer = alloc(&*device, 3, DmaUse::ToCard);
    buffer.write(0, b"new").unwrap();
    assert_eq!(as_the_card_sees(&dock, &buffer), b"new");
}
