//! Transfer counts and modelled times, beyond those that `bench` shows.

use std::time::Duration;

use usbpci::dma::Crossover;

use crate::rig::Gpu;

/// The modelled times to write and to read `len` bytes, all through the BAR or all by DMA.
fn times(gpu: &Gpu, len: usize, is_direct: bool) -> [Duration; 2] {
    let limit = if is_direct { usize::MAX } else { 0 };
    let aperture = gpu.engine().memory();
    let mut copier = gpu.copier_with(|options| {
        options.aperture = Some(aperture);
        options.crossover = Some(Crossover { write: limit, read: limit });
    });
    let mut data = crate::support::noise(1, len);
    [true, false].map(|writes| {
        let start = gpu.device.clock().now();
        for _ in 0..8 {
            if writes { copier.write(0, &data) } else { copier.read(0, &mut data) }.unwrap();
        }
        gpu.device.flush().unwrap();
        (gpu.device.clock().now() - start) / 8
    })
}

#[test]
fn the_crossover_lies_where_the_modelled_times_meet() {
    for firmware in ["field", "usbpci"] {
        let gpu = Gpu::new(&format!("fw={firmware}"));
        let Crossover { write, read } = gpu.copier().crossover();
        for (way, len) in [write, read].into_iter().enumerate() {
            let [direct, dma] = [true, false].map(|is_direct| times(&gpu, len, is_direct)[way]);
            println!("{firmware}: {len} bytes take {direct:?} through the BAR, {dma:?} by DMA");
            assert!(direct.abs_diff(dma) < dma / 5);
        }
    }
}

#[test]
fn our_firmware_waits_for_a_slow_card_in_one_round_trip() {
    let waits = |keys: &str| {
        let gpu = Gpu::new(keys);
        let (mut copier, data) = (gpu.copier(), vec![1; 200 << 10]);
        copier.write(0, &data).unwrap();
        let before = gpu.dock.sim.stats().waits;
        (0..8).for_each(|_| copier.write(0, &data).unwrap());
        gpu.dock.sim.stats().waits - before
    };
    assert!(waits("fw=field,hazards=on") > waits("fw=field"));
    assert_eq!(waits("fw=usbpci,hazards=on"), waits("fw=usbpci"));
}
