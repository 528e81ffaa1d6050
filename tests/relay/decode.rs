//! Captures read back as accesses, and as traces that make them again.

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use usbpci::asm24::Relay;
use usbpci::sim::CardAccess;
use usbpci::trace::{DecodeOptions, Decoder, Trace, TraceWriter};
use usbpci::usb::{Capture, Transport};

use crate::program::*;
use crate::support::{Dock, Tool, noise};

/// Whether an access writes, its BAR, offset, byte enables and data.
pub type Seen = (bool, u8, u64, u8, u32);

/// The accesses since they were last taken, wherever the BARs lie.
pub fn accesses(dock: &Dock) -> Vec<Seen> {
    dock.sim.clock().sleep(Duration::from_millis(1));
    dock.sim.take_accesses().into_iter().map(seen).collect()
}

pub fn seen(it: CardAccess) -> Seen {
    (it.is_write, it.bar, it.offset, it.byte_enables, it.data)
}

fn work(dock: &Dock, usb: Box<dyn Transport>) {
    let mut program = Program::bring_up(usb);
    dock.sim.log_accesses(true);
    for seed in 0..6 {
        let data = noise(seed, 4 << (2 * seed));
        program.write(MEMORY + 0x4000, &data).unwrap();
        program.write(MEMORY + 0x2000, &[7; 64]).unwrap();
        program.issue(0x60, 0x06, 0, REGISTERS + 0x40, 0x0012_3400).unwrap();
        program.upload(1, &noise(seed, 1024)).unwrap();
        program.download(&dock.sim, &noise(seed, 512)).unwrap();
        program.issue(0x20, 0x04, 0, REGISTERS + 0x40, 0).and(program.completion()).unwrap();
        assert_eq!(program.read(MEMORY + 0x4000, data.len()).unwrap(), data);
    }
}

fn capture(tool: &Tool, dock: &Dock) -> Box<dyn Transport> {
    capture_of(tool, dock.sim.connect())
}

pub fn capture_of(tool: &Tool, usb: Box<dyn Transport>) -> Box<dyn Transport> {
    let file = File::create(tool.dir.path().join("run.pcap")).unwrap();
    Box::new(Capture::new(usb, file).unwrap())
}

/// What `card` sees of the trace that the tool makes of its capture.
pub fn replayed(tool: &Tool, card: &str) -> Vec<Seen> {
    tool.ok("decode run.pcap -o run.trace");
    let trace = Trace::load(&tool.dir.path().join("run.trace")).unwrap();
    let dock = Dock::new(card);
    let bridge = dock.bridge();
    let device = bridge.device(None).unwrap();
    dock.sim.log_accesses(true);
    trace.prepare(&*device, Some(&bridge)).unwrap().play().unwrap();
    accesses(&dock)
}

#[test]
fn a_capture_decodes_to_a_trace_that_makes_the_same_accesses() {
    for (keys, is_relayed) in [
        ("fw=field,strict=off", false),
        ("fw=field", true),
        ("fw=usbpci", true),
        ("fw=usbpci,speed=high", true),
        ("fw=usbpci,errors=0.05", true),
    ] {
        let (tool, dock) = (Tool::new(), Dock::new(&format!("rx7900xtx,{keys}")));
        let usb = capture(&tool, &dock);
        work(&dock, if is_relayed { Box::new(Relay::new(usb, dock.options())) } else { usb });
        assert_eq!(dock.sim.stats().mishaps > 0, keys.contains("errors"));
        assert!(replayed(&tool, "rx7900xtx") == accesses(&dock), "{keys}");
    }
}

#[test]
fn our_own_commands_decode_on_every_firmware() {
    let tool = Tool::new();
    tool.write("script", "write bar5 0x41 2 0xbeef\nread bar5 0x40 4 0xbeef00\n");
    for firmware in ["field", "usbpci", "stock"] {
        tool.ok(&format!("-d sim:rx9070,fw={firmware} --capture run.pcap replay script"));
        let text = tool.ok("decode run.pcap");
        for line in ["04:00.0  read  config 0x0 4 0x75501002", "04:00.0  write bar5 0x41 2 0xbeef"]
        {
            assert!(text.contains(line), "{firmware}: {line}");
        }
        assert!(text.contains("(unsupported request)") || text.contains("(no completion)"));
        let trace = tool.ok("decode run.pcap --expect -o -");
        assert!(trace.starts_with("write bar5 0x41 2 0xbeef\n"), "{firmware}: {trace}");
        assert!(trace.contains("read bar5 0x40 4 0x00beef00\n"), "{firmware}: {trace}");
    }
    let last = tool.ok("decode run.pcap --json").lines().last().unwrap().to_owned();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&last).unwrap()["space"], "config");
}

