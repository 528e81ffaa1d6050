//! Pairing and overlap are tried on the dock before they are used, and uploads are guarded.

use std::time::Duration;

use usbpci::asm24::{Bridge, Relay};
use usbpci::sim::Simulator;
use usbpci::usb::{Completion, Pipe, Request, Transport};
use usbpci::{Caching, ErrorKind};

use crate::program::*;
use crate::support::tap::Tap;
use crate::support::{Dock, noise};

const HALF: usize = 256 << 10;
const MISHANDLINGS: [&str; 2] = ["dropped", "misdirected"];

/// A program on `dock`, with what has been remembered about `twin`, which has the same name.
fn remembering(twin: &Dock, dock: &Dock) -> Program<Relay> {
    Program::bring_up(Box::new(Relay::new(dock.sim.connect(), twin.options())))
}

fn write_and_read(program: &mut Program<Relay>, seed: u64) -> Outcome<bool> {
    let (address, data) = (REGISTERS + 64 * (seed % 8), noise(seed, 16));
    program.write(address, &data)?;
    Ok(program.read(address, 16)? == data)
}

/// Sends `data` as tinygrad does, through alternate halves of the SRAM.
fn upload_overlapped(program: &mut Program<Relay>, data: &[u8]) -> Outcome<()> {
    for (piece, number) in data.chunks(HALF).zip(0..) {
        if number >= 2 {
            program.wait(Pipe::BulkOut)?;
        }
        program.transfer(arming(0, 16 * (number % 2), piece.len()), &[])?;
        program.start(Request::BulkOut, piece);
    }
    program.wait(Pipe::BulkOut).and(program.wait(Pipe::BulkOut)).map(drop)
}

#[test]
fn each_trial_is_made_once_and_neither_the_card_nor_the_sram_shows_it() {
    let (dock, mut sram) = (Dock::new("rx7900xtx"), noise(1, 2 * HALF));
    dock.bridge().write_sram(0, &sram).unwrap();
    dock.sim.log_accesses(true);
    sram[..HALF / 2].fill(7);
    sram[HALF..][..512].fill(8);
    let [first, second, third] = [(); 3].map(|()| {
        dock.transfers(|| {
            let mut program =
                Program::open(Box::new(Relay::new(dock.sim.connect(), dock.options())));
            program.config(0, 0, None).unwrap();
            program.transfer(arming(0, 16, 512), &[]).unwrap();
            program.start(Request::BulkOut, &[8; 512]);
            program.upload(0, &sram[..HALF / 2]).and(program.wait(Pipe::BulkOut)).unwrap();
        })
    });
    assert!(first > second + 150 && second == third, "{first}, {second}, {third}");
    dock.sim.clock().sleep(Duration::from_millis(1));
    assert!(dock.sim.take_accesses().is_empty() && dock.sim.sram() == sram);
    assert_eq!(dock.sim.stats().config_writes, 0);
}

#[test]
fn a_dock_that_mishandles_early_data_gets_the_request_first() {
    for key in MISHANDLINGS {
        // The program sizes the BARs of a running card.
        let dock = Dock::new(&format!("rx7900xtx,early-stream={key},strict=off"));
        for _ in 0..2 {
            let mut program = relayed(&dock);
            assert!((0..20).all(|seed| write_and_read(&mut program, seed) == Ok(true)));
        }
        let registers = dock.device().map_bar(5, Caching::Uncached).unwrap();
        registers.write_u64(0, 0x1_0000_0002).unwrap();
        assert_eq!(registers.read_u64(0).unwrap(), 0x1_0000_0002);
        assert_eq!(dock.sim.stats().mishaps, 1, "{key}: only the first trial's");
    }
}

