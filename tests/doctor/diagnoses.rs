use serde_json::Value;
use usbpci::Caching;
use usbpci::sim::Mishap;

use crate::served::Served;
use crate::support::{CARDS, Tool};

/// The findings that are not `ok`. The chain must end at a broken one, with status 1.
#[track_caller]
fn problems(tool: &Tool, selector: &str) -> Vec<Value> {
    let output = tool.run(&format!("-d {selector} doctor --json"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!stderr.contains("violation"), "{stderr}");
    let json: Value = serde_json::from_slice(&output.stdout).expect(&stderr);
    let findings = json["findings"].as_array().unwrap();
    let (last, earlier) = findings.split_last().unwrap();
    let is_broken = last["status"] == "broken";
    assert!(earlier.iter().all(|finding| finding["status"] != "broken"));
    assert!(is_broken || last["step"] == "card");
    assert_eq!((output.status.code(), &json["ok"]), (Some(is_broken.into()), &(!is_broken).into()));
    findings.iter().filter(|finding| finding["status"] != "ok").cloned().collect()
}

#[track_caller]
fn expect(tool: &Tool, selector: &str, status: &str, code: &str, words: &str) {
    let problems = problems(tool, selector);
    let [problem] = &problems[..] else { panic!("{selector}: {problems:#?}") };
    assert!(problem["status"] == status && problem["code"] == code, "{selector}: {problem:#}");
    assert!(problem["remedy"][0].is_string() && problem.to_string().contains(words), "{problem:#}");
}

#[test]
fn every_card_is_healthy() {
    let tool = Tool::new();
    for card in CARDS.iter().chain(&["rx9070,link=slow", "rx9070,monitor=off", "a750,absent=lost"])
    {
        assert_eq!(problems(&tool, &format!("sim:{card}")), [] as [Value; 0], "{card}");
    }
    assert!(tool.ok("-d sim:rx9070 doctor").contains("not appear in this system's own lspci"));
}

#[test]
fn a_broken_link_ends_the_chain() {
    let tool = Tool::new();
    for (spec, code, words) in [
        ("rx9070,fw=rom", "rom", "firmware flash"),
        ("rx9070,link=slow --link-timeout 0", "not-waited", "--link-timeout"),
        ("rx9070,driver=bound", "held-by-driver", "Unbind"),
        ("rx9070,supply=off", "no-supply", "12 V"),
        ("rx9070,supply=atx", "no-supply", "--atx"),
        ("rx9070,supply=fault", "supply-fault", "rating"),
        ("empty", "empty-slot", "reseat"),
        ("empty,monitor=off", "empty-slot", "12 V"),
        ("rx9070,link=stuck", "stuck-training", "0x4c"),
    ] {
        expect(&tool, &format!("sim:{spec}"), "broken", code, words);
    }
}

#[test]
fn a_warning_does_not() {
    let tool = Tool::new();
    for (spec, code, words) in [
        ("rx9070,speed=high", "usb2", "USB 3 port"),
        ("rx9070,speed=high", "usb2", "supply first and the USB cable last"),
        ("rx9070,speed=high", "usb2", "short suspend"),
        ("rx9070,fw=stock", "stock", "--enclosures"),
        ("rx9070,supply=sag", "low-supply", "stronger supply"),
        ("rx7900xtx,errors=5%", "usb-errors", "shorter USB cable"),
        ("rx9070,build=april", "old-firmware", "firmware flash"),
        ("rx9070,lanes=1", "narrow-link", "x1, though both ends have x2"),
        ("rx9070,gen=2", "slow-link", "Gen2, though both ends have Gen3"),
    ] {
        expect(&tool, &format!("sim:{spec}"), "warning", code, words);
    }
}

#[test]
fn the_first_silent_hop_is_named() {
    let function = |path: &str, class: u32, retry_ms: u32| {
        format!("[[function]]\npath='{path}'\nid='1234:0001'\nclass={class}\nretry_ms={retry_ms}\n")
    };
    let switch = function("00.0", 0x06_0400, 0) + &function("00.0/00.0", 0x06_0400, 0);
    let tool = Tool::new();
    for (functions, words) in [
        (function("00.0", 0x03_0000, 60_000), "02:00.0, does not answer, though 01:00.0"),
        (
            switch + &function("00.0/00.0/00.0", 0x03_0000, 60_000),
            "04:00.0, does not answer, though 03:00.0",
        ),
    ] {
        tool.write("card.toml", format!("name='mute'\n{functions}"));
        expect(&tool, "sim:card.toml", "broken", "silent-hop", words);
    }
}

#[test]
fn a_served_dock_can_be_off_owned_or_unplugged() {
    let served = Served::new("rx9070");
    let tool = &served.tool;
    tool.ok("-d redir:dock power off");
    expect(tool, "redir:dock", "broken", "slot-off", "usbpci power on");
    assert_eq!(tool.json("-d redir:dock status")["link"]["state"], "off");

    let owner = served.owner();
    expect(tool, "redir:dock", "broken", "held-by-process", "usbpci status");
    drop(owner);
    tool.ok("sim unplug --socket dock");
    expect(tool, "redir:dock", "broken", "not-attached", "sim replug");
}

#[test]
fn a_card_that_another_driver_set_up_is_only_read() {
    let served = Served::new("rx7900xtx");
    let card = served.owner().device(None).unwrap();
    card.map_bar(0, Caching::Uncached).unwrap().write_u32(0, 0xfeed).unwrap();
    let address = card.bars().unwrap()[0].address.unwrap();
    drop(card);

    let writes = served.dock.sim.stats().config_writes;
    assert!(served.tool.ok("-d redir:dock doctor").contains("04:00.0 [1002:744c]"));
    assert_eq!(served.dock.sim.stats().config_writes, writes);
    let mut dword = [0; 4];
    served.dock.sim.peek(address, &mut dword).unwrap();
    assert_eq!(u32::from_le_bytes(dword), 0xfeed);
}

#[test]
fn the_report_has_the_facts_even_when_a_link_is_broken() {
    let tool = Tool::new();
    tool.fails(1, "-d sim:rx9070,link=stuck doctor --report report.json");
    let report: Value = serde_json::from_slice(&tool.read("report.json")).unwrap();
    assert_eq!(report["system"]["usbpci"], env!("CARGO_PKG_VERSION"));
    assert_eq!(report["facts"]["bridge"]["vendor"], "3801");
    assert_eq!(report["facts"]["slot"]["link"]["ltssm"], 0x4c);
    assert!(tool.fails(1, "-d sim:rx9070 doctor --report no/such/file").contains("no/such/file"));
}

#[test]
fn a_switch_with_nothing_behind_it_is_not_a_silent_card() {
    let tool = Tool::new();
    tool.write("switch.toml", include_str!("empty-switch.toml"));
    expect(&tool, "sim:switch.toml", "broken", "empty-switch", "behind any of the switch's ports");
}

#[test]
fn stock_firmware_does_not_end_the_chain() {
    let tool = Tool::new();
    let text = tool.ok("-d sim:rx7900xtx,fw=stock,speed=high doctor");
    for words in ["USB 2", "usbpci reset bridge", "[1002:744c]"] {
        assert!(text.contains(words), "{text}");
    }
    let held = problems(&tool, "sim:rx9070,fw=stock,driver=bound").pop().unwrap();
    assert!(held["code"] == "held-by-driver" && held.to_string().contains("--detach"), "{held}");
    tool.ok("-d sim:rx9070,fw=stock,driver=bound --detach doctor");
    assert_eq!(problems(&tool, "sim:empty,fw=stock").pop().unwrap()["code"], "empty-slot");
}

#[test]
fn a_dock_whose_name_is_blank_is_still_a_dock() {
    let mut code = include_bytes!("../../firmware/usbpci.bin").to_vec();
    while let Some(name) = code.windows(7).position(|bytes| bytes == b"custom ") {
        code[name] = 0;
    }
    let tool = Tool::new();
    tool.write("blank.bin", code);
    expect(&tool, "sim:rx9070,fw=blank.bin", "broken", "no-name", "name cannot be read");
    assert!(tool.fails(1, "-d sim:rx9070,fw=blank.bin up").contains("name cannot be read"));
}

#[test]
fn errors_are_counted_under_a_running_card_and_before_a_broken_link() {
    let served = Served::new("rx9070");
    served.owner().up().unwrap();
    served.dock.sim.inject_after(600, Mishap::Failed);
    expect(&served.tool, "redir:dock", "warning", "usb-errors", "%), with 1 recoveries");
    let codes =
        problems(&served.tool, "sim:empty,errors=5%").into_iter().map(|it| it["code"].clone());
    assert_eq!(Vec::from_iter(codes), ["usb-errors", "empty-slot"]);
}

#[test]
fn a_sleeping_card_is_named_and_woken_whoever_set_it_up() {
    let served = Served::new("rx7900xtx");
    served.owner().up().unwrap();
    // The second time, the tool knows the layout.
    for _ in 0..2 {
        served.dock.sim.inject(Mishap::CardAsleep);
        expect(&served.tool, "redir:dock", "warning", "woken", "04:00.0 was asleep in D3hot");
    }
    assert_eq!(problems(&served.tool, "redir:dock"), [] as [Value; 0]);

    served.tool.ok("-d redir:dock -s 04:00.1 config write 0x54 3 -w 2");
    let writes = served.dock.sim.stats().config_writes;
    expect(&served.tool, "redir:dock", "warning", "asleep", "04:00.1 is asleep in D3hot");
    assert_eq!(served.dock.sim.stats().config_writes, writes);
}

#[test]
fn moved_dma_windows_are_seen_and_put_back() {
    let served = Served::new("pm174x");
    served.tool.ok("-d redir:dock xdata write 0xb26f 0x28");
    expect(&served.tool, "redir:dock", "warning", "windows-moved", "0xb26e held 0828");
    assert_eq!(problems(&served.tool, "redir:dock"), [] as [Value; 0]);
}
