use std::time::Duration;

use usbpci::asm24::Bridge;
use usbpci::device::{Batch, Space};
use usbpci::{Caching, ErrorKind, PciDeviceExt};

use crate::support::{Dock, SPEEDS, noise};

#[test]
fn any_length_at_any_alignment_touches_only_its_bytes() {
    for speed in SPEEDS {
        let dock = Dock::new(&format!("rx7900xtx,speed={speed},hazards=on"));
        let device = dock.device();
        // BAR 0 lies above 4 GiB and BAR 5 below.
        for bar in [0, 5] {
            let region = device.map_bar(bar, Caching::Uncached).unwrap();
            let mut expected = vec![0; 3000];
            let lengths = [1, 2, 3, 4, 5, 7, 8, 9, 511, 512, 1024, 1029, 2048];
            for (seed, (offset, len)) in
                (0..4).flat_map(|o| lengths.map(|l| (o + 64, l))).enumerate()
            {
                let data = noise(seed as u64, len);
                region.write(offset as u64, &data).unwrap();
                expected[offset..offset + len].copy_from_slice(&data);
                let mut around = vec![0; len + 6];
                region.read(offset as u64 - 3, &mut around).unwrap();
                assert_eq!(around, expected[offset - 3..offset + len + 3]);
            }
        }
    }
}

#[test]
fn long_streams_are_cut_into_pieces() {
    let dock = Dock::new("rx9070");
    let region = dock.device().map_bar(0, Caching::WriteCombining).unwrap();
    let data = noise(1, (256 << 10) + 4100);
    let offset = (4 << 30) - 1001;
    region.write(offset, &data).unwrap();
    let mut back = vec![0; data.len()];
    region.read(offset, &mut back).unwrap();
    assert!(back == data);
}

#[test]
fn a_register_write_is_one_transfer_and_a_read_two() {
    let dock = Dock::new("rx9070,fw=field");
    let registers = dock.device().map_bar(5, Caching::Uncached).unwrap();
    assert_eq!(dock.transfers(|| registers.write_u32(0, 1).unwrap()), 1);
    assert_eq!(dock.transfers(|| assert_eq!(registers.read_u32(0).unwrap(), 1)), 2);
}

/// After a USB error, each must be told from the one before.
#[test]
fn accesses_to_one_register_in_a_row_cost_next_to_nothing_more() {
    let dock = Dock::new("rx9070,fw=field");
    let (registers, clock) =
        (dock.device().map_bar(5, Caching::Uncached).unwrap(), dock.sim.clock());
    let micros = |access: &dyn Fn()| {
        let start = clock.now();
        (0..100).for_each(|_| access());
        (clock.now() - start).as_micros() / 100
    };
    let times = [
        micros(&|| registers.write_u32(0, 7).unwrap()),
        micros(&|| assert_eq!(registers.read_u32(0).unwrap(), 7)),
        micros(&|| registers.write_u32(0, registers.read_u32(0).unwrap()).unwrap()),
    ];
    assert!(times[0] <= 105 && times[1] <= 205 && times[2] <= 300, "{times:?}");
}

#[test]
fn no_gap_is_left_unless_it_is_asked_for() {
    let read_time = |keys, gap: Option<Duration>| {
        let dock = Dock::new(&format!("rx9070,fw=field{keys}"));
        let mut options = dock.options();
        options.gap = gap.unwrap_or(options.gap);
        let device = Bridge::open(dock.sim.connect(), options).unwrap().device(None).unwrap();
        let registers = device.map_bar(5, Caching::Uncached).unwrap();
        registers.write_u64(0, 7).unwrap();
        assert_eq!(registers.read_u32(0).unwrap(), 7);
        let start = device.clock().now();
        registers.read_u32(4).unwrap();
        (device.clock().now() - start).as_micros()
    };
    assert_eq!(read_time("", None), 200);
    assert_eq!(read_time(",hazards=gap", Some(Duration::from_micros(50))), 250);
}

#[test]
fn bad_accesses_send_nothing() {
    let dock = Dock::new("rx7900xtx");
    let device = dock.device();
    let region = device.map_bar(5, Caching::Uncached).unwrap();
    let mut batch = Batch::new();
    batch.write_u32(Space::Bar(5), 0, 1);
    batch.write_u32(Space::Bar(5), region.len(), 1);
    let transfers = dock.transfers(|| {
        for error in [
            region.write_u64(region.len() - 4, 0).unwrap_err(),
            region.write_u32(u64::MAX - 1, 0).unwrap_err(),
            region.slice(16, 16).unwrap().write_u8(16, 0).unwrap_err(),
            device.write_config(4094, &[0; 4]).unwrap_err(),
            device.map_bar(1, Caching::Uncached).unwrap_err(),
            device.map_bar(4, Caching::Uncached).unwrap_err(),
            device.run(&mut batch).unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        }
    });
    assert_eq!(transfers, 0);
}

#[test]
fn a_bar_that_no_longer_decodes_is_not_streamed_to() {
    let dock = Dock::new("rx7900xtx");
    let device = dock.device();
    let region = device.map_bar(5, Caching::Uncached).unwrap();
    let bar = device.read_config_u32(0x24).unwrap();

    device.write_config(4, &[0]).unwrap();
    assert!(region.write(0, &[1; 64]).unwrap_err().message().contains("not enabled"));
    device.write_config(0x24, &0x7000_0000_u32.to_le_bytes()).unwrap();
    device.write_config(4, &[6]).unwrap();
    assert_eq!(region.write(0, &[1; 64]).unwrap_err().kind(), ErrorKind::Stale);

    device.write_config(4, &[0]).unwrap();
    device.write_config(0x24, &bar.to_le_bytes()).unwrap();
    device.write_config(4, &[6]).unwrap();
    assert_eq!(region.read_u64(0).unwrap(), 0);
}

#[test]
fn a_failed_batch_keeps_what_it_read() {
    let dock = Dock::new("rx7900xtx");
    let mut batch = Batch::new();
    batch.write_u32(Space::Bar(5), 8, 0x1234);
    let id = batch.read(Space::Config, 0, 4);
    let ready = batch.poll(Space::Bar(5), 8, 0xff, 0x34, Duration::ZERO);
    batch.poll(Space::Bar(5), 8, 0xff, 0x35, Duration::from_millis(5));
    let late = batch.read(Space::Bar(5), 8, 4);
    assert_eq!(dock.device().run(&mut batch).unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!((batch.u32(id), batch.u32(ready)), (Some(0x744c_1002), Some(0x1234)));
    assert_eq!((batch.completed(), batch.u32(late)), (3, None));
}

#[test]
fn a_posted_write_that_fails_at_drop_is_reported_by_the_next_call() {
    let dock = Dock::new("rx7900xtx");
    let device = dock.device();
    let region = device.map_bar(0, Caching::WriteCombining).unwrap();
    region.write_u64(0, 1).unwrap();
    dock.sim.unplug();
    drop(region);
    let error = device.flush().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Disconnected);
}