#[test]
fn so_does_one_that_has_passed_its_trial_and_fails_at_the_next_open() {
    for (key, starts_with_read) in MISHANDLINGS.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let sound = Dock::new("rx7900xtx");
        drop(relayed(&sound));
        let dock = Dock::new(&format!("rx7900xtx,early-stream={key}"));
        let mut program = remembering(&sound, &dock);
        (0..2).for_each(|_| program.write(REGISTERS, &[0; 8]).unwrap());
        dock.sim.poke(REGISTERS + 0x1000, &noise(9, 16)).unwrap();
        dock.sim.log_accesses(true);
        if starts_with_read {
            assert_eq!(program.read(REGISTERS + 0x1000, 16), Ok(noise(9, 16)), "{key}");
        }
        assert!((0..20).all(|seed| write_and_read(&mut program, seed) == Ok(true)), "{key}");
        assert_eq!(dock.sim.take_accesses().len(), 160 + 4 * usize::from(starts_with_read));
        assert!((1..=2).contains(&dock.sim.stats().mishaps), "{key}");
    }
}

#[test]
fn one_that_starts_to_fail_in_a_run_is_reported_and_the_next_run_is_right() {
    for key in MISHANDLINGS {
        // What the dock does then is not the driver's violation.
        let sim =
            Simulator::new(&format!("rx7900xtx,early-stream={key},early-stream-after=50")).unwrap();
        let cache = Dock::new("empty");
        let open = || Program::bring_up(Box::new(Relay::new(sim.connect(), cache.options())));
        let mut program = open();
        assert!((0..300).any(|seed| write_and_read(&mut program, seed).is_err()), "{key}");
        let error = program.usb.failure().unwrap();
        assert!(error.to_string().contains("earlier accesses may have gone wrong"), "{error}");
        drop(program);
        let (mut program, strays) = (open(), sim.stats().mishaps);
        assert!((0..20).all(|seed| write_and_read(&mut program, seed) == Ok(true)), "{key}");
        assert!(strays > 0 && sim.stats().mishaps == strays);
    }
}

#[test]
fn uploads_overlap_only_on_a_dock_that_keeps_their_starts() {
    let data = noise(1, 8 * HALF);
    for firmware in FIRMWARES {
        let times = [("mild", false), ("on", false), ("mild", true)].map(|(hazards, is_safe)| {
            let dock = Dock::new(&format!("rx7900xtx,fw={firmware},hazards={hazards}"));
            let mut options = dock.options();
            options.safe_uploads = is_safe;
            let mut program = Program::open(Box::new(Relay::new(dock.sim.connect(), options)));
            upload_overlapped(&mut program, &data[..3 * HALF]).unwrap();
            let before = dock.sim.stats();
            assert_eq!(before.lost_starts, u64::from(hazards == "on"), "only the trial's");
            upload_overlapped(&mut program, &data).unwrap();
            let time = dock.sim.stats().modelled - before.modelled;
            dock.sim.clock().sleep(Duration::from_millis(1));
            assert!(dock.sim.sram() == data[6 * HALF..], "{firmware}, hazards={hazards}");
            assert_eq!(dock.sim.stats().lost_starts, before.lost_starts);
            time
        });
        assert!(times[0] * 3 / 2 < times[1].min(times[2]), "{firmware}: {times:?}");
    }
}

#[test]
fn short_uploads_do_not_overlap_before_the_trial() {
    let (dock, data) = (Dock::new("rx7900xtx,hazards=on"), noise(1, 32 << 10));
    let mut program = relayed(&dock);
    for slot in (2..32).step_by(2) {
        program.transfer(arming(0, slot, data.len()), &[]).unwrap();
        program.start(Request::BulkOut, &data);
    }
    (2..32).step_by(2).for_each(|_| drop(program.wait(Pipe::BulkOut).unwrap()));
    assert_eq!(dock.sim.stats().lost_starts, 0);
}

