use std::ops::ControlFlow;
use std::time::Duration;

use serde_json::Value;
use usbpci::Target;
use usbpci::asm24::LinkState;
use usbpci::flash::{self, Payload};
use usbpci::health::{self, Reading, Watcher};
use usbpci::sim::Mishap;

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
fn a_served_card_that_does_not_decode_is_named_with_a_remedy_that_works() {
    let tool = Tool::new();
    let server = Running::start(&tool, "-d sim:rx9070 serve --socket card");
    server.line();
    let run = |command: &str| tool.ok(&format!("-d unix:card {command}"));
    for (write, code) in [("CAP_PM+4.w=3:3", "asleep"), ("COMMAND=0:2", "decoding-off")] {
        run(&format!("config write {write}"));
        tool.fails(1, "-d unix:card bar read 0 0 16");
        let finding = &tool.json("-d unix:card doctor")["findings"][1];
        assert_eq!(finding["code"], code);
        let remedy = finding["remedy"][0].as_str().unwrap().split('`').nth(1).unwrap();
        run(remedy.trim_start_matches("usbpci "));
        run("bar read 0 0 16");
    }
    run("config write CAP_PM+4.w=3:3");
    tool.fails(1, "-d unix:card bar read 0 0 16");
    run("reset bus");
    run("bar read 0 0 16");
    assert!(tool.fails(1, "-d unix:card up").contains("stop the server"));
    let warned = tool.run("-d unix:card --capture none.pcap bar read 0 0").stderr;
    assert!(String::from_utf8_lossy(&warned).contains("no USB traffic"));
}

#[test]
fn a_slot_that_freshly_loaded_firmware_is_still_starting_is_no_fault() {
    let tool = Tool::new();
    let selector = format!("sim:pm174x,flash={}", tool.dir.path().join("flash").display());
    tool.ok(&format!("-d {selector} firmware hook --yes"));
    let loaded = || {
        let target = Target::new(&selector).unwrap();
        let (payload, observer) = (Payload::builtin(), &mut |_| ControlFlow::Continue(()));
        flash::load(&|| target.transport(), &payload, &target.options, observer).unwrap();
        assert_eq!(target.bridge().unwrap().link().unwrap().state, LinkState::Off);
        target
    };
    assert!(Reading::take(&loaded()).unwrap().faults().is_empty());
    let target = loaded();
    assert!(health::doctor(&target, |_| {}).ok);

    target.bridge().unwrap().power_off().unwrap();
    assert_eq!(Reading::take(&target).unwrap().faults()[0].code, "slot-off");
    assert_eq!(health::doctor(&target, |_| {}).broken().unwrap().code, "slot-off");
}

#[test]
fn a_link_that_was_capped_is_not_blamed_on_a_riser() {
    let served = Served::new("pm174x");
    let run = |command: &str| served.tool.ok(&format!("-d redir:dock {command}"));
    for cap in ["link speed 1", "up --max-speed 2"] {
        run(cap);
        let text = run("doctor");
        assert!(text.contains("`usbpci link speed 3`") && !text.contains("riser"), "{text}");
        run("link speed 3");
        assert!(!run("doctor").contains("warning"));
    }
}

#[test]
fn a_server_whose_dock_is_unplugged_is_not_called_absent() {
    let served = Served::new("pm174x");
    let server = Running::start(&served.tool, "-d redir:dock serve --socket card");
    server.line();
    served.tool.ok("sim unplug --socket dock");
    assert!(served.tool.fails(1, "-d unix:card doctor").contains("not-attached"));
}

#[test]
fn one_usb_error_does_not_end_a_reading() {
    let target = Target::new("sim:pm174x,fw=usbpci").unwrap();
    let sim = target.simulator().unwrap();
    let before = sim.stats().transfers;
    Reading::take(&target).unwrap();
    for at in 0..sim.stats().transfers - before {
        sim.inject_after(at, Mishap::Failed);
        assert!(Reading::take(&target).unwrap().counters.is_some());
        assert_eq!(sim.stats().mishaps, at + 1);
    }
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
