//! The trial boot, and the ways back from it.

use std::ops::ControlFlow;
use std::time::Duration;

use usbpci::asm24::{Firmware, identify};
use usbpci::flash::{Flasher, Image, Job, Options, Trial};

use crate::support::{Dock, Tool};

const IMAGE_START: usize = 0x100;
const PROTECTED: u8 = 0x1c;
const DEVICE: &str = "-d sim:empty,flash=dock";
const INSTALL: &str = "firmware flash --builtin --accept-brick-risk --yes";
/// Where the header has the address of `boot`, which is a row of calls.
const BOOT_POINTER: usize = 32;
const LCALL: u8 = 0x12;
const HANG: [u8; 2] = [0x80, 0xfe];

fn builtin() -> Trial {
    Trial::of(&Image::builtin()).unwrap()
}

/// The smallest flash, as a dock leaves the factory.
fn factory(tool: &Tool, firmware: &str) -> Vec<u8> {
    let flash = Dock::new(&format!("empty,fw={firmware}")).sim.flash()[..128 << 10].to_vec();
    tool.write("dock", &flash);
    flash
}

fn power_on(tool: &Tool, keys: &str) -> Dock {
    Dock::new(&format!("empty,flash={},{keys}", tool.dir.path().join("dock").display()))
}

fn running(dock: &Dock) -> Option<Firmware> {
    identify(dock.sim.connect().info())
}

fn with_image(flash: &[u8], image: &Image) -> Vec<u8> {
    let mut flash = flash.to_vec();
    flash[IMAGE_START..][..image.bytes().len()].copy_from_slice(image.bytes());
    flash
}

fn marker_of(image: &Image) -> usize {
    IMAGE_START + 4 + image.body().len()
}

fn write_unproven(tool: &Tool, dock: &Dock, image: &Image) {
    let mut options = Options::default();
    (options.accept_brick_risk, options.directory) = (true, Some(tool.dir.path().into()));
    let observer = &mut |_| ControlFlow::Continue(());
    let mut flasher = Flasher::open(dock.sim.connect(), &dock.options()).unwrap();
    let plan = flasher.plan(Job::Flash(image), &options, observer).unwrap();
    flasher.apply(plan, observer).unwrap();
}

#[track_caller]
fn expect_installed(tool: &Tool, original: &[u8]) {
    let (dock, image) = (power_on(tool, ""), Image::builtin());
    assert!(builtin().is_installed(dock.sim.connect().info()));
    assert!(dock.sim.flash().starts_with(&[&original[..IMAGE_START], image.bytes()].concat()));
    assert_eq!(dock.sim.stats().flash_changes, 0);
}

#[test]
fn one_command_installs_it_once_the_risk_is_accepted() {
    let tool = Tool::new();
    let original = factory(&tool, "field");
    let refusal = tool.fails(1, &format!("{DEVICE} firmware flash --builtin --yes"));
    for words in ["only in simulation", "openpilot", "--accept-brick-risk"] {
        assert!(refusal.contains(words), "{refusal}");
    }
    let report = tool.json(&format!("{DEVICE} {INSTALL}"));
    assert_eq!((&report["permanent"], report["backup"].is_string()), (&true.into(), true));
    expect_installed(&tool, &original);
    assert_eq!(power_on(&tool, "").sim.flash_status(), PROTECTED);
}

/// Each run of the tool powers a simulated dock up anew.
#[test]
fn after_a_power_cycle_the_same_command_goes_on() {
    let tool = Tool::new();
    let original = factory(&tool, "stock");
    assert!(tool.ok(&format!("{DEVICE} {INSTALL}")).contains("Remove all power"));
    // The power fails while the image is being made permanent, so the ROM starts it all again.
    tool.fails(1, &format!("{DEVICE},cut=3 {INSTALL}"));
    assert_eq!(running(&power_on(&tool, "")), Some(Firmware::Rom));
    assert_eq!(tool.json(&format!("{DEVICE} {INSTALL}"))["permanent"], false);
    assert_eq!(tool.json(&format!("{DEVICE} {INSTALL}"))["permanent"], true);
    expect_installed(&tool, &original);
}

