//! DMA buffers, by themselves and as cards see them.

use std::time::Duration;

use usbpci::DmaUse::{Bidirectional, Completion, FromCard, Polled, ToCard};
use usbpci::device::{Batch, Direction, HostMemory, InterruptKind, Space};
use usbpci::nvme::Disk;
use usbpci::{DmaBuffer, DmaRequest, ErrorKind, PciDevice, PciDeviceExt};

use crate::cases;
use crate::subject::{Case, Fixture, refusal};
use crate::support::noise;

pub const CASES: &[Case] =
    cases![impossible_requests_are_refused, buffers_are_as_asked_or_there_is_no_dma,];
pub const EDU_CASES: &[Case] = cases![
    the_card_reads_an_upload_and_writes_a_polled_buffer,
    a_prepared_read_returns_what_the_card_wrote,
    the_card_reads_and_writes_the_callers_memory,
    the_pin_shows_an_interrupt_until_it_is_acknowledged,
];
pub const NVME_CASES: &[Case] = cases![the_nvme_driver_stores_and_fetches_blocks];

/// Where edu's own 4 KiB appear to its DMA engine.
pub const EDU_MEMORY: u64 = 0x4_0000;
const PATIENT: Duration = Duration::from_secs(20);

fn impossible_requests_are_refused(Fixture { device, .. }: Fixture) {
    for request in [DmaRequest::new(0, ToCard), DmaRequest::new(64, ToCard).aligned(3)] {
        assert_eq!(refusal(device.alloc_dma(request)), ErrorKind::InvalidInput);
    }
    let too_much = device.features().dma_capacity.map_or(usize::MAX / 2, |capacity| capacity + 1);
    for len in [too_much, usize::MAX] {
        use ErrorKind::{InvalidInput, OutOfMemory, Unsupported};
        let kind = refusal(device.alloc_dma(DmaRequest::new(len, ToCard)));
        assert!(matches!(kind, OutOfMemory | Unsupported | InvalidInput), "{kind:?}");
    }
}

fn buffers_are_as_asked_or_there_is_no_dma(Fixture { device, .. }: Fixture) {
    if device.features().dma_capacity == Some(0) {
        let outcome = device.alloc_dma(DmaRequest::new(4096, ToCard));
        assert!(matches!(refusal(outcome), ErrorKind::Unsupported | ErrorKind::PermissionDenied));
    } else {
        buffers_have_the_shape_asked_for(&*device);
        polled_buffers_start_zeroed(&*device);
        dropped_buffers_make_room(&*device);
        several_polled_buffers_take_batches(&*device);
        a_buffer_outlives_its_device(device);
    }
}

fn buffers_have_the_shape_asked_for(device: &dyn PciDevice) {
    let requests = [
        DmaRequest::new(1, ToCard),
        DmaRequest::new(4096, FromCard),
        DmaRequest::new(5000, Bidirectional),
        DmaRequest::new(40_000, Bidirectional).scattered(),
        DmaRequest::new(100, ToCard).aligned(32 << 10),
        DmaRequest::new(12, Polled).aligned(4),
        DmaRequest::new(64, Polled).aligned(64),
        DmaRequest::new(64, Completion),
    ];
    let buffers = requests.map(|request| device.alloc_dma(request).unwrap());
    for (request, buffer) in requests.iter().zip(&buffers) {
        assert_eq!(buffer.len(), request.len);
        assert!(buffer.bus_address().is_multiple_of(request.align as u64), "{buffer:?}");
        assert!(buffer.segments().len() == 1 || !request.contiguous, "{buffer:?}");
        assert_eq!(refusal(buffer.write(request.len, &[0])), ErrorKind::InvalidInput);
    }
    let mut segments: Vec<_> = buffers.iter().flat_map(DmaBuffer::segments).collect();
    segments.sort_by_key(|segment| segment.address);
    assert!(segments.is_sorted_by(|a, b| a.address + a.len as u64 <= b.address), "{segments:?}");
}

fn polled_buffers_start_zeroed(device: &dyn PciDevice) {
    for usage in [Polled, Polled, Completion, Completion] {
        let buffer = device.alloc_dma(DmaRequest::new(16, usage).aligned(16)).unwrap();
        assert_eq!(contents(&buffer, 0, 16), [0; 16]);
        buffer.write(3, &[1, 2, 3]).unwrap();
        assert_eq!(contents(&buffer, 2, 5), [0, 1, 2, 3, 0]);
    }
}

