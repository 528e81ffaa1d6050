use serde_json::Value;

use crate::served::Served;
use crate::support::{Tool, noise};

const WRITES: &str = "--only single-write,byte-enables,write-stream,stream-gap";

/// The report of a run that exits with `status`.
#[track_caller]
fn selftest(tool: &Tool, status: i32, arguments: &str) -> Value {
    tool.fails(status, &format!("selftest -d {arguments}"));
    serde_json::from_slice(&tool.read("usbpci-selftest.json")).unwrap()
}

fn checks(report: &Value) -> impl Iterator<Item = &Value> {
    report["checks"].as_array().unwrap().iter()
}

#[track_caller]
fn expect(report: &Value, name: &str, result: &str, words: &str) {
    let check = checks(report).find(|check| check["name"] == name).unwrap();
    assert!(check["result"] == result && check["detail"].to_string().contains(words), "{check}");
}

#[test]
fn a_sound_dock_passes_and_leaves_a_report_and_a_capture() {
    let tool = Tool::new();
    for keys in ["hazards=on", "speed=high"] {
        let report = selftest(&tool, 0, &format!("sim:rx7900xtx,{keys} --allow write,reset"));
        for name in ["xdata-read", "short-header", "stream-gap", "engine-page", "power-cycle"] {
            expect(&report, name, "passed", "");
        }
        assert_eq!(report["simulated"], true);
        assert_eq!(report["capture"], "usbpci-selftest.pcap");
        assert!(tool.read("usbpci-selftest.pcap").len() > 1 << 20);
    }
}

#[test]
fn what_writes_or_resets_is_skipped_with_its_reason_and_every_check_is_documented() {
    let report = selftest(&Tool::new(), 0, "sim:rx9070");
    expect(&report, "write-stream", "skipped", "--allow write");
    expect(&report, "power-cycle", "skipped", "--allow reset");
    let manual = include_str!("../../docs/troubleshooting.md");
    for name in checks(&report).map(|check| check["name"].as_str().unwrap()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[test]
fn other_firmware_and_cards_skip_what_they_lack() {
    let tool = Tool::new();
    let stock = selftest(&tool, 0, "sim:rx9070,fw=stock --allow reset --only re-arm,power-cycle");
    assert_eq!(stock["skipped"], 2);
    let nvidia = format!("sim:rtx3090 --allow write {WRITES}");
    expect(&selftest(&tool, 0, &nvidia), "byte-enables", "skipped", "--scratch-bar");
    assert_eq!(selftest(&tool, 0, &format!("{nvidia} --scratch-bar 1"))["passed"], 4);
}

#[test]
fn checks_fail_on_a_dock_that_breaks_their_assumption() {
    let tool = Tool::new();
    for (arguments, name, words) in [
        ("rx9070,supply=fault", "supply", "fault"),
        ("rx9070,link=stuck", "link", "0x4c"),
        ("rx9070,hazards=gap,fw=field --allow write", "write-stream", "wrong"),
    ] {
        let report = selftest(&tool, 1, &format!("sim:{arguments} --only {name}"));
        expect(&report, name, "failed", words);
    }
}

#[test]
fn an_upload_is_split_on_either_firmware() {
    for keys in ["hazards=on", "speed=high", "fw=usbpci", "fw=usbpci,speed=high,hazards=on"] {
        let only = "--only re-arm,split-upload,neighbours";
        let report = selftest(&Tool::new(), 0, &format!("sim:rx9070,{keys} {only}"));
        expect(&report, "split-upload", "passed", "two halves");
    }
}

#[test]
fn it_records_how_absent_devices_answer() {
    for (key, words) in [("unsupported", "error status"), ("lost", "error flag")] {
        let report =
            selftest(&Tool::new(), 0, &format!("sim:a750,absent={key} --only absent-device"));
        expect(&report, "absent-device", "passed", words);
    }
}

#[test]
fn the_cards_memory_and_the_front_page_are_put_back() {
    let served = Served::new("rx7900xtx");
    let (tool, sim) = (&served.tool, &served.dock.sim);
    let functions = tool.json("-d redir:dock up")["functions"].take();
    let vram = functions[4]["bars"][0]["address"].as_u64().unwrap();
    let before = noise(1, 128 << 10);
    sim.poke(vram, &before).unwrap();
    tool.write("page", &before[..4096]);
    tool.ok("-d redir:dock sram write 0 -i page");

    let writes = sim.stats().config_writes;
    let only = "--only read-stream,byte-enables,stream-gap,xdata-write,neighbours";
    assert_eq!(selftest(tool, 0, &format!("redir:dock --allow write {only}"))["passed"], 5);
    let mut after = vec![0; before.len()];
    sim.peek(vram, &mut after).unwrap();
    assert!(after == before && sim.sram()[..4096] == before[..4096]);
    assert_eq!(sim.stats().config_writes, writes);
}

#[test]
fn a_card_that_another_driver_set_up_is_left_alone() {
    let served = Served::new("rtx3090");
    served.owner().up().unwrap();
    let (writes, sram) = (served.dock.sim.stats().config_writes, served.dock.sim.sram());
    let report = selftest(&served.tool, 0, "redir:dock --allow write");
    expect(&report, "type-0", "passed", "1b21");
    for name in ["type-1", "front-page", "single-write"] {
        expect(&report, name, "skipped", "another driver");
    }
    assert!(served.dock.sim.stats().config_writes == writes && served.dock.sim.sram() == sram);
}

#[test]
fn bad_arguments_write_nothing() {
    let tool = Tool::new();
    assert!(tool.fails(2, "-d sim:rx9070 selftest --only nothing").contains("xdata-read"));
    tool.fails(2, "-d sim:rx9070 selftest --report both.pcap");
    tool.fails(1, "-d redir:absent selftest");
    assert_eq!(tool.dir.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn dma_runs_both_ways_and_leaves_the_disk_as_it_was() {
    let (tool, disk) = (Tool::new(), noise(2, 1 << 20));
    tool.write("disk.img", &disk);
    let arguments = "sim:qemu-nvme,disk=disk.img --only read-stream,dma,dma-slots,interrupts";
    let report = selftest(&tool, 0, arguments);
    expect(&report, "dma", "passed", "QEMU");
    expect(&report, "interrupts", "passed", "MSI-X");
    let capture = tool.read("usbpci-selftest.pcap");
    assert!(!capture.windows(16).any(|bytes| bytes == &disk[..16]));
    assert_eq!(selftest(&tool, 0, &format!("{arguments} --allow read-disk"))["passed"], 4);
    assert!(tool.read("disk.img") == disk);
}
