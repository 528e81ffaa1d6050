//! What requests cost through the relay, and when they reach the card.

use std::time::Duration;

use usbpci::asm24::Relay;

use crate::program::*;
use crate::support::{Dock, noise};

#[test]
fn adjacent_writes_are_joined_and_a_doorbell_is_sent_at_once() {
    for (firmware, transfers) in [("field", 2 + 1 + 2), ("usbpci", 1)] {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let mut program = relayed(&dock);
        dock.sim.log_accesses(true);
        let cost = dock.transfers(|| {
            (0..50).for_each(|at| program.write(MEMORY + 4 * at, &noise(at, 4)).unwrap());
            program.write(MEMORY + 0x1000, &[1; 4]).unwrap();
            program.write(DOORBELLS, &[2; 8]).unwrap();
        });
        dock.sim.clock().sleep(Duration::from_millis(1));
        assert_eq!((cost, dock.sim.take_accesses().len()), (transfers, 53), "{firmware}");
    }
}

#[test]
fn a_held_write_is_sent_on_request_and_at_the_end() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let arrived = || {
            dock.sim.clock().sleep(Duration::from_millis(1));
            dock.sim.take_accesses().len()
        };
        let mut program = relayed(&dock);
        dock.sim.log_accesses(true);
        program.write(MEMORY, &[1; 8]).unwrap();
        assert_eq!((program.usb.is_holding(), arrived()), (true, 0));
        program.usb.send();
        assert_eq!((program.usb.is_holding(), arrived()), (false, 2));
        program.write(MEMORY, &[1; 4]).unwrap();
        drop(program);
        assert_eq!(arrived(), 1);
    }
}

#[test]
fn our_firmware_does_the_waiting_for_a_program_that_spins_on_a_signal() {
    let dock = Dock::new("rx7900xtx,fw=usbpci");
    let (mut program, clock) = (relayed(&dock), dock.sim.clock());
    let mut time_of_read = |expected: [u8; 8]| {
        let start = clock.now();
        assert_eq!(program.read(MEMORY, 8).unwrap(), expected);
        (clock.now() - start).as_micros()
    };
    dock.sim.poke(MEMORY, &[0; 8]).unwrap();
    let times = [(); 4].map(|()| time_of_read([0; 8]));
    assert!(times[1] < 200 && times[2] > 800 && times[3] > 800, "{times:?}");
    dock.sim.poke(MEMORY, &[2; 8]).unwrap();
    assert!(time_of_read([2; 8]) < 200);
}

#[test]
fn a_short_stream_takes_one_round_trip() {
    let dock = Dock::new("rx7900xtx");
    let (mut program, clock) = (relayed(&dock), dock.sim.clock());
    let mut micros = |work: &dyn Fn(&mut Program<Relay>, u64)| {
        let start = clock.now();
        (0..100).for_each(|turn| work(&mut program, turn));
        (clock.now() - start).as_micros() / 100
    };
    let times = [
        micros(&|program, turn| program.write(REGISTERS + 64 * turn, &noise(turn, 16)).unwrap()),
        micros(&|it, turn| assert_eq!(it.read(REGISTERS + 64 * turn, 16), Ok(noise(turn, 16)))),
        micros(&|program, turn| program.write(MEMORY, &noise(turn, 16)).unwrap()),
        micros(&|program, _| assert_eq!(program.read(MEMORY, 16), Ok(noise(99, 16)))),
        micros(&|program, _| assert_eq!(program.read(MEMORY + 64, 16), Ok(vec![0; 16]))),
    ];
    println!("modelled µs: {times:?}");
    assert!(times.iter().all(|&time| time <= 130), "{times:?}");
}

#[test]
fn the_halves_of_a_doorbell_share_a_round_trip_once_they_are_known() {
    let dock = Dock::new("rx7900xtx");
    let (mut program, clock) = (relayed(&dock), dock.sim.clock());
    dock.sim.log_accesses(true);
    let times = [0, 1].map(|_| {
        program.read(MEMORY, 8).unwrap();
        let start = clock.now();
        program.issue(0x60, 0x0f, 0, DOORBELLS + 8, 1).unwrap();
        program.issue(0x60, 0x0f, 0, DOORBELLS + 12, 2).unwrap();
        assert!(!program.usb.is_holding());
        (clock.now() - start).as_micros()
    });
    assert!(times[0] >= 200 && times[1] <= 130, "{times:?}");
    let rung = dock.sim.take_accesses().into_iter().filter(|access| access.bar == 2);
    assert_eq!(Vec::from_iter(rung.map(|access| access.offset)), [8, 12, 8, 12]);
}

#[test]
fn a_fence_that_was_just_reset_is_known_for_two_reads_and_a_moment() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let mut program = relayed(&dock);
        for (pause, expected) in [(0, [0, 0, 9]), (60, [9; 3])] {
            program.write_xdata(0xa800, 0).unwrap();
            program.usb.send();
            let start = dock.sim.clock().now();
            dock.sim.clock().sleep(Duration::from_micros(pause));
            let seen = [0, 1, 2].map(|turn| {
                if turn == 2 || pause > 0 {
                    dock.sim.clock().sleep(Duration::from_micros(200));
                    assert!(dock.sim.card_write(0x82_0800, &[9]));
                } else {
                    assert_eq!(dock.sim.clock().now(), start);
                }
                program.read_xdata(0xa800, 1).unwrap()[0]
            });
            assert_eq!(seen, expected, "{firmware}");
        }
    }
}

#[test]
fn on_our_firmware_only_an_upload_may_lie_between_a_signal_and_its_second_reading() {
    let dock = Dock::new("rx7900xtx,fw=usbpci");
    let mut program = relayed(&dock);
    type Step<'a> = &'a dyn Fn(&mut Program<Relay>);
    let between: [(Step<'_>, u8); 4] = [
        (&|program| program.upload(1, &[0; 1024]).unwrap(), 1),
        (&|_| {}, 2),
        (&|it| it.upload(1, &[0; 1024]).and(it.write(DOORBELLS, &[0; 8])).unwrap(), 2),
        (
            &|it| {
                it.upload(1, &[0; 1024])
                    .map(|()| dock.sim.clock().sleep(Duration::from_millis(2)))
                    .unwrap()
            },
            2,
        ),
    ];
    for (work, expected) in between {
        dock.sim.poke(MEMORY, &[1; 8]).unwrap();
        program.read(MEMORY + 8, 8).unwrap();
        assert_eq!(program.read(MEMORY, 8).unwrap(), [1; 8]);
        dock.sim.poke(MEMORY, &[2; 8]).unwrap();
        work(&mut program);
        assert_eq!(program.read(MEMORY, 8).unwrap(), [expected; 8]);
        assert_eq!(program.read(MEMORY, 8).unwrap(), [2; 8]);
    }
}
