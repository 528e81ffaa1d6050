//! What requests cost through the relay, and when they reach the card.

use std::time::Duration;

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
fn safe_uploads_never_arm_a_busy_engine() {
    use usbpci::asm24::Relay;
    use usbpci::usb::{Pipe, Request};

    let data = noise(1, 512 << 10);
    for (firmware, is_safe) in [("field", false), ("field", true), ("usbpci", true)] {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware},hazards=on"));
        let mut options = dock.options();
        options.safe_uploads = is_safe;
        let mut program = Program::open(Box::new(Relay::new(dock.sim.connect(), options)));
        for (half, slot) in data.chunks(256 << 10).zip([0, 16]) {
            program.transfer(arming(0, slot, half.len()), &[]).unwrap();
            program.start(Request::BulkOut, half);
        }
        program.wait(Pipe::BulkOut).and(program.wait(Pipe::BulkOut)).unwrap();
        dock.sim.clock().sleep(Duration::from_millis(1));
        assert_eq!(dock.sim.sram() == data, is_safe, "{firmware}");
    }
}