#[test]
fn a_start_that_is_lost_after_the_trial_is_reported_and_the_next_run_is_right() {
    let (sound, data) = (Dock::new("rx7900xtx"), noise(1, 8 * HALF));
    upload_overlapped(&mut relayed(&sound), &data).unwrap();
    let dock = Dock::new("rx7900xtx,hazards=on,strict=off");
    let mut program = remembering(&sound, &dock);
    upload_overlapped(&mut program, &data).unwrap_err();
    let error = program.usb.failure().unwrap();
    assert!(error.kind() == ErrorKind::Indeterminate && error.message().contains("lost the start"));
    drop(program);
    let lost_starts = dock.sim.stats().lost_starts;
    upload_overlapped(&mut remembering(&sound, &dock), &data).unwrap();
    assert!(lost_starts > 0 && dock.sim.stats().lost_starts == lost_starts);
}

#[test]
fn a_pause_or_plain_field_requests_turn_pairing_off() {
    for (gap, field_requests) in [(50, false), (0, true)] {
        let dock = Dock::new("rx7900xtx,early-stream=dropped");
        let mut options = dock.options();
        (options.gap, options.field_requests) = (Duration::from_micros(gap), field_requests);
        let device = Bridge::open(dock.sim.connect(), options).unwrap().device(None).unwrap();
        device.map_bar(5, Caching::Uncached).unwrap().write_u64(0, 1).unwrap();
        assert_eq!(dock.sim.stats().mishaps, 0);
    }
}

/// A cable on which the card's count passes 0x100 in the middle of one read of the fence.
struct Tearing(Simulator);

impl Tap for Tearing {
    fn reap(
        &mut self,
        usb: &mut dyn Transport,
        pipe: Pipe,
        timeout: Duration,
    ) -> Option<Completion> {
        let mut done = usb.reap(pipe, timeout)?;
        if done.buffer[..] == 0xff_u64.to_le_bytes() {
            assert!(self.0.card_write(FENCE, &0x100_u64.to_le_bytes()));
            done.buffer[1] = 1;
        }
        Some(done)
    }
}

#[test]
fn a_torn_fence_is_read_again() {
    for (is_direct, expected) in [(true, 0x1ff_u64), (false, 0x100)] {
        let dock = Dock::new("rx7900xtx,strict=off");
        let cable = Tearing(dock.sim.clone()).on(dock.sim.connect());
        let relay =
            if is_direct { Relay::direct(cable) } else { Relay::new(cable, dock.options()) };
        let mut program = Program::bring_up(Box::new(relay));
        let mut read = |count: u64| {
            assert!(dock.sim.card_write(FENCE, &count.to_le_bytes()));
            let mut seen = Vec::new();
            let transfers = dock.transfers(|| seen = program.read_xdata(0xa800, 8).unwrap());
            (u64::from_le_bytes(seen.try_into().unwrap()), transfers)
        };
        read(0xfd);
        assert_eq!(read(0xfe), (0xfe, 1));
        assert_eq!(read(0xff).0, expected);
    }
}

#[test]
fn data_that_equals_the_next_marker_is_gone_before_the_card_looks_for_that() {
    let marker = |number: u32| (0x5100_0000 | number).to_le_bytes();
    let piece = |number, filler| [marker(filler).repeat(511), marker(number).into()].concat();
    for firmware in FIRMWARES {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let mut program = relayed(&dock);
        let has_marker = |number| {
            dock.sim.clock().sleep(Duration::from_millis(1));
            dock.sim.sram().chunks(512).any(|sector| sector.ends_with(&marker(number)))
        };
        program.upload(0, &piece(0, 2)).unwrap();
        assert!(has_marker(2) && dock.sim.card_write(FENCE, &[1]));
        program.upload(16, &piece(1, 0xffff)).unwrap();
        assert!(!has_marker(2) && dock.sim.sram()[HALF..][..2048] == piece(1, 0xffff));
        assert_eq!(program.download(&dock.sim, &piece(2, 2)).unwrap(), piece(2, 2));
        assert!(!has_marker(2), "{firmware}");
    }
}
