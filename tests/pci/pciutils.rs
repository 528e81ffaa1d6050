//! The real `lspci` as a second reader of our dumps and of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::lspci::functions;
use crate::support::{CARDS, Tool};

pub fn real_lspci(dump: &Path, flags: &str) -> String {
    let output = Command::new("lspci").arg("-F").arg(dump).args(flags.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn dumps() -> Vec<PathBuf> {
    let folder = PathBuf::from(env::var_os("USBPCI_CONFIG_DUMPS").expect("USBPCI_CONFIG_DUMPS"));
    let entries = fs::read_dir(&folder).unwrap_or_else(|e| panic!("{}: {e}", folder.display()));
    let mut dumps: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    dumps.retain(|path| path.extension().is_none());
    assert!(!dumps.is_empty());
    dumps
}

/// For each function: its address, class and IDs, and the offsets of its capabilities.
type Summary = Vec<(String, Vec<u64>)>;

fn summarise_theirs(dump: &Path) -> Summary {
    let function = |text: &str| {
        let offset = |line: &str| {
            let (digits, _) = line.strip_prefix("\tCapabilities: [")?.split_once([']', ' '])?;
            Some(u64::from_str_radix(digits, 16).unwrap())
        };
        let title: Vec<_> = text.split_whitespace().take(3).collect();
        (title.join(" "), text.lines().filter_map(offset).collect())
    };
    real_lspci(dump, "-Dnv").split_terminator("\n\n").map(function).collect()
}

fn summarise_ours(functions: &[Value], domain: &str) -> Summary {
    let function = |json: &Value| {
        let [address, class, vendor, device] =
            ["address", "class", "vendor", "device"].map(|key| json[key].as_str().unwrap());
        let capabilities = json["capabilities"].as_array().unwrap();
        let offsets = capabilities.iter().map(|entry| entry["offset"].as_u64().unwrap());
        (format!("{domain}{address} {}: {vendor}:{device}", &class[..4]), offsets.collect())
    };
    functions.iter().map(function).collect()
}

fn assert_same_bars(dump: &Path, functions: &[Value]) {
    let text = real_lspci(dump, "-nvv");
    for (text, function) in text.split_terminator("\n\n").zip(functions) {
        for bar in function["bars"].as_array().unwrap() {
            let (Some(address), Some(kind)) = (bar["address"].as_u64(), bar["kind"].as_str())
            else {
                continue;
            };
            let place = match kind.strip_prefix("mem") {
                Some(width) => format!("Memory at {address:08x} ({}-bit", &width[..2]),
                None => format!("I/O ports at {address:04x}"),
            };
            let line = format!("\n\tRegion {}: {place}", bar["index"]);
            assert!(text.contains(&line), "{}: {line} is not in {text}", dump.display());
        }
    }
}

#[test]
#[ignore = "needs pciutils"]
fn the_real_lspci_decodes_our_dumps() {
    let tool = Tool::new();
    let dump = tool.dir.path().join("dump");
    for card in CARDS {
        let ours = |flag| tool.ok(&format!("-d sim:{card} lspci {flag}"));
        let functions = functions(&tool, &format!("-d sim:{card} lspci"));
        for flag in ["-x", "-vxxx", "-xxxx"] {
            tool.write("dump", ours(flag));
            assert_same_bars(&dump, &functions);
        }
        assert_eq!(summarise_theirs(&dump), summarise_ours(&functions, "0000:"), "{card}");
        assert_eq!(real_lspci(&dump, "-t"), ours("-t"));
        // Not every flag for every card, since each reads all of pci.ids.
        let flags = ["-mm", "-mmn", "-Dmmnn", "-vmm", "-vmn", "-nmmx"];
        let flags = flags[CARDS.iter().position(|it| *it == card).unwrap() % flags.len()];
        assert_eq!(real_lspci(&dump, flags), ours(flags), "{card} {flags}");
        if card == "rtx3090" {
            assert!(real_lspci(&dump, "-vv").contains("BAR 1: current size: 32GB"));
        }
    }
}

#[test]
#[ignore = "needs pciutils, and the dumps of its test suite in USBPCI_CONFIG_DUMPS"]
fn pciutils_dumps_give_the_same_functions_and_capabilities() {
    let tool = Tool::new();
    for dump in dumps() {
        let path = dump.to_str().unwrap();
        tool.write("dump", fs::read(&dump).unwrap());
        let functions = functions(&tool, "lspci -F dump");
        assert_eq!(summarise_ours(&functions, ""), summarise_theirs(&dump), "{path}");
        assert_same_bars(&dump, &functions);
        assert!(tool.ok("lspci -v -F dump").contains("\tID: "));
        assert_eq!(tool.ok("lspci -mmn -F dump"), real_lspci(&dump, "-mmn"), "{path}");
        if path.contains("tree-") {
            assert_eq!(tool.ok("lspci -t -F dump"), real_lspci(&dump, "-t"));
        }
    }
}
