use std::io::{BufRead, Read, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use usbpci::asm24::{Bank, SRAM_SIZE};
use usbpci::dma::{Copier, CopyOptions};
use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind};

use crate::rig::{Gpu, SECTOR, SLOT};
use crate::support::{CARDS, Dock, noise};

/// Sizes at and around the edges of a sector, a slot, a frame, the ring and a few laps of it.
pub fn awkward_size() -> impl Strategy<Value = usize> {
    let frame = 15 * SLOT - 256;
    let edges = [0, SECTOR, SLOT, 2 * SLOT, frame, 2 * frame, 30 * SLOT, SRAM_SIZE, 5 * frame];
    let near_an_edge = (proptest::sample::select(edges.to_vec()), -9..=9isize)
        .prop_map(|(edge, off)| edge.saturating_add_signed(off).max(1));
    prop_oneof![3 => near_an_edge, 1 => 1..1_300_000usize]
}

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn with_every_hazard_on_no_byte_is_lost_or_misplaced(
        seed in 0..1000u64,
        speed in proptest::sample::select(vec!["high", "super", "super+"]),
        frame_size in proptest::option::weighted(0.3, SLOT..SRAM_SIZE),
        copies in proptest::collection::vec((1..100_000u64, awkward_size(), awkward_size()), 1..5),
    ) {
        let gpu = Gpu::new(&format!("hazards=on,seed={seed},speed={speed}"));
        let mut copier = gpu.copier_with(|options| options.frame_size = frame_size);
        for (card, len, step) in copies {
            let (data, step) = (noise(card, len), step.max(len / 300));
            let mut expected = gpu.peek(card - 1, len + SECTOR);
            expected[1..][..len].copy_from_slice(&data);
            let mut upload = copier.upload(card).unwrap();
            for (index, piece) in data.chunks(step).enumerate() {
                upload.write_all(piece).unwrap();
                if index % 7 == 3 {
                    upload.flush().unwrap();
                }
            }
            upload.flush().unwrap();
            prop_assert!(gpu.peek(card - 1, len + SECTOR) == expected);
            drop(upload);

            let mut back = Vec::new();
            copier.download(card, len as u64).unwrap().read_to_end(&mut back).unwrap();
            prop_assert!(back == data);
        }
    }
}

#[test]
fn a_long_copy_outruns_every_counter_and_wraps_the_fence() {
    let gpu = Gpu::new("hazards=on");
    let staging = gpu.device.alloc_dma(DmaRequest::new(2 * SLOT, DmaUse::Bidirectional)).unwrap();
    let mut copier = gpu.copier_with(|options| options.staging = Some(staging));
    let data = noise(1, 300 * 2 * SLOT);
    copier.write(3, &data).unwrap();
    let mut back = vec![0; data.len()];
    copier.read(3, &mut back).unwrap();
    assert!(back == data);
    let counters = copier.counters();
    assert_eq!((counters.uploaded, counters.downloaded), (data.len() as u64, data.len() as u64));
    assert_eq!((counters.ring.grants, counters.ring.times_full), (610, 608));
}

#[test]
fn a_stream_runs_on_a_borrowed_view_of_the_whole_sram() {
    let gpu = Gpu::new("hazards=on");
    let alloc = |len, usage| gpu.device.alloc_dma(DmaRequest::new(len, usage).aligned(8)).unwrap();
    let sram = alloc(SRAM_SIZE, DmaUse::Bidirectional);
    let (polled, completion) = (alloc(1024, DmaUse::Polled), alloc(2048, DmaUse::Completion));
    assert_eq!(polled.bus_address(), 0x82_0800);
    for seed in 0..2 {
        // The second copier finds the first one's fence, gates and markers.
        let mut copier = gpu.copier_with(|options| {
            options.staging = Some(sram.view(0, SRAM_SIZE).unwrap());
            options.signals = Some(polled.view(0, 1024).unwrap());
            options.completion = Some(completion.view(0, 2048).unwrap());
        });
        let data = noise(seed, 1_200_000);
        copier.write(0, &data).unwrap();
        let mut back = vec![0; data.len()];
        copier.read(0, &mut back).unwrap();
        assert!(back == data);
        sram.write(SLOT, b"still the driver's").unwrap();
        assert_eq!(&gpu.dock.sim.sram()[SLOT..][..18], b"still the driver's");
    }
}

#[test]
fn other_traffic_stays_legal_beside_a_stream() {
    ["field", "usbpci"].into_iter().for_each(meddle_with_streams);
}

