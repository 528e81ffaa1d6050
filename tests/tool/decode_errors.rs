//! Captures of the field firmware's requests while USB errors strike them.

use std::fs::File;
use std::time::Duration;

use usbpci::Caching;
use usbpci::asm24::Bridge;
use usbpci::sim::Mishap;
use usbpci::usb::Capture;

use crate::capture_formats::{self as formats, Urb};
use crate::support::{Dock, Tool, noise};

/// Whether a dword was written, its offset, and what was written.
type Dword = (bool, u64, Option<u32>);

fn decoded(tool: &Tool, name: &str) -> Vec<Dword> {
    let mut dwords = Vec::new();
    for line in tool.ok(&format!("decode {name} --json")).lines() {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        if event["space"] == "bar5" {
            let [offset, len] = ["offset", "length"].map(|key| event[key].as_u64().unwrap());
            let data = hex::decode(event["data"].as_str().unwrap()).unwrap();
            let is_write = event["verb"] == "write";
            let value = |at: u64| u32::from_le_bytes(*data[at as usize..].first_chunk().unwrap());
            dwords.extend(
                (0..len).step_by(4).map(|at| (is_write, offset + at, is_write.then(|| value(at)))),
            );
        }
    }
    dwords
}

/// Whether a bulk transfer is submitted while a request is still open.
fn has_paired_stream(urbs: &[Urb]) -> bool {
    urbs.windows(2)
        .any(|pair| !pair[0].setup.is_empty() && pair[1].is_submission && !pair[1].is_control)
}

#[test]
fn what_is_sent_again_after_an_error_shows_once() {
    let (tool, dock) = (Tool::new(), Dock::new("rx9070,fw=field"));
    let file = File::create(tool.dir.path().join("run.pcap")).unwrap();
    let capture = Capture::new(dock.sim.connect(), file).unwrap();
    let bridge = Bridge::open(Box::new(capture), dock.options()).unwrap();
    let registers = bridge.device(None).unwrap().map_bar(5, Caching::Uncached).unwrap();
    dock.sim.log_accesses(true);

    use Mishap::{Cut, Failed, Short, Stalled, Unacknowledged};
    let mut struck = 0;
    for mishap in [Failed, Cut, Unacknowledged, Short, Stalled] {
        for len in [4, 64, 4096] {
            // A repeated value at one address must not pass for a resent one.
            for is_write in [true, true, false, true] {
                for transfer in 0..3 {
                    let (before, mut data) = (dock.sim.stats().mishaps, noise(1, len));
                    dock.sim.inject_after(transfer, mishap);
                    while dock.sim.stats().mishaps == before {
                        match is_write {
                            true => registers.write(0x1000, &data).unwrap(),
                            false => registers.read(0x1000, &mut data).unwrap(),
                        }
                    }
                    struck += 1;
                }
            }
        }
    }
    drop((registers, bridge));
    assert_eq!(dock.sim.stats().mishaps, struck);

    dock.sim.clock().sleep(Duration::from_millis(1));
    let seen = dock.sim.take_accesses().into_iter().filter(|it| it.bar == 5);
    let seen =
        Vec::from_iter(seen.map(|it| (it.is_write, it.offset, it.is_write.then_some(it.data))));
    let urbs = formats::read(&tool.read("run.pcap"));
    assert!(has_paired_stream(&urbs));
    tool.write("windows.pcap", formats::windows(&urbs, false));
    for name in ["run.pcap", "windows.pcap"] {
        let found = decoded(&tool, name);
        let first_difference = found.iter().zip(&seen).position(|(found, seen)| found != seen);
        assert_eq!((first_difference, found.len()), (None, seen.len()), "{name}");
    }
}
