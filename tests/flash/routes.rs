//! Writing through the ROM, stock firmware and the SPI registers. The quirks are always on.

use std::ops::ControlFlow;

use usbpci::ErrorKind;
use usbpci::asm24::Bank;
use usbpci::flash::{Event, Image, Job, Phase, Route};
use usbpci::usb::{Fault, Request};

use crate::rig::*;
use crate::support::{Dock, SPEEDS, Tool};

fn dock_running(bench: &Bench, route: Route, keys: &str) -> Dock {
    let present = match route {
        Route::Rom => image("field", 9, 5000).bytes()[..4000].to_vec(),
        Route::Stock => image("stock", 9, 5000).bytes().to_vec(),
        _ => image("field", 9, 5000).bytes().to_vec(),
    };
    bench.plug("dock", &flash_with(&config(1), &present), keys)
}

#[test]
fn every_route_ends_byte_exact_at_both_speeds() {
    // The vendor's commands split an image at 64 KiB.
    for (route, len) in [(Route::Rom, 98_006), (Route::Stock, 98_006), (Route::Registers, 12_345)] {
        for speed in SPEEDS {
            let (bench, new) = (Bench::new(), image("field", 1, len));
            let dock = dock_running(&bench, route, &format!("speed={speed}"));
            let before = dock.sim.flash();
            assert_eq!(open(dock.sim.connect()).route(), route);

            let options = bench.options_for(route);
            let outcome = write(dock.sim.connect(), Job::Flash(&new), &options).unwrap();
            assert!(dock.sim.flash() == flash_with(&config(1), new.bytes()), "{route} {speed}");
            assert_eq!(outcome.verified, route != Route::Rom);
            assert_eq!(dock.sim.flash_status(), PROTECTED);
            assert!(bench.backups() == Vec::from_iter(outcome.verified.then_some(before)));

            dock.sim.power_cycle();
            open(dock.sim.connect()).verify(Job::Flash(&new), &mut unobserved).unwrap();
        }
    }
}

#[test]
fn corrupted_chunks_are_found_and_their_sectors_redone() {
    let (bench, new) = (Bench::new(), image("field", 1, 20_000));
    let dock = dock_running(&bench, Route::Registers, "speed=high");
    let mut flasher = open(dock.sim.connect());
    let plan = flasher.plan(Job::Flash(&new), &bench.options(), &mut unobserved).unwrap();
    let mut retries = 0;
    let mut count = |event| {
        retries += u32::from(matches!(event, Event::Retrying(_)));
        ControlFlow::Continue(())
    };
    flasher.apply(plan, &mut count).unwrap();
    assert!(retries > 0);
    assert!(dock.sim.flash() == flash_with(&config(1), new.bytes()));
}

#[test]
fn the_register_route_gets_through_a_bad_cable() {
    let (bench, new) = (Bench::new(), image("field", 1, 5000));
    let dock = dock_running(&bench, Route::Registers, "errors=0.005");
    bench.flash(&dock, &new).unwrap();
    assert!(dock.sim.flash() == flash_with(&config(1), new.bytes()));
    assert_eq!(dock.sim.flash_status(), PROTECTED);
    assert!(dock.sim.stats().mishaps > 20);
}

#[test]
fn unchanged_sectors_are_skipped() {
    let (bench, old) = (Bench::new(), image("field", 1, 20_000));
    let dock = bench.plug("dock", &flash_with(&config(1), old.bytes()), "");
    bench.flash(&dock, &old).unwrap();
    assert_eq!((dock.sim.stats().flash_changes, bench.backups().len()), (0, 0));

    let mut body = old.body().to_vec();
    body[9000] ^= 1;
    let new = Image::pack(&body).unwrap();
    let mut flasher = open(dock.sim.connect());
    let plan = flasher.plan(Job::Flash(&new), &bench.options(), &mut unobserved).unwrap();
    assert_eq!(plan.sectors(), 2, "the byte's and the checksums'");
    flasher.apply(plan, &mut unobserved).unwrap();
    assert!(dock.sim.flash() == flash_with(&config(1), new.bytes()));
}