#[test]
fn every_bar_is_found_after_our_own_bring_up_which_resizes_some() {
    let tool = Tool::new();
    for card in crate::support::CARDS {
        let bars = Dock::new(card).device().bars().unwrap();
        let placed = bars.iter().filter(|bar| bar.address.is_some());
        let ends = placed.flat_map(|bar| [0x40, bar.size - 4].map(|at| (bar.index, at)));
        let reads = Vec::from_iter(ends.map(|(index, at)| format!("read bar{index} {at:#x} 4")));
        tool.write("script", reads.join("\n"));
        tool.ok(&format!("-d sim:{card} --capture run.pcap replay script"));
        let trace = tool.ok("decode run.pcap -o -");
        assert_eq!(Vec::from_iter(trace.lines().filter(|it| it.contains("bar"))), reads, "{card}");
    }
}

#[test]
fn bars_are_found_on_a_card_that_is_up_or_else_asked_for() {
    let (tool, dock) = (Tool::new(), Dock::new("rx7900xtx"));
    let base = dock.device().bars().unwrap()[0].address.unwrap();
    let bridge = usbpci::asm24::Bridge::open(capture(&tool, &dock), dock.options()).unwrap();
    let memory = bridge.device(None).unwrap().map_bar(0, usbpci::Caching::Uncached).unwrap();
    memory.write_u32(0x10, 5).unwrap();
    drop((memory, bridge));
    assert!(tool.ok("decode run.pcap -o -").starts_with("write bar0 0x10 4 0x00000005\n"));

    Program::open(capture(&tool, &dock)).write(base + 8, &[1; 4]).unwrap();
    assert!(tool.ok("decode run.pcap").contains("write bus 0x800000008 4 0x01010101"));
    assert!(tool.fails(1, "decode run.pcap -o run.trace").contains("--bar N=ADDRESS"));
    assert_eq!(
        tool.ok(&format!("decode run.pcap -o - --bar 0={base}")),
        "write bar0 0x8 4 0x01010101\n"
    );
}

#[test]
fn a_damaged_capture_is_decoded_as_far_as_it_goes() {
    let (tool, dock) = (Tool::new(), Dock::new("rx7900xtx,fw=usbpci"));
    work(&dock, Box::new(Relay::new(capture(&tool, &dock), dock.options())));
    let whole = tool.read("run.pcap");
    tool.write("cut.pcap", &whole[..whole.len() - 10]);
    let output = tool.run("decode cut.pcap");
    assert!(
        output.stdout.len() > 5000 && String::from_utf8_lossy(&output.stderr).contains("cut short")
    );
    tool.write("empty.pcap", &whole[..24]);
    assert!(tool.fails(1, "decode empty.pcap").contains("no request to a dock"));
    tool.write("text", "read bar0 0 4");
    assert!(tool.fails(1, "decode text").contains("not a pcap"));

    let (mut random, mut events) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..40 {
        let mut spoilt = whole.clone();
        (0..100).for_each(|_| spoilt[random.usize(24..whole.len())] = random.u8(..));
        let mut writer = TraceWriter::new(true);
        for event in Decoder::new(&spoilt[..], DecodeOptions::default()).unwrap().flatten() {
            _ = writer.lines(&event);
            events += event.to_string().lines().count();
        }
    }
    assert!(events > 100);
}

#[test]
#[ignore = "needs Wireshark's editcap"]
fn wiresharks_own_format_reads_the_same() {
    let tool = Tool::new();
    tool.ok("-d sim:rx9070 --capture run.pcap bar read 0 0 64");
    let mut editcap = Command::new("editcap");
    editcap.args(["-F", "pcapng", "run.pcap", "run.pcapng"]).current_dir(&tool.dir);
    assert!(editcap.status().unwrap().success());
    assert_eq!(tool.ok("decode run.pcapng"), tool.ok("decode run.pcap"));
}
