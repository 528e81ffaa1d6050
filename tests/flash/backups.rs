//! Backups: never lost, and never given to the wrong dock.

use usbpci::flash::{Assurance, Backup, ConfigSource, Job, Route, Warning};

use crate::rig::*;
use crate::support::Tool;

fn field_dock(serial: u8) -> Vec<u8> {
    flash_with(&config(serial), image("field", serial.into(), 300).bytes())
}

/// Leaves the dock `serial` on `port` as a bare ROM.
fn break_off(bench: &Bench, port: &str, serial: u8) {
    let dock = bench.plug(port, &field_dock(serial), "cut=1");
    bench.flash(&dock, &image("field", 0, 300)).unwrap_err();
}

#[test]
fn bare_roms_get_the_configuration_that_was_last_on_their_port() {
    let (bench, new) = (Bench::new(), image("field", 0, 300));
    break_off(&bench, "left", 1);
    break_off(&bench, "right", 2);
    for (port, serial) in [("left", 1), ("right", 2)] {
        let dock = bench.power_on(port, "");
        bench.flash(&dock, &new).unwrap();
        assert!(dock.sim.flash() == flash_with(&config(serial), new.bytes()));
    }
}

#[test]
fn a_bare_rom_that_could_be_several_docks_needs_its_backup_named() {
    let (bench, new) = (Bench::new(), image("field", 0, 300));
    break_off(&bench, "port", 1);
    break_off(&bench, "port", 2);
    // A dock that has moved is as doubtful as one of two.
    for dock in [bench.power_on("port", ""), bench.plug("elsewhere", &flash_with(&[], &[]), "")] {
        let error = bench.flash(&dock, &new).unwrap_err().to_string();
        assert!(
            ["DOCK1", "DOCK2", "Options::backup"].iter().all(|it| error.contains(it)),
            "{error}"
        );
        assert_eq!(dock.sim.stats().flash_changes, 0);
    }
    std::fs::write(bench.path("second"), field_dock(2)).unwrap();
    let (dock, mut options) = (bench.power_on("port", ""), bench.options());
    options.backup = Some(bench.path("second"));
    write(dock.sim.connect(), Job::Flash(&new), &options).unwrap();
    assert!(dock.sim.flash() == flash_with(&config(2), new.bytes()));
}

#[test]
fn another_dock_on_the_port_neither_takes_nor_closes_an_unfinished_write() {
    let (bench, new) = (Bench::new(), image("field", 0, 300));
    break_off(&bench, "port", 1);
    let other = bench.plug("port", &field_dock(2), "");
    bench.flash(&other, &new).unwrap();
    assert!(other.sim.flash() == flash_with(&config(2), new.bytes()));

    let first = bench.plug("port", &flash_with(&[], &[]), "");
    bench.flash(&first, &new).unwrap();
    assert!(first.sim.flash() == flash_with(&config(1), new.bytes()));
}

#[test]
fn firmware_that_outlives_the_erase_gets_the_configuration_back() {
    let (bench, new) = (Bench::new(), image("field", 0, 300));
    let dock = bench.plug("dock", &field_dock(1), "");
    let sim = dock.sim.clone();
    let cable = Cable::new(&dock.sim, move |_, _, _| {
        if sim.stats().flash_changes == 1 {
            sim.unplug();
        }
    });
    write(cable, Job::Flash(&new), &bench.options()).unwrap_err();
    dock.sim.clock().sleep(std::time::Duration::from_secs(1));
    dock.sim.replug();
    assert_eq!((dock.sim.flash()[4], dock.sim.flash_status()), (0xff, 0));

    assert!(bench.flash(&dock, &new).unwrap().verified);
    assert!(dock.sim.flash() == flash_with(&config(1), new.bytes()));
    assert_eq!(dock.sim.flash_status(), PROTECTED);
}

#[test]
fn a_rom_with_no_backup_is_sent_no_configuration_only_if_that_is_asked_for() {
    let (bench, new) = (Bench::new(), image("field", 0, 300));
    let dock = bench.plug("dock", &flash_with(&config(1), &[]), "");
    let plan = |it| open(dock.sim.connect()).plan(Job::Flash(&new), &it, &mut unobserved);
    let error = plan(bench.options()).unwrap_err();
    assert!(error.message().contains("no flasher is known to have tried"), "{error}");
    let plan = plan(bench.options_for(Route::Rom)).unwrap();
    assert_eq!(plan.config_source(), &ConfigSource::Unknown);
    assert_eq!(plan.warnings(), [Warning::Unproven, Warning::NoReadBack, Warning::ConfigUnknown]);

    let mut stranger = Cable::new(&dock.sim, |_, _, _| {});
    stranger.info.vendor_id = 0x1234;
    let error = write(stranger, Job::Flash(&new), &bench.options()).unwrap_err();
    assert!(error.message().contains("nothing shows that it is an ASM2464"));
    assert_eq!(dock.sim.stats().flash_changes, 0);
}