#[test]
fn stopping_finishes_the_sector_and_restores_protection_and_the_clock() {
    let (bench, new) = (Bench::new(), image("field", 1, 9000));
    let dock = dock_running(&bench, Route::Registers, "");
    let before = dock.sim.flash();
    let mut flasher = open(dock.sim.connect());
    let plan = flasher.plan(Job::Flash(&new), &bench.options(), &mut unobserved).unwrap();
    let mut stop_in_second_sector = |event| match event {
        Event::Progress { phase: Phase::Writing, done: 8192.., .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let error = flasher.apply(plan, &mut stop_in_second_sector).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
    drop(flasher);

    let (flash, wanted) = (dock.sim.flash(), flash_with(&config(1), new.bytes()));
    assert!(flash[..0x100] == wanted[..0x100] && flash[0x180..0x1000] == wanted[0x180..0x1000]);
    // The sector beyond the old image came first.
    assert!(flash[0x2000..] == wanted[0x2000..] && flash[0x1000..0x2000] == before[0x1000..0x2000]);
    assert_eq!(dock.sim.flash_status(), PROTECTED);
    let mut clock = [0];
    dock.bridge().read_xdata(Bank::Main, 0xca81, &mut clock).unwrap();
    assert_eq!(clock, [0x0e]);

    bench.flash(&dock, &new).unwrap();
    assert!(dock.sim.flash() == wanted);
    assert_eq!(bench.backups().len(), 1, "the half-written flash is not worth a backup");
}

#[test]
#[cfg(unix)]
fn ctrl_c_stops_the_tool_between_sectors() {
    use std::io::{BufRead, BufReader};

    use rustix::process::{Pid, Signal, kill_process};

    let (tool, new) = (Tool::new(), image("field", 1, 130_000));
    tool.write("new", new.bytes());
    let line = "-d sim:empty,flash=f,speed=high firmware flash new --yes --accept-brick-risk";
    let mut child = tool.command(line).stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    lines.find(|line| line.starts_with("Saved")).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(lines.last().unwrap().contains("stopped on request"));
    assert_eq!(child.wait().unwrap().code(), Some(1));

    let flash = tool.read("f");
    let wanted = flash_with(&flash[..IMAGE_START], new.bytes());
    // The write starts beyond the old image, which ends in the third sector.
    let written = (0x3000..wanted.len()).find(|&at| flash[at] != wanted[at]).unwrap();
    assert!(written >= 0x4000 && written % 0x1000 < 4, "stopped at {written:#x}");
    assert!(!tool.dir.path().join("f.state").exists(), "protection is back on");
}

#[test]
fn protection_can_stay_off_until_a_second_write() {
    let bench = Bench::new();
    let dock = dock_running(&bench, Route::Registers, "");
    let mut options = bench.options();
    options.leave_unprotected = true;
    write(dock.sim.connect(), Job::Flash(&image("field", 1, 300)), &options).unwrap();
    drop(dock);
    let dock = bench.power_on("dock", "");
    assert_eq!(dock.sim.flash_status(), 0);
    bench.flash(&dock, &image("field", 2, 300)).unwrap();
    assert_eq!(dock.sim.flash_status(), PROTECTED);
}

#[test]
fn usb_errors_during_a_write_are_ridden_out() {
    for (route, period) in [(Route::Registers, 1009), (Route::Stock, 45), (Route::Rom, 9)] {
        let (bench, new) = (Bench::new(), image("field", 1, 6000));
        let dock = dock_running(&bench, route, "");
        let mut transfers = 0;
        let (fault, fired) = Fired::new();
        let cable = Cable::new(&dock.sim, move |_, _, completion| {
            transfers += 1;
            if transfers == period || (route == Route::Registers && transfers % period == 0) {
                completion.status = Err(Fault::Io);
                fault.fire();
            }
        });
        write(cable, Job::Flash(&new), &bench.options_for(route)).unwrap();
        assert!(fired.count() > 0, "{route}");
        assert!(dock.sim.flash() == flash_with(&config(1), new.bytes()), "{route}");
    }
}

#[test]
fn nothing_is_written_while_reads_disagree() {
    for route in [Route::Registers, Route::Stock] {
        let bench = Bench::new();
        let dock = dock_running(&bench, route, "");
        let mut rng = fastrand::Rng::with_seed(1);
        let cable = Cable::new(&dock.sim, move |request, _, completion| {
            if request != Request::BulkOut && completion.buffer.len() > 200 {
                completion.buffer[100] = rng.u8(..);
            }
        });
        let error = write(cable, Job::Flash(&image("field", 1, 300)), &bench.options());
        assert!(error.unwrap_err().message().contains("repeated reads disagree"));
        assert_eq!((dock.sim.stats().flash_changes, bench.backups().len()), (0, 0));
    }
}

#[test]
fn a_write_that_stock_firmware_drops_is_reported() {
    let bench = Bench::new();
    let dock = dock_running(&bench, Route::Stock, "");
    let mut cable = Cable::new(&dock.sim, |_, _, _| {});
    // A length of zero, which the device takes and does nothing with.
    cable.rewrite = |cdb| {
        if cdb[0] == 0xe3 {
            cdb[2..6].fill(0);
        }
    };
    let error = write(cable, Job::Flash(&image("field", 1, 300)), &bench.options()).unwrap_err();
    assert!(error.message().contains("the flash holds ff at 0x100"), "{error}");
}

#[test]
fn a_configuration_that_stock_firmware_spoils_is_reported() {
    let bench = Bench::new();
    let dock = dock_running(&bench, Route::Stock, "");
    let mut cable = Cable::new(&dock.sim, |_, _, _| {});
    // Both blocks land on the first.
    cable.rewrite = |cdb| cdb[2] = if cdb[0] == 0xe1 { 0 } else { cdb[2] };
    let error = write(cable, Job::Flash(&image("field", 1, 300)), &bench.options()).unwrap_err();
    assert!(error.message().contains("the flash holds"), "{error}");
}
