//! The relay under USB errors, and with a card or dock that has gone.

use std::time::Duration;

use usbpci::ErrorKind;
use usbpci::asm24::Relay;
use usbpci::sim::Mishap;
use usbpci::usb::{Fault, Operation, Pipe, Request, Transport};

use crate::any_program::MISHAPS;
use crate::program::*;
use crate::support::{Dock, noise};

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
            dock.sim.inject(mishap);
            let outcome = program.fetch(&dock.sim, &data);
            assert_eq!(program.usb.tally().errors, 1);
            // Then all has left the SRAM, and only the card could send it again.
            let is_lost = mishap == Mishap::Unacknowledged;
            assert!(outcome == if is_lost { Err(Fault::Io) } else { Ok(data) }, "{mishap:?}");
        }
    }
}

/// A program that has lost a doorbell to a cable that fails every transfer for a while.
fn after_a_loss(dock: &Dock) -> Program<Relay> {
    let mut program = relayed(dock);
    (0..200).for_each(|turn| dock.sim.inject_after(turn, Mishap::Failed));
    assert_eq!(program.write(DOORBELLS, &[1; 4]), Err(Fault::Io));
    while dock.sim.stats().mishaps < 200 {
        _ = program.read_xdata(0xb431, 1);
    }
    program
}

#[test]
fn a_lost_write_fails_every_access_until_the_program_starts_afresh() {
    let recoveries: [fn(&mut Program<Relay>); 2] = [
        |program| program.usb.perform(Operation::Configure).unwrap(),
        |program| drop(program.write_xdata(0xa800, 0).unwrap()),
    ];
    for recover in recoveries {
        let dock = Dock::new("rx7900xtx,fw=field");
        let mut program = after_a_loss(&dock);
        assert_eq!(program.read(MEMORY, 8), Err(Fault::Io));
        assert_eq!(program.usb.failure().unwrap().kind(), ErrorKind::Indeterminate);
        assert_eq!(program.read_xdata(0xb450, 1).unwrap(), [0x78]);
        // The card would never write this fence.
        assert_eq!(program.read_xdata(0xa800, 1), Err(Fault::Io));
        // A program that ignores errors arms again in its next step.
        assert_eq!(program.upload(0, &[0; 512]), Err(Fault::Io));
        recover(&mut program);
        program.write(DOORBELLS, &[2; 4]).unwrap();
        assert_eq!(program.read(DOORBELLS, 4).unwrap(), [2; 4]);
    }
}

#[test]
fn a_loss_names_the_access_the_errors_the_cable_and_the_better_firmware() {
    let dock = Dock::new("rx7900xtx,fw=field");
    let message = after_a_loss(&dock).usb.failure().unwrap().to_string();
    for part in ["memory write at 0x810000000", "16 of ", "shorter cable", "`Target::fast`"] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn a_program_that_ignores_a_loss_is_found_out_within_a_step() {
    let dock = Dock::new("rx7900xtx,fw=field");
    let mut program = relayed(&dock);
    dock.sim.set_error_rate(1.0);
    let calls = (1..).find(|_| {
        _ = program.issue(0x60, 0x0f, 0, DOORBELLS, 1);
        program.usb.is_failure_ignored()
    });
    assert_eq!(calls, Some(17));
}

#[test]
fn an_access_that_had_to_pass_through_is_lost_by_any_error() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let mut program = relayed(&dock);
        program.transfer(arming(0, 0, 2048), &[]).unwrap();
        program.transfer(Request::BulkOut, &[0; 1024]).unwrap();
        dock.sim.inject_after(1, Mishap::Failed);
        assert_eq!(program.issue(0x60, 0x0f, 0, DOORBELLS, 1), Err(Fault::Io));
        assert_eq!(program.transfer(Request::BulkOut, &[0; 1024]), Err(Fault::Io));
        assert_eq!(program.usb.failure().unwrap().kind(), ErrorKind::Indeterminate);
    }
}

