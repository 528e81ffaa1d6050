//! Power or USB fails at each step of hooking, unhooking, switching and loading.

use std::time::Duration;

use usbpci::Result;
use usbpci::asm24::Firmware;
use usbpci::flash::{Flasher, Image, Job, Trial};
use usbpci::sim::Mishap;
use usbpci::usb::Transport;

use crate::hooked::*;
use crate::rig::*;
use crate::support::Dock;

type Command<'a> = &'a dyn Fn(&Bench, Box<dyn Transport>) -> Result<()>;

/// Cuts after each erase and program of `command`, by which the flash goes from `before` to start
/// with `after`: the power under each reading of the ROM, and the cable. Running it again must
/// then complete it. `inspect` hears what the dock runs after each power cut.
fn sweep(
    prepare: impl Fn(&Bench),
    before: &[u8],
    command: Command,
    after: &[u8],
    mut inspect: impl FnMut(u64, Firmware),
) {
    let begin = |keys: &str| {
        let bench = Bench::new();
        prepare(&bench);
        let dock = bench.plug("dock", before, keys);
        (bench, dock)
    };
    let complete = |bench: &Bench, dock: &Dock, cut: &str| {
        command(bench, dock.sim.connect()).unwrap_or_else(|error| panic!("{cut}: {error}"));
        assert!(dock.sim.flash().starts_with(after), "{cut}");
        dock.sim.power_cycle();
        assert_ne!(running(dock), Firmware::Rom, "{cut}");
    };
    let (bench, dock) = begin("");
    command(&bench, dock.sim.connect()).unwrap();
    let steps = dock.sim.stats().flash_changes;
    assert!(steps > 3);

    for step in 1..=steps {
        let (bench, dock) = begin(&format!("cut={step}"));
        command(&bench, dock.sim.connect()).unwrap_err();
        assert_eq!(dock.sim.stats().flash_changes, step);
        // Where the readings agree on what boots, they go on alike.
        let boots = |checks| bench.power_on("dock", &format!("rom-checks={checks}"));
        let [dock, others @ ..] = ROM_CHECKS.map(boots);
        assert!(others.iter().all(|other| running(other) == running(&dock)), "step {step}");
        inspect(step, running(&dock));
        complete(&bench, &dock, &format!("power at {step}"));

        let (bench, dock) = begin("");
        let sim = dock.sim.clone();
        let cable = Cable::new(&dock.sim, move |_, _, _| {
            if sim.stats().flash_changes >= step {
                sim.unplug();
            }
        });
        // Stock firmware makes many changes for one command, and may have had its last.
        let has_failed = command(&bench, cable).is_err();
        assert!(dock.sim.attachment().is_none() && (has_failed || step == steps));
        dock.sim.clock().sleep(Duration::from_secs(1));
        dock.sim.replug();
        complete(&bench, &dock, &format!("USB at {step}"));
    }
}

fn running(dock: &Dock) -> Firmware {
    Firmware::of(dock.connect().expect("the dock is bricked").info()).unwrap()
}

fn job(job: Job) -> impl Fn(&Bench, Box<dyn Transport>) -> Result<()> {
    move |bench, cable| write(cable, job, &bench.careful_options()).map(drop)
}

fn switch_to(firmware: Firmware) -> impl Fn(&Bench, Box<dyn Transport>) -> Result<()> {
    move |bench, cable| {
        let options = bench.careful_options();
        let mut flasher = Flasher::open(cable, &Default::default())?;
        let directory = options.directory.as_deref();
        let (image, _) = flasher.find_image(firmware, directory, &mut unobserved)?;
        let plan = flasher.plan(Job::Flash(&image), &options, &mut unobserved)?;
        flasher.apply(plan, &mut unobserved).map(drop)
    }
}

fn back_up(bench: &Bench, flash: &[u8]) {
    let (dock, directory) = (bench.plug("dock", flash, ""), bench.options().directory);
    open(dock.sim.connect()).back_up(None, directory.as_deref(), &mut unobserved).unwrap();
}

