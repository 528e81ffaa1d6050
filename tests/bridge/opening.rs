//! Opening a dock that somebody else has used.

use std::time::Duration;

use usbpci::asm24::{Bank, Bridge, RecoveryStep};
use usbpci::device::Reset;
use usbpci::sim::Mishap;
use usbpci::{Caching, ErrorKind};

use crate::support::{CARDS, Dock, Tool};

/// What `bar read` does, on the card's first memory BAR.
fn open_and_read(dock: &Dock) -> u64 {
    let device = dock.device();
    let bar = device.bars().unwrap().into_iter().find(|bar| bar.address.is_some()).unwrap();
    device.map_bar(bar.index, Caching::Uncached).unwrap().read_u64(0).unwrap()
}

#[test]
fn a_read_from_a_running_card_takes_25_transfers_at_most_with_the_opening() {
    let ours = ["rx7900xtx", "pm174x"].map(|card| format!("{card},fw=usbpci"));
    for spec in CARDS.iter().map(|card| format!("{card},fw=field")).chain(ours) {
        let dock = Dock::new(&spec);
        dock.bridge().up().unwrap();
        let transfers = dock.transfers(|| assert_eq!(open_and_read(&dock), 0));
        assert!(transfers <= 25, "{spec}: {transfers}");
    }
}

#[test]
fn an_open_notices_whatever_has_happened_since_the_last() {
    let changes: [fn(&Dock); 9] = [
        |dock| dock.sim.power_cycle(),
        |dock| dock.sim.inject(Mishap::CardReset),
        |dock| dock.sim.inject(Mishap::CardAsleep),
        |dock| dock.sim.inject(Mishap::DecodingOff),
        |dock| dock.sim.inject(Mishap::ForwardingOff),
        |dock| dock.bridge().power_off().unwrap(),
        |dock| dock.device().reset(Reset::Bus).unwrap(),
        |dock| {
            dock.sim.unplug();
            dock.sim.replug();
        },
        |dock| {
            // Another program, which does not share our cache.
            let mut options = dock.options();
            options.layout_cache = None;
            let bridge = Bridge::open(dock.sim.connect(), options).unwrap();
            bridge.device(None).unwrap().resize_bar(0, 256 << 20).unwrap();
        },
    ];
    for firmware in ["field", "usbpci"] {
        let dock = Dock::new(&format!("rx7900xtx,fw={firmware}"));
        let layout = dock.bridge().up().unwrap();
        let base = layout.main_function().unwrap().bars[0].address.unwrap();
        for (change, value) in changes.iter().zip(1_u64..) {
            change(&dock);
            let device = dock.device();
            dock.sim.poke(base + (1 << 30), &value.to_le_bytes()).unwrap();
            let memory = device.map_bar(0, Caching::Uncached).unwrap();
            assert_eq!(memory.read_u64(1 << 30).unwrap(), value, "{firmware}");
        }
    }
}

#[test]
fn dma_windows_that_were_moved_are_put_back() {
    for firmware in ["field", "usbpci"] {
        let dock = Dock::new(&format!("pm174x,fw={firmware}"));
        let bridge = dock.bridge();
        assert_eq!(bridge.recoveries().total(), 0);
        // As the NVIDIA port of tinygrad leaves them.
        bridge.write_xdata(Bank::Main, 0xb267, &[0x08]).unwrap();
        bridge.write_xdata(Bank::Main, 0xb26f, &[0x28]).unwrap();
        drop(bridge);

        let bridge = dock.bridge();
        let cause = bridge.recoveries().cause_of(RecoveryStep::DmaWindowsRestored).cloned();
        assert!(cause.unwrap().message().contains("XDATA 0xb26e held 0828, not 0822"));
        bridge.up().unwrap();
        assert!(dock.sim.card_write(0x82_2000, &[1; 4]));
        drop(bridge);
        assert_eq!(dock.bridge().recoveries().total(), 0);
    }
}

#[test]
fn a_scan_that_found_no_endpoint_is_not_remembered() {
    let tool = Tool::new();
    let port =
        |path| format!("[[function]]\npath = '{path}'\nid = '1b21:1184'\nclass = 0x060400\n");
    tool.write("switch.toml", port("00.0") + &port("00.0/01.0"));
    let dock = Dock::new(tool.dir.path().join("switch.toml").to_str().unwrap());
    let bridge = dock.bridge();
    for _ in 0..2 {
        let writes = dock.sim.stats().config_writes;
        let error = bridge.device(None).map(drop).unwrap_err();
        assert!(error.message().contains("nothing was found behind any of its ports"), "{error}");
        assert!(dock.sim.stats().config_writes > writes);
    }
    assert_eq!(std::fs::read_dir(dock.options().layout_cache.unwrap()).unwrap().count(), 0);
}

#[test]
fn a_link_that_is_down_is_blamed_on_the_right_thing() {
    let tool = Tool::new();
    for (arguments, words) in [
        ("supply=fault", "the supply signals a fault, at 0."),
        ("supply=off", "the 12 V supply reads 0."),
        ("link=slow --link-timeout 0", "did not wait for it; raise --link-timeout"),
        ("link=slow --link-timeout 1", "waited only 1s for it; raise --link-timeout"),
    ] {
        let error = tool.fails(1, &format!("-d sim:rx7900xtx,{arguments} up"));
        assert!(error.contains(words) && !error.contains("seat"), "{error}");
    }
}

#[test]
fn a_link_that_is_coming_back_sends_nobody_to_the_hardware() {
    let dock = Dock::new("rx7900xtx");
    let bridge = dock.bridge();
    let memory = bridge.device(None).unwrap().map_bar(0, Caching::Uncached).unwrap();
    dock.sim.inject(Mishap::LinkLoss(Duration::from_secs(1)));
    for error in [memory.read_u32(0).unwrap_err(), bridge.link().unwrap().require_up().unwrap_err()]
    {
        assert_eq!(error.kind(), ErrorKind::LinkDown);
        assert_eq!(error.advice(), Some("run `usbpci up`, which waits for the link"));
    }
    bridge.up().unwrap();
}

#[test]
fn a_64_bit_access_is_two_and_the_features_say_so() {
    let dock = Dock::new("rx7900xtx");
    let device = dock.device();
    assert!(!device.features().whole_64_bit_accesses);
    dock.sim.log_accesses(true);
    device.map_bar(5, Caching::Uncached).unwrap().write_u64(8, 2 << 32 | 1).unwrap();
    device.flush().unwrap();
    let seen = Vec::from_iter(dock.sim.take_accesses().iter().map(|it| (it.offset, it.data)));
    assert_eq!(seen, [(8, 1), (12, 2)]);
}