#[test]
fn recovery_from_the_next_access_lets_an_upload_land() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware},hazards=on"));
        let mut program = relayed(&dock);
        for seed in 0..48 {
            let (data, struck) = (noise(seed, 2048), dock.sim.stats().mishaps);
            program.upload(0, &data).unwrap();
            // The second error makes the first one's recovery reset the engine.
            (0..2).for_each(|turn| dock.sim.inject_after(seed % 4 + turn, Mishap::Failed));
            while dock.sim.stats().mishaps < struck + 2 {
                program.read(MEMORY, 8).unwrap();
            }
            assert!(dock.sim.sram()[..2048] == data, "{firmware}, seed {seed}");
        }
    }
}

/// The newest tinygrad has the card clear an upload's marker, and uses the same marker again.
#[test]
fn an_upload_that_has_arrived_is_not_sent_again() {
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let mut program = relayed(&dock);
        program.transfer(arming(0, 0, 1024), &[]).unwrap();
        program.usb.settle();
        dock.sim.inject(Mishap::Unacknowledged);
        program.start(Request::BulkOut, &[1; 1024]);
        dock.sim.clock().sleep(Duration::from_millis(1));
        assert!(dock.sim.card_write(SRAM + 1020, &[0; 4]));
        program.wait(Pipe::BulkOut).unwrap();
        dock.sim.clock().sleep(Duration::from_millis(1));
        assert_eq!(dock.sim.sram()[1016..1024], [1, 1, 1, 1, 0, 0, 0, 0], "{firmware}");
        assert_eq!(program.usb.tally().errors, 1);
    }
}

#[test]
fn a_download_that_usb_swallows_comes_within_the_second_that_tinygrad_allows() {
    let dock = Dock::new("rx7900xtx");
    let (mut program, data) = (relayed(&dock), noise(6, 8192));
    program.transfer(arming(0x8000, 0, data.len()), &[]).unwrap();
    dock.sim.inject(Mishap::Unanswered);
    let start = dock.sim.clock().now();
    assert!(program.fetch(&dock.sim, &data).unwrap() == data && program.usb.tally().errors == 1);
    assert!(dock.sim.clock().now() - start < Duration::from_secs(1));
}

#[test]
fn a_program_recovers_from_a_download_that_never_came() {
    for (firmware, resets_fence) in FIRMWARES.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let (mut program, data) = (relayed(&dock), noise(5, 2048));
        program.transfer(arming(0x8000, 0, 512), &[]).unwrap();
        assert_eq!(program.transfer(Request::BulkIn { length: 512 }, &[]), Err(Fault::Cancelled));
        if resets_fence {
            program.write_xdata(0xa800, 0).unwrap();
        }
        program.upload(0, &data).unwrap();
        assert_eq!(program.read_xdata(0xf000, 64).unwrap(), data[..64]);
        assert_eq!(program.download(&dock.sim, &data[1024..]).unwrap(), data[1024..]);
        assert!(program.usb.failure().is_none());
    }
}

#[test]
fn a_look_at_the_link_waits_while_it_trains() {
    for firmware in FIRMWARES {
        for (timeout, is_up) in [(15, true), (1, false)] {
            let dock = Dock::new(&format!("rx9060xt,fw={firmware},link=slow"));
            let mut options = dock.options();
            options.link_timeout = Duration::from_secs(timeout);
            let mut program = Program { usb: Box::new(Relay::new(dock.sim.connect(), options)) };
            program.transfer(control(0x40, 0xf3, 1, 0, 0), &[]).unwrap();
            assert_eq!(program.read_xdata(0xb450, 1).unwrap() == [0x78], is_up, "{firmware}");
        }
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
        deliver(&dock.sim, &data);
        assert_eq!(program.transfer(request, &[]).unwrap(), data);
    }
}

#[test]
fn every_transfer_of_any_program_comes_back_once() {
    let seeds = std::env::var("USBPCI_TEST_PROGRAMS").map_or(200, |count| count.parse().unwrap());
    let run = |seed| {
        println!("seed {seed}");
        crate::any_program::run(&noise(seed, 240))
    };
    assert!((0..seeds).map(run).sum::<usize>() as u64 > 10 * seeds);
}
