//! `lspci -vvv` and named registers, against pciutils reading the same bytes.

use std::path::Path;
use std::process::Command;

use usbpci::pci::{self, Address, Register, Snapshot};

use crate::pciutils::{dumps, real_lspci};
use crate::support::{CARDS, Tool};

const DECODED: [&str; 11] = [
    "Power Management",
    "MSI:",
    "MSI-X:",
    "Express",
    "Subsystem",
    "Advanced Error",
    "Device Serial",
    "Physical Resizable",
    "Latency Tolerance",
    "Secondary PCI",
    "L1 PM",
];

/// The lines about the capabilities that both tools decode, and on request about the header.
fn shared_lines(text: &str, with_header: bool) -> Vec<&str> {
    let mut is_shared = false;
    let filter = |line: &&str| {
        if let Some(capability) = line.strip_prefix("\tCapabilities: ") {
            let name = capability.split_once("] ").map_or("", |(_, name)| name);
            is_shared = DECODED.iter().any(|decoded| name.starts_with(decoded));
        } else if !line.starts_with('\t') {
            is_shared = with_header;
            return false;
        }
        // pciutils repeats a bridge's subsystem at the top, and takes the upper half of a 64-bit
        // BAR in a dump for a BAR. The latency timer and the self-test are not decoded here.
        let skipped = ["\tSubsystem:", "\tLatency:", "\tBIST"];
        is_shared
            && !skipped.iter().any(|start| line.starts_with(start))
            && !line.contains("at <unassigned>")
    };
    text.lines().filter(filter).collect()
}

/// Returns how many lines were compared.
fn assert_same_decoding(tool: &Tool, with_header: bool, name: &str) -> usize {
    let theirs = real_lspci(&tool.dir.path().join("dump"), "-nvvv");
    let ours = tool.ok("lspci -nvvv -F dump");
    let (ours, theirs) = (shared_lines(&ours, with_header), shared_lines(&theirs, with_header));
    for (n, (our, their)) in ours.iter().zip(&theirs).enumerate() {
        assert_eq!(our, their, "{name}, after\n{}", ours[n.saturating_sub(12)..n].join("\n"));
    }
    assert_eq!(ours.len(), theirs.len(), "{name}");
    ours.len()
}

#[test]
#[ignore = "needs pciutils, and the dumps of its test suite in USBPCI_CONFIG_DUMPS"]
fn pciutils_dumps_decode_to_the_same_lines() {
    let tool = Tool::new();
    let compare = |dump: &Path| {
        tool.write("dump", std::fs::read(dump).unwrap());
        assert_same_decoding(&tool, true, dump.to_str().unwrap())
    };
    let lines: usize = dumps().iter().map(|dump| compare(dump)).sum();
    println!("{lines} lines agree");
    assert!(lines > 0);
}

#[test]
#[ignore = "needs pciutils"]
fn the_real_lspci_decodes_the_simulated_cards_alike() {
    let tool = Tool::new();
    for card in CARDS {
        tool.write("dump", tool.ok(&format!("-d sim:{card} lspci -xxxx")));
        assert!(assert_same_decoding(&tool, true, card) > 100);
    }
}

/// Real dumps leave most bits at zero, so they would hide a field taken from the wrong place.
#[test]
#[ignore = "needs pciutils"]
fn the_real_lspci_decodes_random_registers_alike() {
    let mut random = fastrand::Rng::with_seed(16);
    let function = |n: u8| {
        let mut bytes = vec![0; 0x200];
        random.fill(&mut bytes[0x40..]);
        let mut set = |at: usize, data: &[u8]| bytes[at..][..data.len()].copy_from_slice(data);
        set(0, &[0x34, 0x12, 0x78, 0x56, 0, 0, 0x10]);
        set(0x10, &[0, 0, 0, 0x80]);
        set(0x34, &[0x40]);
        for (at, id, next) in
            [(0x40, 0x01, 0x50), (0x50, 0x05, 0x70), (0x70, 0x11, 0x80), (0x80, 0x10, 0)]
        {
            set(at, &[id, next]);
        }
        let role = [0, 1, 4, 5, 6, 7, 8, 9, 10][usize::from(n) % 9];
        set(0x82, &[role << 4 | (n % 5).clamp(1, 2)]);
        let extended = [
            (0x100, 1),
            (0x150, 3),
            (0x160, 0x18),
            (0x170, 0x19),
            (0x180, 0x1e),
            (0x1a0, 0x15),
            (0, 0),
        ];
        for pair in extended.windows(2) {
            set(pair[0].0, &((pair[1].0 as u32) << 20 | 1 << 16 | pair[0].1).to_le_bytes());
        }
        set(0x1a8, &[1 << 5 | (n % 6), n % 44]);
        // pciutils 3.9.0 knows neither 64 GT/s nor lanes from 16 up, and has its own ways with
        // the reserved codes of TPH and of latency scales.
        for (at, kept) in [(0xac, 0x3f), (0x17a, 0), (0x17b, 0), (0x165, 0xef), (0x167, 0xef)] {
            bytes[at] &= kept;
        }
        bytes[0xa5] |= bytes[0xa5] >> 1 & 0x10;
        let snapshot = Snapshot::new(Address::new(n, 0, 0), bytes);
        format!("{} x\n{}\n", snapshot.address(), snapshot.hex_lines())
    };
    let tool = Tool::new();
    tool.write("dump", (0..=255).map(function).collect::<String>());
    assert!(assert_same_decoding(&tool, false, "random") > 256 * 50);
}

