//! Dumps as they are pasted into mails and reports, and pciutils' everyday options.

use std::path::{Path, PathBuf};

use crate::pciutils::real_lspci;
use crate::support::Tool;

const GPU: &str = "04:00.0 0300: 1002:744c (rev c8)\n";
const AUDIO: &str = "04:00.1 0403: 1002:ab30\n";

/// Each file of `pastes/`, and the functions in it. All are made up.
const PASTES: [(&str, &[&str]); 9] = [
    ("two-functions.txt", &[GPU, AUDIO]),
    ("mail-with-cc.txt", &[GPU]),
    ("before-and-after.txt", &[GPU, GPU]),
    ("listing-then-dump.md", &[GPU]),
    ("address-in-prose.md", &[GPU, AUDIO]),
    ("top-cut-off.txt", &[AUDIO]),
    // pciutils shows a function of all ones in the first of these, and nothing in the others.
    ("end-cut-off.txt", &[GPU]),
    ("quoted-in-mail.txt", &[GPU, AUDIO]),
    ("quoted-twice.txt", &[GPU]),
];

const OPTIONS: [(&str, &[&str]); 14] = [
    ("-k", &[GPU, "\tSubsystem: 1002:0e3b\n", AUDIO, "\tSubsystem: 1002:ab30\n"]),
    ("-b", &[GPU, AUDIO]),
    ("-D", &["0000:", GPU, "0000:", AUDIO]),
    ("-s 04:00", &[GPU, AUDIO]),
    ("-s 04:", &[GPU, AUDIO]),
    ("-s .1", &[AUDIO]),
    ("-bs0:*:0.0", &[GPU]),
    ("-s 05:", &[]),
    ("-d ::0403", &[AUDIO]),
    ("-d ::03xx", &[GPU]),
    ("-d 1002:", &[GPU, AUDIO]),
    ("-bd :744C", &[GPU]),
    ("-d 10de:", &[]),
    ("-d *:*:0300:00 -s 04:00.0", &[GPU]),
];

fn paste(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/pci/pastes").join(name)
}

fn tool_with(name: &str) -> Tool {
    let tool = Tool::new();
    tool.write("dump", std::fs::read(paste(name)).unwrap());
    tool
}

#[test]
fn pastes_load_whatever_surrounds_them() {
    for (name, functions) in PASTES {
        assert_eq!(tool_with(name).ok("lspci -n -F dump"), functions.concat(), "{name}");
    }
}

#[test]
fn what_a_cut_has_cost_is_named() {
    for (name, _) in PASTES {
        let stderr = String::from_utf8(tool_with(name).run("lspci -F dump").stderr).unwrap();
        match name {
            "top-cut-off.txt" => assert!(stderr.contains("line 1: bytes that lack"), "{stderr}"),
            "end-cut-off.txt" => assert!(stderr.contains("04:00.1 has no hex lines"), "{stderr}"),
            _ => assert_eq!(stderr, "", "{name}"),
        }
    }
}

#[test]
fn a_dump_cut_anywhere_shows_no_byte_that_it_lacks() {
    let text = std::fs::read(paste("two-functions.txt")).unwrap();
    let whole = usbpci::pci::read_dump(&text[..]).unwrap();
    for cut in 0..text.len() {
        for part in [&text[..cut], &text[cut..]] {
            for found in usbpci::pci::read_dump(part).unwrap_or_default() {
                assert!(whole.iter().any(|it| it.bytes().starts_with(found.bytes())), "{cut}");
                let fields = found.describe().unwrap().to_string();
                assert_eq!(fields.contains("<access denied>"), found.bytes().len() < 64, "{cut}");
            }
        }
    }
}

#[test]
fn the_everyday_options_work() {
    let tool = tool_with("two-functions.txt");
    for (option, functions) in OPTIONS {
        assert_eq!(tool.ok(&format!("lspci -F dump {option} -n")), functions.concat(), "{option}");
    }
    assert_eq!(
        tool.ok("lspci -F dump -nn -s .0"),
        "04:00.0 VGA compatible controller [0300]: AMD Radeon RX 7900 series (Navi 31) \
         [1002:744c] (rev c8)\n"
    );
    assert_eq!(tool.ok("-d sim:rx7900xtx lspci -nd ::0403"), AUDIO);
    assert!(tool.ok("lspci -d sim:a750 -tvn -d ::0403").ends_with("[05]----00.0  8086:4f90\n"));
    for bad in ["-d 1002", "-d amd", "-d 1:2:3:4:5", "-s 04:20", "-s .8", "-s", "-d"] {
        tool.fails(2, &format!("lspci -F dump {bad}"));
    }
}

#[test]
#[ignore = "needs pciutils"]
fn the_real_lspci_agrees_on_pastes_and_options() {
    for (name, functions) in &PASTES[..6] {
        assert_eq!(real_lspci(&paste(name), "-n"), functions.concat(), "{name}");
    }
    for (option, functions) in OPTIONS {
        let theirs = real_lspci(&paste("two-functions.txt"), &format!("-n {option}"));
        assert_eq!(theirs, functions.concat(), "{option}");
    }
}
