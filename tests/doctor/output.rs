//! Standard streams that fail, and failures as JSON.

use std::io::pipe;
use std::process::Stdio;

use serde_json::Value;

use crate::support::{Tool, noise};

fn without_reader() -> Stdio {
    pipe().unwrap().1.into()
}

#[cfg(target_os = "linux")]
fn full() -> Stdio {
    std::fs::File::create("/dev/full").unwrap().into()
}

/// All of stdout, which must be one JSON value.
#[track_caller]
fn failure(status: i32, line: &str) -> Value {
    let output = Tool::new().run(line);
    assert_eq!(output.status.code(), Some(status), "{line}");
    assert!(output.stderr.starts_with(b"error: ") || line.contains("selftest"), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn a_log_that_cannot_be_written_changes_nothing() {
    let (tool, line) = (Tool::new(), "-d sim:rx7900xtx up");
    for stderr in [full(), without_reader()] {
        let output = tool.command(line).arg("-v").stderr(stderr).output().unwrap();
        assert!(output.status.success());
        assert_eq!(String::from_utf8(output.stdout).unwrap(), tool.ok(line));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_fails_only_after_the_work() {
    let tool = Tool::new();
    let mut selftest = tool.command("-d sim:rx9070 selftest --only supply,link");
    let output = selftest.stdout(full()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("writing to standard output"));
    let report: Value = serde_json::from_slice(&tool.read("usbpci-selftest.json")).unwrap();
    assert_eq!(report["passed"], 2);
}

#[test]
fn a_reader_that_has_left_hides_no_failure() {
    for (keys, status) in [("supply=fault", 1), ("speed=high", 0)] {
        let tool = Tool::new();
        let mut selftest = tool.command(&format!("-d sim:rx9070,{keys} selftest --only supply"));
        assert_eq!(selftest.stdout(without_reader()).output().unwrap().status.code(), Some(status));
    }
}

#[test]
fn a_failure_is_json_too() {
    for (status, line, kind, words) in [
        (1, "-d sim:empty up", "link-down", "no card"),
        (1, "-d sim:rx9070 bar write 0 0 -i absent", "not-found", "absent"),
        (2, "-d nonsense up", "usage", "not a device selector"),
        (2, "up --nonsense", "usage", "--nonsense"),
    ] {
        let error = &failure(status, &format!("--json {line}"))["error"];
        assert!(error["kind"] == kind && error["message"].to_string().contains(words), "{error}");
    }
}

#[test]
fn a_failure_joins_a_result_that_came_before_it() {
    let doctor = failure(1, "-d sim:empty doctor --json");
    assert!(doctor["ok"] == false && doctor["error"]["kind"] == "failed", "{doctor}");
    let selftest = failure(1, "-d sim:rx9070,supply=fault selftest --only supply --json");
    assert!(selftest["failed"] == 1 && selftest["error"]["message"].is_string(), "{selftest}");
}

#[test]
fn a_flash_is_finished_after_the_reader_of_its_log_has_left() {
    let tool = Tool::new();
    let code = [&b"usbpci-sim:field"[..], &noise(1, 20_000)].concat();
    let sum = code.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte));
    let [len, crc] = [code.len() as u32, crc32fast::hash(&code)].map(u32::to_le_bytes);
    tool.write("new.bin", [&len[..], &code, &[0xa5, sum], &crc].concat());

    let dock = "-d sim:rtx3090,flash=dock.flash";
    let flash = "-v firmware flash new.bin --yes --accept-brick-risk --backup-dir .";
    let mut flash = tool.command(&format!("{dock} {flash}"));
    assert!(flash.stdout(without_reader()).stderr(without_reader()).status().unwrap().success());
    assert_eq!(tool.json(&format!("{dock} list"))["bridges"][0]["firmware"], "field");
    tool.ok(&format!("{dock} firmware verify new.bin"));
}