fn several_polled_buffers_take_batches(device: &dyn PciDevice) {
    for buffer in &[4, 4, 4].map(|len| device.alloc_dma(DmaRequest::new(len, Polled)).unwrap()) {
        buffer.write_batch(&[(2, &[1, 2]), (0, &[]), (1, &[3, 4])]).unwrap();
        let mut value = [0; 4];
        assert!(device.wait_for_change(buffer, 0, &mut value, PATIENT).unwrap());
        assert_eq!(value, [0, 3, 4, 2]);
    }
}

fn dropped_buffers_make_room(device: &dyn PciDevice) {
    let len = device.features().dma_capacity.unwrap_or(usize::MAX).min(1 << 20) / 2;
    for _ in 0..4 {
        device.alloc_dma(DmaRequest::new(len, ToCard).scattered()).unwrap();
    }
}

fn a_buffer_outlives_its_device(device: Box<dyn PciDevice>) {
    let buffer = device.alloc_dma(DmaRequest::new(8, Polled).aligned(8)).unwrap();
    drop(device);
    buffer.write(0, b"outlives").unwrap();
    assert_eq!(contents(&buffer, 0, 8), b"outlives");
}

fn the_card_reads_an_upload_and_writes_a_polled_buffer(Fixture { device, .. }: Fixture) {
    device.set_bus_master(true).unwrap();
    let upload = device.alloc_dma(DmaRequest::new(20_000, ToCard).scattered()).unwrap();
    let neighbour = device.alloc_dma(DmaRequest::new(512, ToCard)).unwrap();
    let polled = device.alloc_dma(DmaRequest::new(200, Polled).aligned(8)).unwrap();
    let mut data = noise(1, upload.len());
    upload.write(0, &data).unwrap();
    neighbour.write(0, &noise(2, neighbour.len())).unwrap();
    data[17_001..][..7].copy_from_slice(b"patched");
    upload.write(17_001, b"patched").unwrap();

    edu_copy(&*device, upload.bus_address_at(16_900).unwrap(), EDU_MEMORY, 200);
    edu_copy(&*device, EDU_MEMORY, polled.bus_address(), 200);
    assert_eq!(contents(&polled, 0, 200), data[16_900..][..200]);
}

fn a_prepared_read_returns_what_the_card_wrote(fixture: Fixture) {
    let Fixture { device, refuses_downloads, .. } = fixture;
    device.set_bus_master(true).unwrap();
    let upload = device.alloc_dma(DmaRequest::new(4000, ToCard)).unwrap();
    let download = device.alloc_dma(DmaRequest::new(20_000, FromCard).scattered()).unwrap();
    let completion = device.alloc_dma(DmaRequest::new(16, Completion)).unwrap();
    let data = noise(3, upload.len());
    upload.write(0, &data).unwrap();

    let prepared = download.prepare_read(8192, data.len());
    if refuses_downloads {
        assert_eq!(refusal(prepared), ErrorKind::Unsupported);
        assert_eq!(refusal(download.read(8192, &mut [0; 4])), ErrorKind::Unsupported);
    } else {
        prepared.unwrap();
        edu_copy(&*device, upload.bus_address(), EDU_MEMORY, data.len());
        edu_copy(&*device, EDU_MEMORY, download.bus_address_at(8192).unwrap(), data.len());
        edu_copy(&*device, EDU_MEMORY, completion.bus_address(), 16);
        assert_eq!(contents(&completion, 0, 16), data[..16]);
        assert!(contents(&download, 8192, data.len()) == data);
        assert_eq!(contents(&download, 8193, 5), data[1..6]);
    }
}

