//! `usbpci run`, and the library as a C program meets it.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::program::FIRMWARES;
use crate::served::Served;
use crate::support::Tool;

/// Makes `./client`, which is linked against the system's libusb.
fn compile_client(tool: &Tool) {
    tool.write("client.c", include_str!("client.c"));
    tool.write("dock.h", include_str!("dock.h"));
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Werror", "-o", "client", "client.c", "-lusb-1.0", "-pthread"]);
    assert!(compiler.current_dir(&tool.dir).status().unwrap().success());
}

fn with_client() -> Tool {
    let tool = Tool::new();
    compile_client(&tool);
    tool
}

fn shell(tool: &Tool, script: &str) -> Command {
    let mut command = tool.command("-d sim:rx7900xtx run -- sh -c");
    command.arg(script);
    command
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn a_c_program_runs_on_either_firmware() {
    let tool = with_client();
    for firmware in FIRMWARES {
        let line = format!("-d sim:rx7900xtx,fw={firmware} --capture capture.pcap run -- ./client");
        assert_eq!(tool.fails(0, &format!("{line} everything")), "");
        assert_eq!(tool.fails(0, &format!("{line} whole free")), "");
    }
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn docks_work_without_the_systems_libusb() {
    let run = "-d sim:rx7900xtx --capture capture.pcap run env USBPCI_SYSTEM_LIBUSB= ./client";
    let tool = with_client();
    assert_eq!(tool.fails(0, &format!("{run} everything")), "");
    assert_eq!(tool.fails(0, &format!("{run} free")), "");
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn children_and_exit_handlers_lose_no_write() {
    for firmware in FIRMWARES {
        let served = Served::new(&format!("rx7900xtx,fw={firmware}"));
        compile_client(&served.tool);
        served.tool.ok("-d redir:dock run ./client children");
        served.tool.ok("-d redir:dock run ./client late");
        let mut last = [0; 4];
        served.dock.sim.peek(0x8_0000_0000, &mut last).unwrap();
        assert_eq!(&last, b"last");
    }
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn a_capture_or_recording_that_is_cut_short_gives_a_warning() {
    let tool = with_client();
    let limited = "trap '' XFSZ; ulimit -f 4; exec ./client work";
    let mut run = tool.command("-d sim:rx7900xtx --capture a.pcap run --record a.txt sh -c");
    let output = run.arg(limited).output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{text}");
    for file in ["capture", "recording"] {
        assert!(text.contains(&format!("warning: the {file} ends here")), "{text}");
    }
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn the_statistics_and_the_recording_count_the_requests() {
    let tool = with_client();
    let stats = |options: &str| -> serde_json::Value {
        let line = format!("-d sim:rx7900xtx --json run --stats {options}");
        serde_json::from_str(&tool.fails(0, &line)).unwrap()
    };
    let (alone, ours) =
        (stats("--direct --record requests.txt ./client work"), stats("./client work"));
    assert_eq!([&alone["requests"], &alone["transfers"], &ours["requests"]], [249, 249, 249]);
    // The work is 203 requests. A pause of the program sends a run of writes early.
    let [start, end] = [stats("./client"), ours].map(|it| it["transfers"].as_u64().unwrap());
    assert!(end - start < 150, "{start} to {end}");
    assert_eq!(String::from_utf8(tool.read("requests.txt")).unwrap().lines().count(), 1 + 249);

    let text =
        tool.fails(0, "-d sim:rx7900xtx,fw=usbpci,errors=0.2,seed=1 run --stats ./client work");
    assert!(text.starts_with("usbpci: 249 requests, ") && !text.contains(" 0 recovered"), "{text}");
    assert!(tool.fails(2, "-d sim:empty run --record client.c true").contains("not a recording"));
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn a_failed_run_ends_and_names_the_broken_link() {
    let tool = with_client();
    assert!(tool.fails(3, "-d sim:empty run ./client").contains("usbpci: pcie: the link is down"));
    let text = tool.fails(3, "-d sim:rx7900xtx,supply=off run ./client");
    assert!(text.contains("the card has no power, since the 12 V supply"), "{text}");
    let text = tool.fails(1, "-d sim:rx7900xtx,fw=usbpci run ./client deaf");
    assert!(text.contains("the slot has no power") && text.contains("was ended"), "{text}");
    assert_eq!(text.matches("the slot has no power").count(), 1, "{text}");
    let text = tool.fails(3, "-d sim:rx7900xtx,fw=stock run ./client");
    assert!(text.contains("the dock runs the stock") && !text.contains("DEV="), "{text}");
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn hcq2_is_ended_before_it_can_use_a_lost_download() {
    let tool = with_client();
    let run = |setting| format!("-d sim:rx7900xtx run env HCQ2={setting} ./client heedless");
    // The program's own status shows that it has gone on.
    tool.fails(6, &run(0));
    let text = tool.fails(1, &run(1));
    assert!(text.contains("download of 8192 bytes") && text.contains("was ended"), "{text}");
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn tinygrad_finds_the_dock_once_under_either_pair_of_ids() {
    let tool = with_client();
    for keys in ["fw=field", "build=april", "fw=usbpci"] {
        for vendor in ["3801", "add1"] {
            tool.ok(&format!(
                "-d sim:rx7900xtx,{keys} run env DEV=USB+AMD VENDOR={vendor} ./client"
            ));
        }
    }
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn a_program_ends_when_it_chooses_to() {
    let tool = with_client();
    assert_eq!(tool.fails(0, "-d sim:rx7900xtx run ./client patient"), "");
    // The handler exits with the signal's number.
    tool.fails(14, "-d sim:rx7900xtx run timeout -s KILL 20 ./client alarm");
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn a_capture_holds_every_process_of_a_failed_run() {
    let served = Served::new("rx7900xtx");
    let tool = &served.tool;
    compile_client(tool);
    tool.write("script", "./client work && ./client deaf");
    assert!(tool.fails(1, "-d redir:dock --capture run.pcap run sh script").contains("BROKEN"));
    assert!(tool.ok("decode run.pcap").contains("write bus 0x800000000"));
}

#[test]
#[ignore = "needs a C compiler and libusb's header"]
fn a_second_program_is_told_that_the_dock_has_an_owner() {
    let served = Served::new("rx7900xtx");
    compile_client(&served.tool);
    let output = served.tool.run("-d redir:dock run ./client twin");
    let explanation = String::from_utf8(output.stdout).unwrap();
    assert!(explanation.contains("another process"), "{explanation}");
    assert_eq!(output.status.code(), Some(4));
}

#[test]
fn without_a_dock_the_program_does_not_start() {
    let tool = Tool::new();
    for selector in ["usb:no-such-serial", "redir:nowhere", "unix:card"] {
        assert!(tool.fails(1, &format!("-d {selector} run -- touch started")).contains("error: "));
    }
    assert!(!tool.dir.path().join("started").exists());
    assert!(tool.fails(1, "-d sim:empty run ./missing").contains("starting ./missing"));
}

#[test]
fn the_exit_status_and_signals_are_passed_on() {
    let tool = Tool::new();
    let output = shell(&tool, r#"test -f "$LIBUSB_PATH" && exit 7"#).output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert!(String::from_utf8_lossy(&output.stderr).contains("did not open the dock"));
    assert_eq!(shell(&tool, "kill -TERM $$").output().unwrap().status.signal(), Some(15));
    let asks_for_it =
        "trap 'exit 9' TERM; sleep 0.5; kill -TERM $PPID; for _ in $(seq 200); do sleep 0.1; done";
    assert_eq!(shell(&tool, asks_for_it).output().unwrap().status.code(), Some(9));
}
