use std::time::Duration;

use serde_json::Value;
use usbpci::Target;
use usbpci::health::Watcher;

use crate::running::Running;
use crate::served::Served;
use crate::support::Tool;

#[test]
fn check_fails_on_each_fault_and_plain_status_on_none() {
    let tool = Tool::new();
    for keys in ["monitor=on", "monitor=off", "fw=stock", "lanes=1"] {
        tool.ok(&format!("-d sim:rx9070,{keys} status --check"));
    }
    for (keys, code) in [
        ("supply=sag", "low-supply"),
        ("supply=fault", "supply-fault"),
        ("supply=off", "no-supply"),
        ("link=stuck", "link-down"),
        ("speed=high", "usb2"),
    ] {
        let status = format!("-d sim:rx9070,{keys} status");
        assert_eq!(tool.json(&status)["faults"][0]["code"], code);
        for options in ["--check", "--check --watch"] {
            assert!(tool.fails(1, &format!("{status} {options}")).contains(code));
        }
    }
}

#[test]
fn a_watcher_reports_each_change_once() {
    let target = Target::new("sim:rx9070,supply=sag").unwrap();
    let (sim, mut watcher) = (target.simulator().unwrap(), Watcher::new(&target));
    let mut expect = |events: &[&str]| {
        assert_eq!(Vec::from_iter(watcher.look().unwrap().iter().map(|it| it.event)), events);
        assert!(watcher.look().unwrap().is_empty());
    };
    let everything = ["attached", "speed", "link", "supply"];
    expect(&everything);
    sim.clock().sleep(Duration::from_secs(1));
    expect(&["supply"]);
    target.bridge().unwrap().power_off().unwrap();
    expect(&["link", "supply"]);
    sim.set_error_rate(1.0);
    expect(&["silent"]);
    sim.set_error_rate(0.0);
    sim.unplug();
    expect(&["detached"]);
    sim.replug();
    expect(&everything);
}

#[test]
fn watch_prints_json_lines_with_times_beside_an_owner() {
    let served = Served::new("rx9070");
    let owner = served.owner();
    let watcher = Running::start(&served.tool, "-d redir:dock status --watch --json");
    let next = || serde_json::from_str::<Value>(&watcher.line()).unwrap();
    let [.., link, supply] = [(); 4].map(|()| next());
    assert!(link["summary"] == "up, Gen3 x2" && supply["status"]["power"]["millivolts"] == 13_700);
    owner.power_off().unwrap();
    // A look may fall between two steps of switching off.
    let off =
        std::iter::repeat_with(next).find(|it| it["status"]["link"]["state"] == "off").unwrap();
    assert_eq!(off["event"], "link");
    assert!(off["time"].as_str() > link["time"].as_str() && link["time"].is_string(), "{off}");
}

#[test]
fn a_served_card_is_examined_and_its_dock_is_left_to_the_server() {
    let tool = Tool::new();
    assert!(tool.fails(1, "-d unix:card doctor").contains("no-server"));
    let server = Running::start(&tool, "-d sim:rx9070 serve --socket card");
    server.line();
    let text = tool.ok("-d unix:card doctor");
    assert!(text.contains("[1002:7550]") && text.contains("server's machine"), "{text}");
    assert!(tool.fails(1, "-d unix:card status").contains("`usbpci lspci -v`"));
    assert!(tool.ok("-d unix:card lspci -v").contains("Power Management: D0"));
    assert!(tool.fails(1, "-d unix:card power off").contains("`usbpci reset`"));
    tool.ok("-d unix:card reset");
}

#[test]
fn a_soak_gives_its_time_and_its_errors_an_hour() {
    let (tool, line) = (Tool::new(), "-d sim:rx7900xtx,errors=0.002 soak --operations 300");
    let soak = tool.json(line);
    let [errors, seconds, hourly] =
        ["usb_errors", "seconds", "errors_per_hour"].map(|key| soak[key].as_f64().unwrap());
    assert!(errors > 0.0 && (hourly * seconds / 3600.0 - errors).abs() < 0.01, "{soak}");
    assert_eq!(soak["warning"]["code"], "usb-errors");
    let text = tool.ok(line);
    assert!(text.contains("an hour (modelled)") && text.contains("shorter USB cable"), "{text}");
    assert!(tool.json("-d sim:rx7900xtx soak --operations 50")["warning"].is_null());
}

#[test]
fn status_and_doctor_tell_what_is_in_flash() {
    let (tool, dock) = (Tool::new(), "-d sim:pm174x,flash=dock.flash");
    assert!(tool.ok(&format!("{dock} status")).contains("not hooked"));
    tool.ok(&format!("{dock} firmware hook --yes"));
    assert_eq!(tool.json(&format!("{dock} status"))["firmware_state"]["is_hooked"], true);
    assert!(tool.ok(&format!("{dock} doctor")).contains("usbpci firmware load"));
}
