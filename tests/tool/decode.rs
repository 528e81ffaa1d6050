//! The files that `decode` reads and writes.

use std::io::Write;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;
use usbpci::trace::{DecodeOptions, Decoder};

use crate::capture_formats::{self as formats, Urb};
use crate::support::Tool;

/// No access is longer than the 32 bytes that usbmon's text keeps.
const SCRIPT: &str = "write bar0 0x40 4 0x81
                      write bar0 0x100 24 hex=000102030405060708090a0b0c0d0e0f1011121314151617
                      read bar0 0x100 24
                      delay 600ms
                      read bar0 0x41 2";

/// The tool, with the script's capture as `in.pcap`.
fn recorded(firmware: &str) -> (Tool, Vec<Urb>) {
    let tool = Tool::new();
    tool.write("script", SCRIPT);
    tool.ok(&format!("-d sim:pm174x,fw={firmware} --capture in.pcap replay script"));
    let urbs = formats::read(&tool.read("in.pcap"));
    (tool, urbs)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

/// Writes the capture in the other systems' formats, and returns the files' names.
fn convert(tool: &Tool, urbs: &[Urb]) -> [&'static str; 3] {
    tool.write("windows.pcap", formats::windows(urbs, false));
    tool.write("old-windows.pcap", formats::windows(urbs, true));
    tool.write("macos.pcap", formats::macos(urbs));
    ["windows.pcap", "old-windows.pcap", "macos.pcap"]
}

fn run_in(tool: &Tool, line: &str) -> String {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    let output = command.args(words).current_dir(&tool.dir).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn windows_macos_gzip_and_standard_input_give_the_same_accesses() {
    for firmware in ["field", "usbpci"] {
        let (tool, urbs) = recorded(firmware);
        let expected = tool.ok("decode in.pcap");
        assert!(expected.contains("read  bar0 0x100 24 hex=000102"), "{expected}");
        tool.write("in.pcap.gz", gzip(&tool.read("in.pcap")));
        for name in convert(&tool, &urbs).into_iter().chain(["in.pcap.gz"]) {
            assert!(tool.ok(&format!("decode {name}")) == expected, "{firmware}: {name}");
        }

        let mut piped =
            tool.command("decode - -o piped.trace").stdin(Stdio::piped()).spawn().unwrap();
        piped.stdin.take().unwrap().write_all(&tool.read("in.pcap.gz")).unwrap();
        assert!(piped.wait().unwrap().success());
        assert_eq!(tool.read("piped.trace"), tool.ok("decode in.pcap -o -").as_bytes());
    }
}

#[test]
fn usbmons_text_gives_the_same_accesses_however_it_was_saved() {
    let (tool, urbs) = recorded("field");
    let (expected, text) = (tool.ok("decode in.pcap --expect -o -"), formats::text(&urbs));
    assert!(expected.contains("delay 600") && expected.contains("hex=0001"), "{expected}");
    let keyboard = "ffff8881f0000000 4095500000 C Ii:1:003:1 0:8 8 = 00000400 00000000\n";
    for saved in [
        text.clone().into_bytes(),
        gzip(text.as_bytes()),
        format!("\u{feff}{}", text.to_uppercase().replace('\n', " \r\n\r\n")).into(),
        format!("$ sudo cat /sys/kernel/debug/usb/usbmon/1u\n{keyboard}{text}^C\n").into(),
        // The older form has no bus.
        text.replace("i:1:", "i:").replace("o:1:", "o:").into(),
    ] {
        tool.write("in.txt", saved);
        assert_eq!(tool.ok("decode in.txt --expect -o -"), expected);
    }
    tool.write("in.txt", format!("{text}ffff8881 12 S Co:1"));
    let line = text.lines().count() + 1;
    assert!(tool.fails(1, "decode in.txt").contains(&format!("line {line} is cut short")));

    // Its 32 bytes are too few for a command list.
    let (tool, urbs) = recorded("usbpci");
    tool.write("in.txt", formats::text(&urbs));
    assert!(tool.fails(1, "decode in.txt").contains("requests are cut short"));
}

/// Each request's address and setup, each bulk transfer's direction, and all data, in order.
fn wiresharks_reading(tool: &Tool, name: &str) -> [Vec<String>; 3] {
    let fields = "usb.src usb.dst usb.transfer_type usb.darwin.endpoint_type usb.bmRequestType \
                  usb.setup.bRequest usb.setup.wValue usb.setup.wIndex usb.setup.wLength \
                  usb.data_fragment usb.control.Response usb.capdata frame.time_relative";
    let fields = fields.replace(' ', " -e ");
    let table = run_in(tool, &format!("tshark -n -r {name} -T fields -e {fields}"));
    let [mut requests, mut bulk, mut data] = [const { Vec::new() }; 3];
    for row in table.lines().map(|row| Vec::from_iter(row.split('\t'))) {
        if !row[4].is_empty() {
            requests.push([&row[..2], &row[4..9], &row[12..]].concat().join(" "));
        } else if row[2] == "0x03" || row[3] == "2" {
            bulk.push([row[0], row[1], row[12]].join(" "));
        }
        data.extend(row[9..12].iter().filter(|it| !it.is_empty()).map(|it| it.to_string()));
    }
    // Wireshark shows a setup again in the packet that old USBPcap has for its data.
    requests.dedup();
    [requests, bulk, data]
}

#[test]
#[ignore = "needs Wireshark's tshark and editcap"]
fn wireshark_reads_those_formats_as_we_do() {
    let (tool, urbs) = recorded("field");
    let ours = tool.ok("decode in.pcap");
    tool.write("in.pcap.gz", gzip(&tool.read("in.pcap")));
    let theirs = wiresharks_reading(&tool, "in.pcap.gz");
    assert_eq!(theirs[0].len(), urbs.iter().filter(|urb| !urb.setup.is_empty()).count());
    assert!(theirs[1].len() >= 4 && theirs[2].iter().any(|data| data.starts_with("00010203")));
    for name in convert(&tool, &urbs) {
        assert_eq!(wiresharks_reading(&tool, name), theirs, "{name}");
    }
    // Wireshark's own files, in which the time has other units.
    for (format, name) in [("pcapng", "windows.pcap"), ("nsecpcap", "macos.pcap")] {
        run_in(&tool, &format!("editcap -F {format} {name} edited"));
        assert!(tool.ok("decode edited") == ours, "{name} as {format}");
    }
}

#[test]
#[ignore = "needs Wireshark's editcap"]
fn a_short_snapshot_length_is_named() {
    for firmware in ["field", "usbpci"] {
        let (tool, urbs) = recorded(firmware);
        convert(&tool, &urbs);
        for (length, name) in
            [(68, "in.pcap"), (40, "in.pcap"), (40, "windows.pcap"), (40, "macos.pcap")]
        {
            run_in(&tool, &format!("editcap -s {length} {name} short.pcap"));
            for line in ["decode short.pcap -o -", "decode short.pcap"] {
                let error = tool.fails(1, line);
                assert!(error.contains("requests are cut short"), "{firmware} {name}: {error}");
            }
        }
    }
}

#[test]
fn a_capture_that_ends_in_mid_record_gives_the_trace_so_far() {
    let (tool, _) = recorded("field");
    let (whole, packed) = (tool.read("in.pcap"), gzip(&tool.read("in.pcap")));
    for cut in [&whole[..whole.len() - 10], &packed[..packed.len() - 10]] {
        tool.write("cut.pcap", cut);
        tool.write("cut.trace", "");
        assert!(tool.fails(1, "decode cut.pcap -o cut.trace").contains("has been decoded"));
        assert!(tool.read("cut.trace").starts_with(b"write bar0 0x40 4 0x00000081\n"));
    }
    // A failure that gives nothing leaves an older trace alone.
    tool.write("cut.pcap", &whole[..30]);
    assert!(tool.fails(1, "decode cut.pcap -o script").contains("No trace was written"));
    assert_eq!(tool.read("script"), SCRIPT.as_bytes());
}

#[test]
fn no_output_replaces_a_capture_or_a_backup() {
    let (tool, _) = recorded("field");
    let backup =
        std::fs::read(crate::support::released("backups/flash-SIMULATED0001-accb4750.bin"));
    tool.write("backup.bin", backup.unwrap());
    tool.write("code", b"\x02\x00\x03\x80\xfe");
    for (command, name, reason) in [
        ("decode in.pcap -o", "in.pcap", "is not a trace"),
        ("decode in.pcap -o", "backup.bin", "is not a trace"),
        ("rom read -o", "in.pcap", "is not an expansion ROM"),
        ("rom read -o", "backup.bin", "is not an expansion ROM"),
        ("bar read 0 0 16 -o", "backup.bin", "never overwritten"),
        ("config read 0 -o", "backup.bin", "never overwritten"),
        ("doctor --report", "backup.bin", "never overwritten"),
        ("selftest --report", "backup.bin", "never overwritten"),
        ("firmware pack code -o", "backup.bin", "never overwritten"),
    ] {
        let before = tool.read(name);
        let error = tool.fails(1, &format!("-d sim:rx9070 {command} {name}"));
        assert!(error.contains(reason) && tool.read(name) == before, "{command} {name}: {error}");
    }
    // Each still replaces its own kind, and blank memory is no backup.
    tool.write("vram.bin", vec![0xff; 128 << 10]);
    for line in [
        "decode in.pcap -o script",
        "rom read -o rom",
        "rom read -o rom",
        "bar read 0 0 4 -o vram.bin",
    ] {
        tool.ok(&format!("-d sim:rx9070 {line}"));
    }
}

/// The fuzzer's seeds are the end of one capture in each format.
#[test]
fn no_damage_to_any_format_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds/capture");
    for name in ["windows.pcap", "old-windows.pcap", "macos.pcap", "usbmon.txt"] {
        let whole = std::fs::read(seeds.join(name)).unwrap();
        let decode = |bytes: &[u8]| {
            let events = Decoder::new(bytes, DecodeOptions::default()).into_iter().flatten();
            String::from_iter(events.flatten().map(|event| event.to_string()))
        };
        assert!(decode(&whole).contains("24 hex=0001"), "{name}");
        for _ in 0..200 {
            let mut spoilt = whole.clone();
            (0..4).for_each(|_| spoilt[random.usize(..whole.len())] = random.u8(..));
            decode(&spoilt);
        }
    }
}
