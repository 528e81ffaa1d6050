//! The relay under USB errors, and with a card or dock that has gone.

use std::time::Duration;

use usbpci::ErrorKind;
use usbpci::asm24::Relay;
use usbpci::sim::Mishap;
use usbpci::usb::{Fault, Operation, Pipe, Request, Transport};

use crate::program::*;
use crate::support::{Dock, noise};

const MISHAPS: [Mishap; 6] = [
    Mishap::Failed,
    Mishap::Cut,
    Mishap::Unacknowledged,
    Mishap::Short,
    Mishap::Stalled,
    Mishap::Unanswered,
];

/// Runs `work` once for each mishap at each of its transfers.
fn at_every_transfer(firmware: &str, work: impl Fn(&Dock, &mut Program<Relay>, u64)) {
    let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
    let mut program = relayed(&dock);
    let mut seed = 0;
    // A recovery leaves the command lists closed, which would change the count.
    let reopen = |program: &mut Program<Relay>| program.read(MEMORY, 8).unwrap();
    reopen(&mut program);
    for turn in 0..dock.transfers(|| work(&dock, &mut program, seed)) {
        for mishap in MISHAPS {
            seed += 1;
            reopen(&mut program);
            println!("{firmware}: {mishap:?} at {turn}");
            let (struck, recoveries) = (dock.sim.stats().mishaps, program.usb.tally().recoveries);
            dock.sim.inject_after(turn, mishap);
            work(&dock, &mut program, seed);
            assert_eq!(dock.sim.stats().mishaps, struck + 1);
            // A reply may be shorter than its transfer anyway.
            assert!(program.usb.tally().recoveries > recoveries || mishap == Mishap::Short);
        }
    }
}

#[test]
fn on_our_firmware_a_step_gets_through_any_error_with_one_doorbell() {
    at_every_transfer("usbpci", |dock, program, seed| {
        let (input, result) = (noise(seed, 1024), noise(!seed, 512));
        dock.sim.log_accesses(true);
        program.upload(1, &input).unwrap();
        program.write(MEMORY, &input).unwrap();
        program.write(DOORBELLS + 8, &input[..4]).unwrap();
        assert_eq!(program.read(MEMORY, 8).unwrap(), input[..8]);
        assert_eq!(program.download(&dock.sim, &result).unwrap(), result);
        assert_eq!(program.read(MEMORY + 0x1000, 8).unwrap(), result[..8]);
        assert_eq!(dock.sim.sram()[16 << 10..][..1024], input);
        let rung = dock.sim.take_accesses().into_iter().filter(|access| access.bar == 2);
        assert_eq!(Vec::from_iter(rung.map(|access| access.offset)), [8, 0, 4]);
    });
}

#[test]
fn pipelined_uploads_and_memory_get_through_any_error() {
    for firmware in FIRMWARES {
        at_every_transfer(firmware, |dock, program, seed| {
            let data = noise(seed, 64 << 10);
            for (piece, slot) in data.chunks(32 << 10).zip([0, 2]) {
                program.start(arming(0, slot, piece.len()), &[]);
                program.start(control(0xc0, 0xe4, 0xb450, 0, 1), &[]);
                program.wait(Pipe::Control).unwrap();
                assert_eq!(program.wait(Pipe::Control).unwrap(), [0x78]);
                program.start(Request::BulkOut, piece);
            }
            program.wait(Pipe::BulkOut).and(program.wait(Pipe::BulkOut)).unwrap();
            program.write(MEMORY, &data[..2048]).unwrap();
            assert_eq!(program.read(MEMORY, 2048).unwrap(), data[..2048]);
            assert!(dock.sim.sram()[..data.len()] == data);
        });
    }
}

#[test]
fn a_long_download_is_resumed_or_reported_and_never_wrong() {
    for firmware in FIRMWARES {
        for mishap in MISHAPS {
            let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
            let (mut program, data) = (relayed(&dock), noise(3, 64 << 10));
            program.transfer(arming(0x8000, 0, data.len()), &[]).unwrap();
            deliver(&dock.sim, &data);
            dock.sim.inject(mishap);
            let outcome = program.transfer(Request::BulkIn { length: data.len() }, &[]);
            assert_eq!(program.usb.tally().errors, 1);
            // Then all has left the SRAM, and only the card could send it again.
            let is_lost = mishap == Mishap::Unacknowledged;
            assert!(outcome == if is_lost { Err(Fault::Io) } else { Ok(data) }, "{mishap:?}");
        }
    }
}