fn meddle_with_streams(firmware: &str) {
    let dock = Dock::new(&format!("rx7900xtx,hazards=on,fw={firmware}"));
    let bridge = dock.bridge();
    let device = bridge.device(None).unwrap();
    let registers = device.map_bar(5, Caching::Uncached).unwrap();
    let neighbour = device.alloc_dma(DmaRequest::new(100, DmaUse::ToCard)).unwrap();
    let engine = usbpci::dma::SimulatedEngine::open(&*device).unwrap().unwrap();
    let mut copier = Copier::new(&*device, engine, CopyOptions::default()).unwrap();
    let meddle = |round: usize| {
        let (pattern, mut seen) = (noise(round as u64, 100), [0; 100]);
        match round % 4 {
            0 => registers.write(0, &pattern).unwrap(),
            1 => registers.read(0, &mut seen).unwrap(),
            2 => bridge.read_xdata(Bank::Main, 0xa800, &mut seen).unwrap(),
            _ => {
                neighbour.write(0, &pattern).unwrap();
                assert!(dock.sim.card_read(neighbour.bus_address(), &mut seen));
                assert_eq!(seen[..], pattern);
            }
        }
    };
    let data = noise(5, 6 << 20);
    let mut upload = copier.upload(0).unwrap();
    for (round, piece) in data.chunks(200_000).enumerate() {
        upload.write_all(piece).unwrap();
        meddle(round);
    }
    upload.flush().unwrap();
    drop(upload);
    let mut download = copier.download(0, data.len() as u64).unwrap();
    for (round, piece) in data.chunks(400_000).enumerate() {
        let mut back = vec![0; piece.len()];
        download.read_exact(&mut back).unwrap();
        assert!(back == piece);
        meddle(round);
    }
}

#[test]
fn dropped_streams_leave_the_card_idle() {
    let gpu = Gpu::new("hazards=on");
    let (mut copier, data) = (gpu.copier(), noise(6, 3 << 20));
    copier.upload(0).unwrap().write_all(&data).unwrap();
    assert!(gpu.peek(0, data.len()) == data);
    let mut download = copier.download(0, data.len() as u64).unwrap();
    assert_eq!(download.fill_buf().unwrap()[..9], data[..9]);
    drop(download);
    drop(copier.download(0, data.len() as u64).unwrap());
    let mut back = [0; 9];
    copier.read(2 << 20, &mut back).unwrap();
    assert_eq!(back, data[2 << 20..][..9]);
}

#[test]
fn small_copies_go_direct_and_large_ones_by_dma() {
    let gpu = Gpu::new("hazards=on");
    let (engine, mut options) = (gpu.engine(), CopyOptions::default());
    options.aperture = Some(engine.memory());
    let mut copier = Copier::new(&*gpu.device, engine, options).unwrap();
    let crossover = copier.crossover();
    for len in [1, crossover.read - 1, crossover.read, crossover.write - 1, crossover.write] {
        let (before, data) = (copier.counters(), noise(len as u64, len));
        let mut back = vec![0; len];
        copier.write(5, &data).unwrap();
        copier.read(5, &mut back).unwrap();
        assert_eq!(back, data);
        let after = copier.counters();
        assert_eq!(after.uploaded > before.uploaded, len >= crossover.write);
        assert_eq!(after.downloaded > before.downloaded, len >= crossover.read);
    }
}

#[test]
fn a_copy_out_of_range_is_refused_before_anything_is_sent() {
    let gpu = Gpu::new("hazards=mild");
    let mut copier = gpu.copier();
    let end = copier.engine().memory().len();
    let transfers = gpu.dock.transfers(|| {
        for card in [end - 1, u64::MAX] {
            assert_eq!(copier.write(card, &[1; 2]).unwrap_err().kind(), ErrorKind::InvalidInput);
            assert_eq!(copier.read(card, &mut [0; 2]).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        copier.upload(end - 1).unwrap().write(&[1; 2]).unwrap_err();
        copier.write(end, &[]).unwrap();
        copier.read(end, &mut []).unwrap();
    });
    assert_eq!(transfers, 0);
}

#[test]
fn every_gpu_has_an_engine_and_other_cards_are_only_read() {
    for card in CARDS {
        let dock = Dock::new(card);
        let device = dock.device();
        let writes = dock.sim.stats().config_writes;
        let Some(engine) = usbpci::dma::SimulatedEngine::open(&*device).unwrap() else {
            assert_eq!((card, dock.sim.stats().config_writes), ("pm174x", writes));
            continue;
        };
        let memory = engine.memory();
        Copier::new(&*device, engine, CopyOptions::default()).unwrap().write(8, b"card").unwrap();
        assert_eq!(memory.read_u32(8).unwrap().to_le_bytes(), *b"card");
    }
}