#[test]
fn the_refusal_of_a_rom_with_no_backup_names_its_flag() {
    let tool = Tool::new();
    tool.write("new", image("field", 0, 300).bytes());
    let flash = "-d sim:empty,fw=rom,flash=f firmware flash new --yes --accept-brick-risk";
    assert!(tool.fails(1, flash).contains("pass --without-config"));
    assert!(tool.read("f").iter().all(|&byte| byte == 0xff));
    tool.ok(&format!("{flash} --without-config"));
}

#[test]
fn a_backup_whose_configuration_is_damaged_is_written_by_no_route() {
    let own = image("field", 1, 300);
    for (running, at) in [("stock", 0x10), ("stock", 0x90), ("field", 0x10), ("rom", 0x90)] {
        let tool = Tool::new();
        let in_flash =
            if running == "rom" { vec![] } else { image(running, 2, 300).bytes().into() };
        let before = flash_with(&config(1), &in_flash);
        let mut damaged = flash_with(&config(1), own.bytes());
        damaged[at] ^= 1;
        tool.write("f", &before);
        tool.write("bad", damaged);
        assert!(tool.ok("firmware info bad").contains("damaged"));
        for command in ["restore bad", "restore bad --replace-config", "flash bad --backup bad"] {
            let line = format!("-d sim:empty,flash=f firmware {command} -y --accept-brick-risk");
            let stderr = tool.fails(1, &line);
            assert!(stderr.contains(&format!("block {} of", at / 0x80)), "{stderr}");
            assert!(stderr.contains("is damaged") && !stderr.contains("--replace-config"));
            assert!(tool.read("f") == before, "{running}: {command}");
        }
    }
}

#[test]
fn a_damaged_block_in_the_dock_is_replaced_or_erased_but_never_written_back() {
    let (tool, new) = (Tool::new(), image("field", 0, 300));
    let mut damaged = field_dock(1);
    damaged[0x90] ^= 1;
    tool.write("good", field_dock(1));
    tool.write("new", new.bytes());
    let flash = "-d sim:empty,flash=f firmware flash new --yes --accept-brick-risk";
    let erased = [&config(1)[..0x80], &[0xff; 0x80]].concat();
    for (flag, blocks) in [("--backup good", config(1)), ("--without-config --backup was", erased)]
    {
        tool.write("f", &damaged);
        assert!(tool.fails(1, flash).contains("is damaged"));
        tool.ok(&format!("{flash} {flag}"));
        assert!(tool.read("f") == flash_with(&blocks, new.bytes()), "{flag}");
    }
    assert!(tool.read("was") == damaged);
}

#[test]
fn a_rom_that_does_give_its_configuration_is_sent_it_back() {
    let (bench, new) = (Bench::new(), image("field", 0, 300));
    let before = flash_with(&config(1), image("stock", 1, 300).bytes());
    let dock = bench.plug("dock", &before, "cut=1");
    let mut rom = Cable::new(&dock.sim, |_, _, _| {});
    rom.info.has_uas = Some(false);
    write(rom, Job::Flash(&new), &bench.options()).unwrap_err();
    assert!(bench.backups().is_empty(), "only the record holds the blocks");

    let dock = bench.power_on("dock", "");
    bench.flash(&dock, &new).unwrap();
    assert!(dock.sim.flash() == flash_with(&config(1), new.bytes()));
}

#[test]
fn stock_firmware_that_keeps_its_configuration_to_itself_is_not_written() {
    let bench = Bench::new();
    let dock = bench.plug("dock", &flash_with(&config(1), image("stock", 1, 300).bytes()), "");
    let mut cable = Cable::new(&dock.sim, |_, _, _| {});
    cable.rewrite = |cdb| cdb[0] = if cdb[0] == 0xe0 { 0xe7 } else { cdb[0] };
    let error = write(cable, Job::Flash(&image("field", 0, 300)), &bench.options()).unwrap_err();
    assert!(error.to_string().contains("Options::without_config"), "{error}");
    assert_eq!(dock.sim.stats().flash_changes, 0);
}