#[test]
fn hooking() {
    let before = flash_with(&config(1), small_field_image().bytes());
    // The stub's sector is erased and takes two programs, while the old image still boots.
    let inspect = |step, running| assert!(step > 3 || running == Firmware::Field);
    sweep(|_| {}, &before, &job(Job::Hook), &SMALL_HOOKED, inspect);
}

#[test]
fn unhooking() {
    let after = flash_with(&config(1), small_field_image().bytes());
    sweep(|_| {}, &SMALL_HOOKED, &job(Job::Unhook), &after, |_, _| {});
}

#[test]
fn switching_to_stock_and_back() {
    let images = [(Firmware::Field, small_field_image()), (Firmware::Stock, stock_image(1))];
    for (from, to) in [(0, 1), (1, 0)] {
        let [before, saved] = [from, to].map(|at| flash_with(&config(1), images[at].1.bytes()));
        let after = &saved[..IMAGE_START + images[to].1.bytes().len()];
        sweep(|bench| back_up(bench, &saved), &before, &switch_to(images[to].0), after, |_, _| {});
    }
}

#[test]
fn the_cable_fails_on_the_way_to_the_usbpci_firmware() {
    let (before, builtin) = (flash_with(&config(1), small_field_image().bytes()), Image::builtin());
    let trial = Trial::of(&builtin).unwrap();
    for (is_trial, image) in [(true, trial.trial_image()), (false, &builtin)] {
        // Each round boots the simulated CPU, so the many like programs are sampled.
        for step in (1..).filter(|&step| step < 4 || step % 10 == 0) {
            let bench = Bench::new();
            let dock = bench.plug("dock", &before, "");
            if !is_trial {
                bench.flash(&dock, &builtin).unwrap();
                dock.sim.power_cycle();
                trial.self_test(&|| dock.connect(), &dock.options()).unwrap();
            }
            let (sim, last) = (dock.sim.clone(), dock.sim.stats().flash_changes + step);
            let cable = Cable::new(&dock.sim, move |_, _, _| {
                if sim.stats().flash_changes >= last {
                    sim.unplug();
                }
            });
            let outcome = write(cable, Job::Flash(&builtin), &bench.options());
            if dock.sim.attachment().is_some() {
                assert!(outcome.is_ok() && step > 1);
                break;
            }
            dock.sim.clock().sleep(Duration::from_secs(1));
            dock.sim.replug();
            bench.flash(&dock, &builtin).unwrap_or_else(|error| panic!("step {step}: {error}"));
            let after = [&config(1), image.bytes()].concat();
            assert!(dock.sim.flash().starts_with(&after), "step {step}, trial: {is_trial}");
        }
    }
}

#[test]
fn loading() {
    let (bench, small) = (Bench::new(), payload(&small_field_image()).unwrap());
    let dock = bench.plug("dock", &SMALL_HOOKED, "");
    let transfers = dock.transfers(|| _ = load(&dock, &small).unwrap());
    assert!(state(&dock).is_from_ram);
    // All but the bytes of the payload, which differ in nothing.
    let steps =
        (0..transfers).filter(|step| step % 64 == 0 || !(40..transfers - 24).contains(step));
    let mut readings = Vec::from_iter(readings()).into_iter().cycle();
    for (step, mishap) in steps.flat_map(|step| [(step, Mishap::Unplug), (step, Mishap::BrownOut)])
    {
        let dock = bench.power_on("dock", &readings.nth(usize::from(step % 2 == 0)).unwrap());
        dock.sim.inject_after(step, mishap);
        let outcome = load(&dock, &small);
        assert_eq!(dock.sim.stats().mishaps, 1);
        dock.sim.replug();
        assert!(outcome.is_err() || state(&dock).is_from_ram, "{mishap:?} at {step}");
        load(&dock, &small).unwrap_or_else(|error| panic!("{mishap:?} at {step}: {error}"));
        assert!(state(&dock).is_from_ram && dock.sim.stats().flash_changes == 0);
    }
}
