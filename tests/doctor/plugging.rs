use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::Value;
use usbpci::Caching;

use crate::running::Running;
use crate::served::Served;
use crate::support::noise;

#[test]
fn watch_prints_a_line_of_json_for_each_plugging() {
    let served = Served::new("rx9070");
    let watcher = Running::start(&served.tool, "-d redir:dock list --watch --json");
    let expect = |event: &str| {
        let line = watcher.line();
        let json: Value = serde_json::from_str(&line).unwrap();
        assert!(json["event"] == event && json["vendor"] == "3801", "{line}");
    };
    expect("attached");
    served.tool.ok("sim unplug --socket dock");
    expect("detached");
    served.tool.ok("sim replug --socket dock");
    expect("attached");
}

#[test]
fn status_works_beside_a_busy_owner() {
    let served = Served::new("rx7900xtx");
    let memory = served.owner().device(None).unwrap().map_bar(0, Caching::Uncached).unwrap();
    let is_done = AtomicBool::new(false);
    let outputs = thread::scope(|scope| {
        scope.spawn(|| {
            for seed in (0..).take_while(|&seed| seed == 0 || !is_done.load(Relaxed)) {
                let (sent, mut seen) = (noise(seed, 4096), vec![0; 4096]);
                memory.write(0, &sent).and_then(|()| memory.read(0, &mut seen)).unwrap();
                assert!(seen == sent);
            }
        });
        let outputs = [(); 3].map(|()| served.tool.run("-d redir:dock status --json"));
        is_done.store(true, Relaxed);
        outputs
    });
    for output in outputs {
        let status: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(status["link"]["state"], "up");
        assert!(status["power"]["millivolts"].as_u64().unwrap() > 9000);
    }
    assert!(served.tool.fails(1, "-d redir:dock up").contains("another process"));
}

#[test]
fn atx_switches_the_supply_with_the_slot() {
    let served = Served::new("rx9070,supply=atx");
    let tool = &served.tool;
    let is_supplied =
        || tool.json("-d redir:dock status")["power"]["millivolts"].as_u64() > Some(9000);
    assert!(!is_supplied());
    assert_eq!(tool.json("-d redir:dock power on --atx")["link"]["state"], "up");
    tool.ok("-d redir:dock power off");
    assert!(is_supplied());
    assert_eq!(tool.json("-d redir:dock power off --atx")["link"]["state"], "off");
    assert!(!is_supplied());
}
