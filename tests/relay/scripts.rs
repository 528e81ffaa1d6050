//! `usbpci run` in front of scripts in the shapes that dock owners write.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Once;

use crate::served::Served;
use crate::support::Tool;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// `run` with these `options`, on a script of the folder beside this file.
fn script(tool: &Tool, options: &str, name: &str) -> Command {
    static PACKAGES: Once = Once::new();
    let install = || Command::new(format!("{ROOT}/tools/venv.sh")).status().unwrap();
    PACKAGES.call_once(|| assert!(install().success()));
    let mut command = tool.command(&format!("{options} run --"));
    command.arg(format!("{ROOT}/target/venv/bin/python"));
    command.arg(format!("{ROOT}/tests/relay/scripts/{name}.py"));
    command
}

/// What a command that must exit with `status` prints, on both streams.
#[track_caller]
fn output(status: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}");
    text
}

fn next_line(stream: &mut Option<impl Read>) -> String {
    let mut line = String::new();
    BufReader::with_capacity(1, stream.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}

#[test]
#[ignore = "needs Python and its packages"]
fn the_library_has_every_function_of_libusb() {
    let text = output(0, &mut script(&Tool::new(), "-d sim:empty", "exports"));
    assert!(text.starts_with("[]\n"), "{text}");
}

#[test]
#[ignore = "needs Python and its packages"]
fn pyusb_and_python_libusb1_use_the_dock() {
    let tool = Tool::new();
    for dock in ["-d sim:rx9060xt", "-d sim:rx9060xt,fw=usbpci,speed=high"] {
        let text = output(0, &mut script(&tool, dock, "supply_usb1"));
        assert_eq!(text, "13700 mV, link state 78\n");
        let text = output(0, &mut script(&tool, dock, "link_pyusb"));
        assert!(text.contains("product -> custom") && text.contains("['0x81', '0x2'"), "{text}");
    }
}

#[test]
#[ignore = "needs Python and its packages"]
fn a_script_for_the_older_ids_finds_the_dock_or_is_told_the_present_ones() {
    let tool = Tool::new();
    output(0, script(&tool, "-d sim:rx9060xt", "old_id").env("DEV", "USB"));
    let text = output(1, &mut script(&tool, "-d sim:rx9060xt", "old_id"));
    assert!(text.contains("which was listed as 3801:0001") && !text.contains("DEV"), "{text}");
}

#[test]
#[ignore = "needs Python and its packages"]
fn a_script_that_looks_once_finds_a_slow_link_up_unless_told_not_to_wait() {
    let tool = Tool::new();
    for (option, status) in [("", 0), ("--link-timeout 30", 0), ("--link-timeout 0.1", 1)] {
        let options = format!("-d sim:rx9060xt,link=slow {option}");
        let text = output(status, &mut script(&tool, &options, "cold_card"));
        assert_eq!(text.contains("link state 0x78"), status == 0, "{text}");
    }
}

#[test]
#[ignore = "needs Python and its packages"]
fn a_workers_last_write_arrives() {
    let served = Served::new("rx7900xtx");
    served.tool.ok("-d redir:dock up");
    for parent in ["idle", "list"] {
        let text = output(0, script(&served.tool, "-d redir:dock", "last_write").arg(parent));
        assert_eq!(text, "");
    }
}

#[test]
#[ignore = "needs Python and its packages"]
fn with_wait_a_program_gets_the_dock_after_its_owner() {
    let served = Served::new("rx9060xt");
    let start = |options: &str, when: &str| -> Child {
        let mut command = script(&served.tool, &format!("-d redir:dock {options}"), "hold_dock");
        command.arg(when).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().unwrap()
    };
    // One program is already running when the owner comes, and one starts afterwards.
    let mut running = start("--wait 60s", "on-cue");
    assert_eq!(next_line(&mut running.stdout), "found\n");
    let mut owner = start("", "at-once");
    assert_eq!(next_line(&mut owner.stdout) + &next_line(&mut owner.stdout), "found\nclaimed\n");
    let text = output(1, &mut script(&served.tool, "-d redir:dock", "hold_dock"));
    assert!(text.contains("another process"), "{text}");

    running.stdin.take().unwrap().write_all(b"\n").unwrap();
    let mut later = start("--wait 60s", "at-once");
    drop(later.stdin.take());
    for waiter in [&mut running, &mut later] {
        let line = next_line(&mut waiter.stderr);
        assert!(line.contains("waiting up to 60s, because the dock is busy"), "{line}");
    }
    for program in [owner, running, later] {
        let output = program.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
