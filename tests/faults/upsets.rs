//! Passing trouble that is no fault of the card.

use std::time::Duration;

use usbpci::asm24::RecoveryStep;
use usbpci::device::{Batch, Space};
use usbpci::sim::Mishap;
use usbpci::{Caching, ErrorKind};

use crate::{FIRMWARES, Rig, kind};

#[test]
fn a_read_outlasts_the_engines_error_flag_only_where_a_repeat_is_harmless() {
    for firmware in FIRMWARES {
        let rig = Rig::new(firmware);
        let lose = |count| (0..count).for_each(|_| rig.dock.sim.inject(Mishap::LostCompletion));
        // BAR 0 is prefetchable and BAR 5 is not.
        let registers = rig.device.map_bar(5, Caching::Uncached).unwrap();
        rig.registers.write_u32(0, 7).unwrap();
        registers.write_u32(0, 9).unwrap();
        for region in [&rig.memory, &rig.registers] {
            lose(10);
            assert_eq!(region.read_u32(0).unwrap(), 7, "{firmware}");
        }
        let mut batch = Batch::new();
        let polled = batch.poll(Space::Bar(5), 0, 0xff, 9, Duration::ZERO);
        lose(3);
        rig.device.run(&mut batch).unwrap();
        assert_eq!(batch.u32(polled), Some(9));
        assert_eq!(rig.bridge.recoveries().by_step[&RecoveryStep::Repeated], 3);

        lose(11);
        assert_eq!(kind(rig.memory.read_u32(0)), ErrorKind::Indeterminate);
        lose(1);
        assert_eq!(kind(registers.read_u32(0)), ErrorKind::Indeterminate);
        assert_eq!(registers.read_u32(0).unwrap(), 9);
    }
}

#[test]
fn a_gpu_that_resets_itself_is_left_alone_and_not_taken_for_lost() {
    for keys in ["field,absent=lost", "field,absent=unsupported", "usbpci,absent=lost"] {
        let rig = Rig::open(crate::Dock::new(&format!("rx7900xtx,fw={keys}")), true);
        let registers = rig.device.map_bar(5, Caching::Uncached).unwrap();
        for by_flush in [false, true] {
            // tinygrad's order: bus mastering off, the message, and a poll for the answer.
            rig.device.write_config(4, &[2, 0]).unwrap();
            registers.write_u32(0, 1).unwrap();
            rig.device.clock().sleep(Duration::from_millis(1));
            rig.dock.sim.inject(Mishap::SelfReset);
            let (start, tlps) = (rig.device.clock().now(), rig.dock.sim.stats().tlps);
            if by_flush {
                registers.flush().unwrap();
            } else {
                assert_eq!(registers.read_u32(0).unwrap(), u32::MAX, "{keys}");
                // That read, and one look afterwards.
                assert_eq!(rig.dock.sim.stats().tlps - tlps, 2, "{keys}");
            }
            assert!(rig.device.clock().now() - start >= Duration::from_millis(500));
            assert_eq!(registers.read_u32(0).unwrap(), 1);
            rig.device.write_config(4, &[6, 0]).unwrap();
        }
        assert_eq!(rig.last_step(), None);
    }
}

#[test]
fn a_read_stream_whose_request_has_failed_is_over_when_the_read_returns() {
    let rig = Rig::new("field");
    rig.dock.sim.log_accesses(true);
    rig.dock.sim.inject(Mishap::Unacknowledged);
    rig.registers.read(0, &mut [0; 1024]).unwrap();
    assert_eq!(rig.dock.sim.stats().mishaps, 1);
    assert_eq!(rig.dock.sim.take_accesses().len(), 256);
    rig.device.clock().sleep(Duration::from_millis(10));
    assert_eq!(rig.dock.sim.take_accesses().len(), 0);
}
