//! Exact counts and modelled times. `--nocapture` shows the figures.

use std::time::Duration;

use usbpci::Caching;
use usbpci::dma::CopyOptions;

use crate::driver::{copier, rearming};
use crate::host::{BAR, Host};
use crate::support::{Dock, Tool, noise};

/// 1.1 times what tinygrad's firmware takes on this CPU; see src/sim/README.md.
const MOST_CLOCKS: [f64; 2] = [1.1 * 124.1, 1.1 * 248.3];
const LEN: usize = 16 << 10;

#[test]
fn the_traces_stay_within_their_budgets() {
    for (trace, transfers, waits) in [("kernel-launch", 100, 30), ("gpu-boot", 2200, 850)] {
        let tool = Tool::new();
        let path = format!("{}/workloads/{trace}.trace", env!("CARGO_MANIFEST_DIR"));
        tool.write("trace", std::fs::read(path).unwrap());
        let report = tool.json("-d sim:rx9070,fw=usbpci replay trace");
        println!("{trace}: {report}");
        let count = |key: &str| report[key].as_u64().unwrap();
        assert!(count("transfers") <= transfers && count("waits") <= waits, "{report}");
        assert_eq!(count("violations"), 0);
    }
}

fn clocks_a_dword(dock: &usbpci::sim::Simulator, work: impl FnOnce()) -> f64 {
    let before = dock.stats().cpu_clocks;
    work();
    dock.clock().sleep(Duration::from_millis(1));
    (dock.stats().cpu_clocks - before) as f64 / (LEN / 4) as f64
}

#[test]
fn the_loops_keep_up_with_the_field_firmware() {
    let mut data = noise(1, LEN);
    let mut host = Host::with_drive("fw=usbpci");
    let sim = host.dock.clone();
    let streams = [
        clocks_a_dword(&sim, || host.write_stream(BAR, &data)),
        clocks_a_dword(&sim, || drop(host.read_stream(BAR, LEN))),
    ];
    host.broke(&[]);
    let dock = Dock::new("pm174x,fw=usbpci");
    let bar = dock.device().map_bar(0, Caching::Uncached).unwrap();
    let lists = [
        clocks_a_dword(&dock.sim, || bar.write(0, &data).and_then(|()| bar.flush()).unwrap()),
        clocks_a_dword(&dock.sim, || bar.read(0, &mut data).unwrap()),
    ];
    println!("clocks a dword written and read: streams {streams:.1?}, lists {lists:.1?}");
    for [write, read] in [streams, lists] {
        assert!(write <= MOST_CLOCKS[0] && read <= MOST_CLOCKS[1], "{write}, {read}");
    }
}

#[test]
fn self_rearm_reaches_nine_tenths_of_the_wire() {
    let dock = Dock::new("rx9070,fw=usbpci,early-data=held");
    let device = rearming(&dock);
    let (mut copier, data) = (copier(&*device, CopyOptions::default()), vec![0x5a; 64 << 20]);
    let start = device.clock().now();
    copier.write(0, &data).unwrap();
    let rate = data.len() as f64 / (device.clock().now() - start).as_secs_f64() / 1e6;
    println!("64 MiB with self re-arm: {rate:.1} MB/s");
    assert!(rate >= 0.9 * 700.0, "{rate}");
}
