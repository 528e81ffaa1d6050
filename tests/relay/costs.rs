//! What requests cost through the relay, and when they reach the card.

use std::time::Duration;

use usbpci::asm24::Relay;
use usbpci::usb::Request;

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
            let start = dock.sim.clock().now();
            dock.sim.clock().sleep(Duration::from_micros(pause));
            let seen = [0, 1, 2].map(|turn| {
                if turn == 2 || pause > 0 {
                    program.usb.send();
                    dock.sim.clock().sleep(Duration::from_micros(200));
                    assert!(dock.sim.card_write(FENCE, &[9]));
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
fn the_bytes_that_reset_a_fence_share_a_round_trip_with_the_arming() {
    let dock = Dock::new("rx7900xtx");
    let (mut program, clock) = (relayed(&dock), dock.sim.clock());
    let start = clock.now();
    (0..8).for_each(|at| _ = program.write_xdata(0xa800 + at, 7).unwrap());
    program.transfer(arming(0, 0, 512), &[]).unwrap();
    let micros = (clock.now() - start).as_micros();
    assert!(micros < 200, "{micros}");
    program.transfer(Request::BulkOut, &[0; 512]).unwrap();
    assert_eq!(fence(&dock.sim, 8), [7; 8]);
}

#[test]
fn held_bytes_of_a_fence_go_before_an_access_on_request_and_at_the_end() {
    let dock = Dock::new("rx7900xtx");
    let mut program = relayed(&dock);
    let holds = |byte| fence(&dock.sim, 1) == [byte];
    program.write_xdata(0xa800, 1).unwrap();
    program.write(DOORBELLS, &[0; 4]).unwrap();
    assert!(holds(1));
    program.write_xdata(0xa800, 2).unwrap();
    assert!(program.usb.is_holding() && holds(1));
    program.usb.send();
    assert!(holds(2));
    (0..100).for_each(|at| _ = program.write_xdata(0xa800 + at, 3).unwrap());
    assert!(holds(3));
    drop(program);
    assert_eq!(fence(&dock.sim, 100), [3; 100]);
}

#[test]
fn on_our_firmware_a_fence_is_read_ahead_of_many_writes_but_not_of_its_own() {
    let dock = Dock::new("rx7900xtx,fw=usbpci");
    let (mut program, clock) = (relayed(&dock), dock.sim.clock());
    assert!(dock.sim.card_write(FENCE, &[5]));
    let ring = noise(1, 3000);
    let submit = |program: &mut Program<Relay>| {
        program.write(MEMORY, &ring).and(program.write(DOORBELLS, &[0; 8])).unwrap();
        clock.now()
    };
    let start = submit(&mut program);
    let times = [(); 2].map(|()| {
        assert_eq!(program.read_xdata(0xa800, 1).unwrap(), [5]);
        (clock.now() - start).as_micros()
    });
    assert!(times[0] < 450 && (800..1000).contains(&times[1]), "{times:?}");

    program.write_xdata(0xa800, 6).unwrap();
    submit(&mut program);
    assert_eq!(program.read_xdata(0xa800, 1).unwrap(), [6]);

    // An early answer does not show that the writes have gone out, so the end waits for them.
    dock.sim.log_accesses(true);
    submit(&mut program);
    program.read_xdata(0xa800, 1).unwrap();
    drop(program);
    assert_eq!(dock.sim.take_accesses().len(), 752);
}

/// The newest tinygrad's requests up to its first result: too few streams to repay the trial.
#[test]
fn a_short_start_is_no_slower_than_alone() {
    let [alone, through_us] = [true, false].map(|is_alone| {
        let dock = Dock::new("rx7900xtx,strict=off");
        let (cable, start) = (dock.sim.connect(), dock.sim.clock().now());
        let relay = if is_alone { Relay::direct(cable) } else { Relay::new(cable, dock.options()) };
        let mut program = Program::bring_up(Box::new(relay));
        let store = |program: &mut Program<Relay>, address: u64, dwords: u64| {
            (0..dwords).for_each(|n| _ = program.issue(0x60, 0x0f, 0, address + 4 * n, 1).unwrap());
        };
        (0..4).for_each(|at| _ = program.write_xdata(0xa800 + at, 0).unwrap());
        program.upload(0, &[0; 512 << 10]).unwrap();
        store(&mut program, MEMORY + 0x1000, 2);
        program.write(MEMORY + 0x10_0000, &noise(1, 272)).unwrap();
        store(&mut program, MEMORY + 0x2000, 2);
        store(&mut program, DOORBELLS, 2);
        program.read_xdata(0xa800, 1).and(program.write_xdata(0xa800, 0)).unwrap();
        (0..2).for_each(|_| _ = program.read_xdata(0xa800, 1).unwrap());
        program.upload(14, &[1; 32 << 10]).unwrap();
        program.read(MEMORY + 0x1000, 8).unwrap();
        dock.sim.clock().now() - start
    });
    assert!(through_us <= alone, "{through_us:?}, and alone {alone:?}");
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
