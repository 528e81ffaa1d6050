//! Power fails after each erase or program in turn, and the same job is run again.

use usbpci::ErrorKind;
use usbpci::flash::{Image, Job};

use crate::rig::*;
use crate::support::Tool;

/// Cuts at every point of turning `before` into a flash with `new`. `prepare` runs first on each
/// new bench, and `inspect` sees the flash as each cut leaves it.
fn sweep(
    keys: &str,
    before: &[u8],
    new: &Image,
    prepare: impl Fn(&Bench),
    inspect: impl Fn(&[u8]),
) {
    let wanted = flash_with(&config(1), new.bytes());
    for cut in 1.. {
        let bench = Bench::new();
        prepare(&bench);
        let dock = bench.plug("dock", before, &format!("{keys},cut={cut}"));
        let Err(error) = bench.flash(&dock, new) else {
            return assert!(cut > 3 && dock.sim.flash() == wanted);
        };
        assert_eq!(error.kind(), ErrorKind::Disconnected, "cut {cut}: {error}");
        assert_eq!(dock.sim.stats().flash_changes, cut);
        inspect(&dock.sim.flash());

        let dock = bench.power_on("dock", keys);
        bench.flash(&dock, new).unwrap_or_else(|error| panic!("cut {cut}: {error}"));
        assert!(dock.sim.flash() == wanted, "cut {cut}");
        // The vendor's commands do not let the host see the protection that it would restore.
        let was_seen = before[IMAGE_START + 4..].starts_with(b"usbpci-sim:field");
        assert!(dock.sim.flash_status() == PROTECTED || !was_seen, "cut {cut}");
    }
}

/// An image that spans two sectors but needs few programs, since most of it is erased bytes.
fn sparse_image(model: &str, seed: u64) -> Image {
    let mut body = image(model, seed, 4000).body().to_vec();
    body[100..3800].fill(0xff);
    Image::pack(&body).unwrap()
}

#[test]
fn under_field_firmware_the_length_is_blank_until_all_else_is_written() {
    let (old, new) = (sparse_image("field", 1), sparse_image("field", 2));
    for keys in ["speed=high", "speed=super"] {
        let before = flash_with(&config(1), old.bytes());
        sweep(
            keys,
            &before,
            &new,
            |_| {},
            |flash| {
                let is_complete = flash[0x180..] == flash_with(&config(1), new.bytes())[0x180..];
                assert!(flash[IMAGE_START..][..4] == [0xff; 4] || is_complete);
            },
        );
    }
}

#[test]
fn a_patch_beyond_sector_0_keeps_the_marker_blank_until_all_else_is_written() {
    let mut body = image("field", 1, 8100).body().to_vec();
    body[100..].fill(0xff);
    let old = Image::pack(&body).unwrap();
    body[5000] = 0;
    let new = Image::pack(&body).unwrap();
    sweep(
        "speed=super",
        &flash_with(&config(1), old.bytes()),
        &new,
        |_| {},
        |flash| {
            let is_complete = flash == flash_with(&config(1), new.bytes());
            assert!(flash[IMAGE_START + 8104] == 0xff || is_complete);
        },
    );
}

#[test]
fn under_stock_firmware() {
    let before = flash_with(&config(1), image("stock", 1, 600).bytes());
    for keys in ["speed=high", "speed=super"] {
        sweep(keys, &before, &image("field", 2, 600), |_| {}, |_| {});
    }
}

#[test]
fn in_the_rom_with_an_earlier_backup() {
    let back_up = |bench: &Bench| {
        let dock = bench.plug("dock", &flash_with(&config(1), image("stock", 1, 600).bytes()), "");
        let directory = bench.options().directory;
        open(dock.sim.connect()).back_up(None, directory.as_deref(), &mut unobserved).unwrap();
    };
    for keys in ["speed=high", "speed=super"] {
        sweep(keys, &flash_with(&config(1), &[]), &image("field", 2, 600), back_up, |_| {});
    }
}

#[test]
fn the_rerun_may_be_cut_too() {
    let new = image("field", 2, 600);
    for (first, second) in [(1, 1), (2, 1), (2, 3), (3, 5), (4, 7)] {
        let bench = Bench::new();
        let before = flash_with(&config(1), image("field", 1, 600).bytes());
        bench.flash(&bench.plug("dock", &before, &format!("cut={first}")), &new).unwrap_err();
        bench.flash(&bench.power_on("dock", &format!("cut={second}")), &new).unwrap_err();
        let dock = bench.power_on("dock", "");
        write(dock.sim.connect(), Job::Flash(&new), &bench.options()).unwrap();
        assert!(dock.sim.flash() == flash_with(&config(1), new.bytes()));
        assert!(bench.backups() == [before]);
    }
}

#[test]
fn each_command_may_be_a_new_process() {
    let new = image("field", 2, 600);
    for (firmware, flags) in [("field", ""), ("stock", ""), ("field", "--backup saved")] {
        let tool = Tool::new();
        tool.write("new", new.bytes());
        let line = |keys: &str| {
            format!("-d sim:empty,fw={firmware},flash=f{keys} firmware flash new --yes {flags}")
        };
        assert!(tool.fails(1, &line("")).contains("--accept-brick-risk"));
        let before = tool.read("f");
        let stderr = tool.fails(1, &(line(",cut=1") + " --accept-brick-risk"));
        assert!(stderr.contains("run the same command again"), "{stderr}");
        assert_eq!(tool.read("f")[..IMAGE_START], [0xff; IMAGE_START]);

        assert!(tool.ok(&(line("") + " --accept-brick-risk")).contains("not verified"));
        assert!(tool.read("f").starts_with(&[&before[..IMAGE_START], new.bytes()].concat()));
        tool.ok("-d sim:empty,flash=f firmware verify new");
        assert!(flags.is_empty() || tool.read("saved") == before);
    }
}

#[test]
fn going_back_to_the_docks_own_image_needs_no_more_flags_after_a_cut() {
    let own = image("field", 1, 300);
    let before = flash_with(&config(1), own.bytes());
    for (command, cut) in [("flash own", 1), ("flash own", 3), ("restore", 1), ("restore", 3)] {
        let tool = Tool::new();
        tool.write("f", &before);
        tool.write("own", own.bytes());
        tool.write("new", image("field", 2, 300).bytes());
        tool.ok("-d sim:empty,flash=f firmware flash new --yes --accept-brick-risk");
        tool.fails(1, &format!("-d sim:empty,flash=f,cut={cut} firmware {command} --yes"));
        tool.ok(&format!("-d sim:empty,flash=f firmware {command} --yes"));
        assert!(tool.read("f") == before, "{command} {cut}");
    }
}