fn setpci(dump: &Path, at: Address, registers: &[String]) -> Option<String> {
    let source = format!("dump.name={}", dump.display());
    let mut command = Command::new("setpci");
    command.args(["-A", "dump", "-O", &source, "-s", &at.to_string()]).args(registers);
    let output = command.output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

#[test]
#[ignore = "needs pciutils, and the dumps of its test suite in USBPCI_CONFIG_DUMPS"]
fn pciutils_dumps_give_the_same_named_registers() {
    let listing = Command::new("setpci").arg("--dumpregs").output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    let forms = |name: &str| match name.contains("CAP_") {
        true => [".l", "+2.w", "+5.b", "+4.l@1"].map(|rest| format!("{name}{rest}")).to_vec(),
        false => vec![name.to_lowercase(), format!("{name}+1.b")],
    };
    let mut names: Vec<_> =
        listing.lines().skip(1).flat_map(|line| forms(line.rsplit(' ').next().unwrap())).collect();
    names.extend(["3c.b", "10.L", "CAP10+12.w", "ECAP1+0x10.l"].map(String::from));

    let (mut values, mut refusals) = (0, 0);
    let mut random = fastrand::Rng::with_seed(16);
    for dump in dumps() {
        for config in pci::read_dump(&std::fs::read(&dump).unwrap()[..]).unwrap() {
            let (mut found, mut absent, mut ours) = (Vec::new(), Vec::new(), String::new());
            for name in &names {
                let register: Register = name.parse().unwrap();
                match register.read(|offset| Ok(config.dword(offset))) {
                    Ok(value) => {
                        ours += &format!("{value:00$x}\n", 2 * usize::from(register.width()));
                        found.push(name.clone());
                    }
                    Err(_) => absent.push(name.clone()),
                }
            }
            let at = config.address();
            assert_eq!(setpci(&dump, at, &found), Some(ours), "{} {at} {found:?}", dump.display());
            // setpci stops at the first that it refuses, so each of these costs a run.
            for name in random.choose_multiple(absent, 3) {
                assert_eq!(setpci(&dump, at, std::slice::from_ref(&name)), None, "{at} {name}");
                refusals += 1;
            }
            values += found.len();
        }
    }
    println!("{values} values and {refusals} refusals agree");
    assert!(values > 0 && refusals > 0);
}

#[test]
fn json_has_the_fields_of_the_text() {
    let tool = Tool::new();
    let decoded = &tool.json("-d sim:rtx3090 -s 02:00.0 lspci -vvv")["functions"][0]["decoded"];
    assert_eq!(decoded["header"]["Control"]["BusMaster"], true);
    let express = &decoded["capabilities"][1];
    assert_eq!((&express["offset"], &express["name"]), (&0x78.into(), &"Express".into()));
    assert_eq!(express["registers"]["LnkSta"]["Speed"], "8GT/s");
    assert_eq!(express["registers"]["DevCtl"]["MaxReadReq"], 512);

    let output = tool.run("-d sim:rtx3090 -s 02:00.0 lspci -vvv");
    assert_eq!(output.stderr, b"");
    let text = String::from_utf8(output.stdout).unwrap();
    for line in
        ["prefetchable) [size=32G]", "Speed 8GT/s (downgraded), Width x2", "L1SubCap: PCI-PM_L1.2+"]
    {
        assert!(text.contains(line), "{line} is not in {text}");
    }
}
