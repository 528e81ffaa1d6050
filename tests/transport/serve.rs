//! `usbpci sim serve` and `redir:` as a user runs them.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use usbpci::usb::{Operation, connect_redir};

use crate::suite::{self, transfer, vendor};
use crate::support::Tool;

struct Serving {
    child: Option<Child>,
    notes: Lines<BufReader<ChildStderr>>,
}

impl Serving {
    fn start(tool: &Tool) -> Self {
        let arguments = format!("-d sim:{} sim serve --socket dock", suite::CARD);
        let mut child =
            tool.command(&arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let notes = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut serving = Self { child: Some(child), notes };
        assert!(serving.next_note().starts_with("serving on redir:dock"));
        serving
    }

    fn next_note(&mut self) -> String {
        self.notes.next().unwrap().unwrap()
    }

    fn stop(&mut self, signal: Signal) -> (i32, String) {
        let child = self.child.take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

#[test]
fn a_served_dock_keeps_its_state_from_command_to_command() {
    let tool = Tool::new();
    let mut serving = Serving::start(&tool);
    tool.ok("-d redir:dock bar write 0 0x100 0x12345678");
    tool.ok("sim unplug --socket dock");
    assert!(tool.fails(1, "-d redir:dock status").contains("usbpci sim replug"));
    tool.ok("sim replug --socket dock");
    tool.ok("-d redir:dock bar read 0 0x100 4 -o read.bin");
    assert_eq!(tool.read("read.bin"), [0x78, 0x56, 0x34, 0x12]);

    let mut owner = connect_redir(tool.dir.path().join("dock")).unwrap();
    owner.perform(Operation::Claim).unwrap();
    assert!(tool.ok("-d redir:dock status").contains("custom"));
    assert!(tool.fails(1, "-d redir:dock up").contains("another process holds"));

    let (status, tally) = serving.stop(Signal::TERM);
    assert!(status == 0 && tally.ends_with("violations: 0\n"), "{status}: {tally}");
    assert!(!tool.dir.path().join("dock").exists());
}

#[test]
fn a_violation_is_shown_at_once_and_fails_the_server() {
    let tool = Tool::new();
    let mut serving = Serving::start(&tool);
    let usb = &mut *connect_redir(tool.dir.path().join("dock")).unwrap();
    transfer(usb, vendor(0x40, 0x77, 0, 0, 0), &[]);
    assert!(serving.next_note().starts_with("violation: unknown-request"));
    assert_eq!(serving.stop(Signal::INT), (1, "served 1 transfers; violations: 1\n".into()));
}

#[test]
fn serving_needs_a_simulated_card() {
    let tool = Tool::new();
    for line in ["sim serve --socket dock", "-d redir:dock sim serve --socket dock"] {
        assert!(tool.fails(2, line).contains("-d sim:CARD"));
    }
    assert!(!tool.dir.path().join("dock").exists());
}