fn the_card_reads_and_writes_the_callers_memory(fixture: Fixture) {
    const SAMPLE: usize = 200;
    let Fixture { device, refuses_downloads, .. } = fixture;
    device.set_bus_master(true).unwrap();
    let completion = device.alloc_dma(DmaRequest::new(16, Completion)).unwrap();
    // More than a bridge can stage at once.
    let data = noise(4, 600 << 10);
    let mut memory = HostMemory::new(data.len()).unwrap();
    memory.copy_from_slice(&data);
    let range = 3..data.len();
    let beyond =
        device.transfer(&mut memory, 0..data.len() + 1, Direction::ToCard, &mut |_| Ok(()));
    assert_eq!(refusal(beyond), ErrorKind::InvalidInput);

    // The card keeps the start of the last piece, and then writes that to the start of each.
    let (mut next, mut sample) = (range.start, &data[..0]);
    let sent = device.transfer(&mut memory, range.clone(), Direction::ToCard, &mut |piece| {
        assert_eq!(piece.range.start, next);
        assert_eq!(piece.range.len(), piece.segments.iter().map(|run| run.len).sum::<usize>());
        (next, sample) = (piece.range.end, &data[next..][..SAMPLE]);
        edu_copy(&*device, piece.segments[0].address, EDU_MEMORY, SAMPLE);
        Ok(())
    });
    sent.unwrap();
    assert_eq!(next, range.end);

    memory.fill(0);
    let mut starts = Vec::new();
    let fetched = device.transfer(&mut memory, range, Direction::FromCard, &mut |piece| {
        piece.prepare_read()?;
        edu_copy(&*device, EDU_MEMORY, piece.segments[0].address, SAMPLE);
        edu_copy(&*device, EDU_MEMORY, completion.bus_address(), 16);
        starts.push(piece.range.start);
        Ok(())
    });
    if refuses_downloads {
        assert_eq!(refusal(fetched), ErrorKind::Unsupported);
    } else {
        fetched.unwrap();
        assert_eq!((starts[0], &memory[..3]), (3, &[0; 3][..]));
        assert!(starts.iter().all(|&start| memory[start..].starts_with(sample)));
    }
}

fn the_pin_shows_an_interrupt_until_it_is_acknowledged(Fixture { device, .. }: Fixture) {
    const RAISE: u64 = 0x60;
    const ACKNOWLEDGE: u64 = 0x64;
    // The card of plain memory has no pin.
    if device.read_config_u16(0x3c).unwrap() >> 8 == 0 {
        return assert_eq!(
            refusal(device.interrupts(InterruptKind::Intx, 1)),
            ErrorKind::Unsupported
        );
    }
    assert_eq!(refusal(device.interrupts(InterruptKind::Intx, 2)), ErrorKind::InvalidInput);
    let pin = device.interrupts(InterruptKind::Intx, 1).unwrap();
    let registers = device.map_bar(0, usbpci::Caching::Uncached).unwrap();
    for (register, count) in [(ACKNOWLEDGE, 0), (RAISE, 1), (RAISE, 1), (ACKNOWLEDGE, 0)] {
        registers.write_u32(register, 1).unwrap();
        assert_eq!(pin.wait(0, Duration::from_millis(2)).unwrap(), count);
    }
}

fn the_nvme_driver_stores_and_fetches_blocks(Fixture { device, .. }: Fixture) {
    let mut disk = Disk::open(&*device).unwrap();
    // A fresh seed, so that an earlier run's blocks cannot pass for this one's.
    let data = noise(fastrand::u64(..), 600 << 10);
    disk.write(1, &data).unwrap();
    disk.flush().unwrap();
    let mut fetched = vec![0; data.len()];
    disk.read(1, &mut fetched).unwrap();
    assert!(fetched == data);
}

/// Has edu copy between the bus and its own memory, and waits until it has finished.
pub fn edu_copy(device: &dyn PciDevice, source: u64, destination: u64, len: usize) {
    start_edu_copy(device, source, destination, len);
    await_edu_copy(device);
}

pub fn start_edu_copy(device: &dyn PciDevice, source: u64, destination: u64, len: usize) {
    const START: u64 = 1;
    const TO_HOST: u64 = 2;
    let command = if source >> 12 == EDU_MEMORY >> 12 { START | TO_HOST } else { START };
    let mut batch = Batch::new();
    for (offset, value) in
        [(0x80, source), (0x88, destination), (0x90, len as u64), (0x98, command)]
    {
        batch.write(Space::Bar(0), offset, &value.to_le_bytes());
    }
    device.run(&mut batch).unwrap();
}

pub fn await_edu_copy(device: &dyn PciDevice) {
    let mut batch = Batch::new();
    batch.poll(Space::Bar(0), 0x98, 1, 0, PATIENT);
    device.run(&mut batch).unwrap();
}

fn contents(buffer: &DmaBuffer, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0xee; len];
    buffer.read(offset, &mut bytes).unwrap();
    bytes
}