/// Trial images that hang at the start of each stage of the boot after the voiding.
fn hanging_images() -> Vec<Image> {
    let body = builtin().trial_image().body().to_vec();
    let boot = usize::from(u16::from_be_bytes([body[BOOT_POINTER], body[BOOT_POINTER + 1]]));
    let calls = body[boot..].chunks(3).take_while(|code| code[0] == LCALL).count();
    let hang_at = |at: usize| Image::pack(&[&body[..at], &HANG, &body[at + 2..]].concat()).unwrap();
    (2..=calls).map(|call| hang_at(boot + 3 * call)).collect()
}

#[test]
fn a_hang_at_any_stage_leaves_a_dock_that_restore_recovers() {
    let tool = Tool::new();
    let original = factory(&tool, "field");
    tool.ok(&format!("{DEVICE} firmware backup -o backup"));
    let images = hanging_images();
    assert_eq!(images.len(), 8);
    for (stage, image) in images.iter().enumerate() {
        tool.write("dock", with_image(&original, image));
        let dock = power_on(&tool, &format!("seed={stage}"));
        dock.sim.clock().sleep(Duration::from_secs(10));
        assert_eq!(dock.sim.flash_status(), 0);

        let voided = dock.sim.flash();
        let body = Image::pack(&voided[IMAGE_START + 4..][..image.body().len()]).unwrap();
        assert!(body.checksum() != image.checksum() && body.crc32() != image.crc32());
        assert_eq!(voided[marker_of(image)], 0);
        drop(dock);
        tool.ok(&format!("{DEVICE} firmware restore backup --yes"));
        assert!(tool.read("dock").starts_with(&original[..9000]), "stage {stage}");
        assert_eq!(running(&power_on(&tool, "")), Some(Firmware::Field));
    }
}

#[test]
fn a_trial_that_never_appears_is_not_made_permanent() {
    let tool = Tool::new();
    factory(&tool, "field");
    tool.write("hangs", hanging_images()[3].bytes());
    let said = tool.ok(&format!("{DEVICE} firmware flash hangs --accept-brick-risk --yes"));
    assert!(said.contains("usbpci firmware restore"), "{said}");
    tool.ok(&format!("{DEVICE} firmware restore --yes"));
    assert_eq!(running(&power_on(&tool, "")), Some(Firmware::Field));
}

#[test]
fn the_first_act_sets_the_controller_up_in_the_order_of_known_flashers() {
    let tool = Tool::new();
    factory(&tool, "field");
    let dock = power_on(&tool, "");
    write_unproven(&tool, &dock, builtin().trial_image());
    dock.sim.log_register_writes(true);
    dock.sim.power_cycle();
    dock.sim.connect();
    let log = dock.sim.take_register_writes();
    let first = Vec::from_iter(log.iter().take(4).map(|store| store.address));
    assert_eq!(first, [0xcc33, 0xca81, 0xc805, 0xc8a6]);
}

#[test]
fn voiding_gets_through_every_fault_of_the_flash() {
    let tool = Tool::new();
    let flash = with_image(&factory(&tool, "field"), builtin().trial_image());
    let mut repeats = 0;
    for seed in 0..200 {
        tool.write("dock", &flash);
        let dock = power_on(&tool, &format!("seed={seed}"));
        dock.sim.clock().sleep(Duration::from_millis(60));
        assert_eq!(dock.sim.flash()[marker_of(builtin().trial_image())], 0, "seed {seed}");
        assert_eq!(dock.sim.flash()[IMAGE_START + 8..][..4], [0; 4], "seed {seed}");
        repeats += dock.sim.stats().flash_changes - 2;
        if repeats > 0 {
            break;
        }
    }
    assert!(repeats > 0, "no program was corrupted, so the retry is untested");
}

