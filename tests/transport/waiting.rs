//! `--wait` and `Target::wait`, on a dock that is absent, busy or without its 12 V.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use usbpci::asm24::{Bridge, Options};
use usbpci::usb::set_redir_plugged;
use usbpci::{ErrorKind, Target};

use crate::redir::Served;
use crate::support::Tool;

fn owner(served: &Served) -> Bridge {
    Bridge::open(served.connect(), Options::default()).unwrap()
}

/// Runs `command`, which must say that it waits for `reason`, and succeed after the `cure`.
fn waits(served: &Served, command: &str, reason: &str, cure: impl FnOnce()) {
    let tool = Tool::new();
    let line = format!("-d redir:{} --wait 60s {command}", served.socket.display());
    let mut child =
        tool.command(&line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let first = said.next().unwrap();
    assert!(first.contains("waiting up to 60s") && first.contains(reason), "{first}");
    cure();
    let rest = Vec::from_iter(said);
    assert!(child.wait().unwrap().success(), "{command}: {rest:?}");
}

#[test]
fn a_command_waits_for_an_absent_dock() {
    let served = Served::with("rx9060xt");
    for command in ["up", "list", "status"] {
        set_redir_plugged(&served.socket, false).unwrap();
        waits(&served, command, "is absent", || set_redir_plugged(&served.socket, true).unwrap());
    }
}

#[test]
fn a_command_waits_for_a_busy_dock_unless_it_works_beside_the_owner() {
    let served = Served::with("rx9060xt");
    let owner = owner(&served);
    let status = format!("-d redir:{} --wait 60s status", served.socket.display());
    assert_eq!(Tool::new().fails(0, &status), "");
    waits(&served, "up", "is busy", || drop(owner));
}

#[test]
fn a_command_waits_for_the_supply_without_holding_the_dock() {
    let served = Served::with("rx9060xt,supply=atx");
    let switch_on = format!("-d redir:{} --wait 60s power on --atx", served.socket.display());
    waits(&served, "up", "12 V supply reads 0.1 V", || drop(Tool::new().ok(&switch_on)));
}

#[test]
fn a_wait_ends_with_what_was_missing() {
    let served = Served::with("rx9060xt");
    let _owner = owner(&served);
    for (selector, kind, missing) in [
        ("usb:no-such-serial".into(), ErrorKind::NotFound, "no USB device matches"),
        (format!("redir:{}", served.socket.display()), ErrorKind::Busy, "another process"),
        ("sim:rx9060xt,supply=off".into(), ErrorKind::LinkDown, "12 V supply"),
    ] {
        let mut target = Target::new(&selector).unwrap();
        target.wait = Duration::from_millis(200);
        let error = target.device().err().unwrap();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.message().contains("after waiting 200ms"), "{error}");
        assert!(error.message().contains(missing), "{error}");
    }
}
