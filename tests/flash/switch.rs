//! Moving between firmwares, and the trial that guards the way to ours.

use usbpci::asm24::Firmware;
use usbpci::flash::{Image, Job, Payload, Trial};

use crate::hooked::*;
use crate::rig::*;
use crate::support::Tool;

const SWITCH: &str = "-d sim:empty,flash=f firmware switch";

#[test]
fn an_image_that_has_run_on_the_dock_needs_neither_its_file_nor_the_risk_again() {
    let (tool, field) = (Tool::new(), small_field_image());
    tool.write("f", flash_with(&config(1), field.bytes()));
    tool.write("stock", stock_image(1).bytes());
    let holds = |image: &Image| tool.read("f").starts_with(&[&config(1), image.bytes()].concat());
    assert!(tool.fails(1, &format!("{SWITCH} stock -y")).contains("name a file"));
    assert!(tool.fails(1, &format!("{SWITCH} field stock -y")).contains("does not hold the field"));
    assert!(tool.fails(1, &format!("{SWITCH} stock stock -y")).contains("--accept-brick-risk"));
    assert_eq!(tool.json(&format!("{SWITCH} field"))["written"], false);

    tool.ok(&format!("{SWITCH} Stock stock -y --accept-brick-risk"));
    for (firmware, image) in [("field", &field), ("stock", &stock_image(1)), ("field", &field)] {
        tool.ok(&format!("{SWITCH} {firmware} -y"));
        assert!(holds(image), "{firmware}");
    }

    assert!(tool.fails(1, &format!("{SWITCH} usbpci -y")).contains("--accept-brick-risk"));
    let install = tool.run(&format!("{SWITCH} usbpci -y --accept-brick-risk"));
    let said = String::from_utf8([install.stdout, install.stderr].concat()).unwrap();
    assert!(said.contains("now permanent") && !said.contains("corrupt"), "{said}");
    for (firmware, image) in [("field", &field), ("usbpci", &Image::builtin())] {
        tool.ok(&format!("{SWITCH} {firmware} -y"));
        assert!(holds(image), "{firmware}");
    }
}

#[test]
fn an_image_that_was_backed_up_before_it_booted_stays_unproven() {
    let bench = Bench::new();
    let dock = bench.plug("dock", &flash_with(&config(1), stock_image(1).bytes()), "");
    bench.flash(&dock, &stock_image(2)).unwrap();
    bench.flash(&dock, &small_field_image()).unwrap();
    let error = write(dock.sim.connect(), Job::Flash(&stock_image(2)), &bench.careful_options());
    assert!(error.unwrap_err().message().contains("neither the dock's own"));
}

#[test]
fn the_state_tells_a_rewritten_flash_from_what_still_runs() {
    let bench = Bench::new();
    let dock = bench.plug("dock", &SMALL_HOOKED, "");
    bench.flash(&dock, &stock_image(1)).unwrap();
    let said = "240417_85_00_01, not hooked; custom ed4e39b7-CLEAN runs until power is removed";
    assert_eq!(state(&dock).to_string(), said);
}

#[test]
fn unloading_starts_whatever_the_flash_holds_by_then() {
    let bench = Bench::new();
    let dock = bench.plug("dock", &SMALL_HOOKED, "");
    load(&dock, &Payload::builtin()).unwrap();
    bench.flash(&dock, &stock_image(1)).unwrap();
    assert_eq!(Firmware::of(&unload(&dock).unwrap().unwrap()), Some(Firmware::Stock));
}

#[test]
fn the_library_writes_the_built_in_image_for_good_only_after_its_trial() {
    let (bench, builtin) = (Bench::new(), Image::builtin());
    let trial = Trial::of(&builtin).unwrap();
    let dock = bench.plug("dock", &SMALL_HOOKED, "");
    let holds = |image: &Image| dock.sim.flash()[IMAGE_START..].starts_with(image.bytes());
    // Running from RAM does not show that it boots from cold.
    load(&dock, &Payload::builtin()).unwrap();
    assert!(bench.flash(&dock, &builtin).unwrap().is_trial);
    assert!(holds(trial.trial_image()));

    dock.sim.power_cycle();
    let changes = dock.sim.stats().flash_changes;
    assert!(bench.flash(&dock, &builtin).unwrap_err().message().contains("self-test"));
    assert_eq!(dock.sim.stats().flash_changes, changes);

    trial.self_test(&|| dock.connect(), &dock.options()).unwrap();
    assert!(!bench.flash(&dock, &builtin).unwrap().is_trial);
    assert!(holds(&builtin) && dock.sim.flash_status() == PROTECTED);
}