#[test]
fn the_rom_takes_over_whatever_it_checks_and_wherever_the_power_fails() {
    let tool = Tool::new();
    let flash = with_image(&factory(&tool, "field"), builtin().trial_image());
    for checks in ["all", "marker", "sums"] {
        for cut in ["cut=1", "cut=2", ""] {
            tool.write("dock", &flash);
            let dock = power_on(&tool, &format!("rom-checks={checks},code-loads=code,{cut}"));
            assert_eq!(dock.sim.attachment().is_some(), cut.is_empty(), "the cut strikes");
            dock.sim.power_cycle();
            if (checks, cut) == ("sums", "cut=1") {
                // Only the marker is gone, so it boots once more, and still as a trial.
                assert!(builtin().is_running(dock.sim.connect().info()));
                dock.sim.power_cycle();
            }
            assert_eq!(running(&dock), Some(Firmware::Rom), "{checks}, {cut}");
        }
    }
}

/// A wrapper that copies `payload` to code address 0 and runs it, as a load into RAM does.
fn loading(payload: &[u8]) -> Image {
    const STORED: usize = 0x4000;
    let pages = payload.len().div_ceil(256) as u8;
    #[rustfmt::skip]
    let copier = [
        0x90, 0x00, 0x00,       // mov dptr, #0
        0x43, 0x83, 0x40,       // 1: orl dph, #40
        0xe4, 0x93,             // clr a; movc a, @a+dptr
        0x53, 0x83, 0x3f,       // anl dph, #3f
        0x75, 0x87, 0x10, 0xf0, // mov pcon, #10; movx @dptr, a
        0x75, 0x87, 0x00, 0xa3, // mov pcon, #0; inc dptr
        0xe5, 0x83,             // mov a, dph
        0xb4, pages, 0xeb,      // cjne a, #pages, 1
        0x02, 0x00, 0x00,       // ljmp 0
    ];
    let mut body = vec![0x02, 0x3f, 0x00];
    body.resize(0x3f00, 0xff);
    body.extend(copier);
    body.resize(STORED, 0xff);
    body.extend(payload);
    Image::pack(&body).unwrap()
}

#[test]
fn a_trial_that_finds_another_image_in_flash_writes_nothing() {
    let tool = Tool::new();
    let flash = with_image(&factory(&tool, "field"), &loading(builtin().trial_image().body()));
    tool.write("dock", &flash);
    let dock = power_on(&tool, "");
    assert!(builtin().is_running(dock.sim.connect().info()));
    assert_eq!((dock.sim.stats().flash_changes, dock.sim.flash_status()), (0, PROTECTED));
    let refusal = builtin().self_test(&|| Ok(dock.sim.connect()), &dock.options()).unwrap_err();
    assert!(refusal.message().contains("void"), "{refusal}");
}

#[test]
fn a_restart_of_the_trial_leaves_its_own_permanent_image_alone() {
    let tool = Tool::new();
    tool.write("dock", with_image(&factory(&tool, "field"), builtin().trial_image()));
    let dock = power_on(&tool, "");
    builtin().self_test(&|| Ok(dock.sim.connect()), &dock.options()).unwrap();
    write_unproven(&tool, &dock, builtin().permanent_image());
    dock.bridge().restart().unwrap();
    assert!(builtin().is_installed(dock.sim.connect().info()));
    dock.sim.power_cycle();
    assert!(builtin().is_installed(dock.sim.connect().info()));
}

#[test]
fn a_restart_of_the_trial_does_not_void_what_has_been_written_since() {
    let tool = Tool::new();
    tool.write("dock", with_image(&factory(&tool, "field"), builtin().trial_image()));
    let dock = power_on(&tool, "");
    write_unproven(&tool, &dock, &Image::pack(b"usbpci-sim:field").unwrap());

    dock.bridge().restart().unwrap();
    assert!(builtin().is_running(dock.sim.connect().info()));
    dock.sim.power_cycle();
    assert_eq!(running(&dock), Some(Firmware::Field));
}