#[test]
fn a_lost_write_fails_every_access_until_the_program_starts_afresh() {
    let dock = Dock::new("rx7900xtx,fw=field");
    let mut program = relayed(&dock);
    dock.sim.inject(Mishap::Unacknowledged);
    assert_eq!(program.write(DOORBELLS, &[1; 4]), Err(Fault::Io));
    assert_eq!(program.read(MEMORY, 8), Err(Fault::Io));
    assert_eq!(program.usb.failure().unwrap().kind(), ErrorKind::Indeterminate);
    assert_eq!(program.read_xdata(0xb450, 1).unwrap(), [0x78]);
    // The card would never write this fence.
    assert_eq!(program.read_xdata(0xa800, 1), Err(Fault::Io));
    program.usb.perform(Operation::Configure).unwrap();
    assert_eq!(program.read(DOORBELLS, 4).unwrap(), [1; 4]);
}

#[test]
fn so_does_one_that_had_to_pass_through() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let mut program = relayed(&dock);
        program.transfer(arming(0, 0, 512), &[]).unwrap();
        dock.sim.inject(Mishap::Failed);
        assert_eq!(program.issue(0x60, 0x0f, 0, DOORBELLS, 1), Err(Fault::Io));
        assert_eq!(program.transfer(Request::BulkOut, &[0; 512]), Err(Fault::Io));
        assert_eq!(program.usb.failure().unwrap().kind(), ErrorKind::Indeterminate);
    }
}

#[test]
fn the_loss_of_a_held_write_is_reported_by_the_next_call_of_any_kind() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let mut program = relayed(&dock);
        program.write(MEMORY, &[1; 8]).unwrap();
        dock.sim.unplug();
        program.usb.settle();
        assert_eq!(program.usb.untold_failure().unwrap().kind(), ErrorKind::Disconnected);
        assert_eq!(program.read_xdata(0xb450, 1), Err(Fault::Disconnected));
        assert!(program.usb.untold_failure().is_none() && program.usb.is_disconnected());
    }
}

#[test]
fn a_wait_on_a_card_that_has_gone_ends_with_the_reason() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let mut program = relayed(&dock);
        program.write(MEMORY, &[0; 8]).unwrap();
        program.read(MEMORY, 8).unwrap();
        dock.sim.inject(Mishap::LinkLoss(Duration::from_secs(3600)));
        let reads = (0..2000).take_while(|_| program.read(MEMORY, 8) == Ok(vec![0; 8])).count();
        assert!(reads < 2000, "{firmware}");
        assert_eq!(program.usb.failure().unwrap().kind(), ErrorKind::LinkDown, "{firmware}");
    }
}

#[test]
fn so_does_a_wait_on_a_fence_in_the_bridge() {
    let dock = Dock::new("rx7900xtx,fw=field");
    let mut program = relayed(&dock);
    program.write(DOORBELLS, &[1; 8]).unwrap();
    program.usb.settle();
    dock.sim.inject(Mishap::LinkLoss(Duration::from_secs(3600)));
    assert!((0..20_000).any(|_| program.read_xdata(0xa800, 1).is_err()));
    assert_eq!(program.usb.failure().unwrap().kind(), ErrorKind::LinkDown);
}

#[test]
fn a_download_waits_for_the_card_as_long_as_the_program_does() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let (mut program, data) = (relayed(&dock), noise(4, 512));
        let request = Request::BulkIn { length: data.len() };
        program.transfer(arming(0x8000, 0, data.len()), &[]).unwrap();
        program.start(request, &[]);
        assert!(program.usb.reap(Pipe::BulkIn, Duration::from_secs(13)).is_none());
        deliver(&dock.sim, &data);
        assert_eq!(program.wait(Pipe::BulkIn).unwrap(), data);

        program.transfer(arming(0x8000, 0, data.len()), &[]).unwrap();
        assert_eq!(program.transfer(request, &[]), Err(Fault::Cancelled));
        assert!(program.usb.failure().unwrap().to_string().contains("has not delivered"));
    }
}