#[test]
fn blocks_that_stock_firmware_misreads_are_not_written_back() {
    type Misread = fn(u8, &mut [u8]);
    let misreads: [Misread; 2] = [|_, block| block.fill(0xff), |index, block| block[9] ^= index];
    let (bench, own) = (Bench::new(), image("stock", 1, 300));
    let dock = bench.plug("dock", &flash_with(&config(1), own.bytes()), "");
    for misread in misreads {
        let cable = || {
            let mut cable = Cable::new(&dock.sim, move |_, cdb, completion| {
                if cdb[0] == 0xe0 && completion.buffer.len() == 0x80 {
                    misread(cdb[2], &mut completion.buffer);
                }
            });
            cable.info.vendor_id = 0x1234;
            cable
        };
        let error = write(cable(), Job::Flash(&image("field", 0, 300)), &bench.options());
        assert!(error.unwrap_err().to_string().contains("Options::without_config"));
        assert_eq!(dock.sim.stats().flash_changes, 0);
        open(cable()).verify(Job::Flash(&own), &mut unobserved).unwrap();
    }
}

#[test]
fn only_the_docks_own_images_go_in_without_accepting_the_risk() {
    let bench = Bench::new();
    let (own, trusted) = (image("field", 1, 300), image("field", 5, 300));
    let dock = bench.plug("dock", &field_dock(1), "");
    bench.flash(&dock, &trusted).unwrap();
    bench.flash(&dock, &image("field", 6, 300)).unwrap();
    bench.flash(&bench.plug("other", &field_dock(2), ""), &trusted).unwrap();

    let careful = bench.careful_options();
    let assurance = |job| {
        let plan = open(dock.sim.connect()).plan(job, &careful, &mut unobserved);
        plan.ok().map(|plan| plan.assurance())
    };
    assert_eq!(assurance(Job::Flash(&own)), Some(Assurance::OwnImage));
    assert_eq!(assurance(Job::Flash(&trusted)), None, "it was backed up, but never booted");
    let others = image("field", 2, 300);
    assert_eq!(assurance(Job::Flash(&others)), None);
    std::fs::write(bench.path("others"), field_dock(2)).unwrap();
    assert_eq!(assurance(Job::Restore(&Backup::load(bench.path("others")).unwrap())), None);
}

#[test]
fn no_file_is_overwritten_and_no_write_goes_without_its_backup() {
    let tool = Tool::new();
    tool.write("f", field_dock(1));
    tool.write("other", field_dock(2));
    tool.write("notes", "mine");
    tool.write("new", image("field", 0, 300).bytes());
    let flash = "-d sim:empty,flash=f firmware flash new --yes --accept-brick-risk";
    for line in [
        "-d sim:empty,flash=f firmware backup -o notes".into(),
        format!("{flash} --backup notes"),
        format!("{flash} --backup other"),
        format!("{flash} --backup missing/saved"),
        format!("{flash} --backup-dir notes"),
        "-d sim:empty,flash=f firmware restore other --yes --accept-brick-risk".into(),
    ] {
        tool.fails(1, &line);
        assert!(tool.read("f") == field_dock(1), "{line}");
    }
    tool.fails(2, "-d sim:empty,flash=f firmware backup -o -");
    assert!(tool.read("notes") == b"mine" && tool.read("other") == field_dock(2));

    tool.ok("-d sim:empty,flash=f firmware restore other -y --accept-brick-risk --replace-config");
    assert!(tool.read("f") == field_dock(2));
}

#[test]
fn a_write_is_shown_and_asked_for_first() {
    let tool = Tool::new();
    tool.write("f", field_dock(1));
    tool.write("new", image("field", 0, 300).bytes());
    let flash = "-d sim:empty,flash=f firmware flash new --accept-brick-risk --backup saved";
    let plan = tool.json(&format!("{flash} --dry-run"));
    assert_eq!((&plan["sectors"], &plan["written"]), (&1.into(), &false.into()));
    let stderr = tool.fails(1, flash);
    assert!(stderr.contains("1 to write") && stderr.contains("--yes"), "{stderr}");
    assert!(tool.read("f") == field_dock(1) && !tool.dir.path().join("saved").exists());
}
