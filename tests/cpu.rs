//! Small programs in machine code, run as firmware images on the simulated chip.
#![cfg(feature = "sim")]

mod support;

use std::time::Duration;

use support::Tool;
use usbpci::sim::Simulator;

const SPIN: &[u8] = &[0x80, 0xFE];

/// Stores a byte in XDATA, in 10 clocks.
fn store(address: u16, value: u8) -> Vec<u8> {
    let [high, low] = address.to_be_bytes();
    vec![0x90, high, low, 0x74, value, 0xF0]
}

fn stores(writes: &[(u16, u8)]) -> Vec<u8> {
    writes.iter().flat_map(|&(address, value)| store(address, value)).collect()
}

/// Boots `parts`, joined, with the register log on. The dock waits 5 s for USB in vain.
fn boot(parts: &[&[u8]]) -> Simulator {
    boot_with("", parts)
}

fn boot_with(keys: &str, parts: &[&[u8]]) -> Simulator {
    let tool = Tool::new();
    tool.write("image.bin", parts.concat());
    let image = tool.dir.path().join("image.bin");
    let dock = Simulator::new(&format!("pm174x,fw={},{keys}", image.display())).unwrap();
    dock.log_register_writes(true);
    dock.power_cycle();
    dock
}

fn rules(dock: &Simulator) -> Vec<&'static str> {
    let mut rules: Vec<_> = dock.violations().iter().map(|violation| violation.rule).collect();
    rules.dedup();
    rules
}

#[test]
fn a_timer_poll_ends_on_time_and_costs_next_to_nothing() {
    let two_seconds = stores(&[(0xCC10, 4), (0xCC12, 0x0F), (0xCC13, 0xA0), (0xCC11, 1)]);
    let poll = [0xE0, 0x30, 0xE1, 0xFC];
    let dock = boot(&[&two_seconds, &poll, &store(0xC620, 2), SPIN]);
    let log = dock.take_register_writes();
    assert_eq!(log[4].to_string(), "0:C620 = 02");
    assert_eq!(log[1].clock - log[0].clock, 10);
    let late = log[4].clock - log[3].clock - 2 * 800_000_000 / 7;
    assert!(late <= 30, "{late}");
    assert!(dock.stats().cpu_clocks < 1_000);
    assert_eq!((dock.attachment(), rules(&dock)), (None, vec![]));
}

#[test]
fn the_timers_other_rates_are_not_half_a_millisecond() {
    let poll = [0xE0, 0x30, 0xE1, 0xFC];
    for (rate, microseconds, rule) in [
        (2, Some(500), "timer-rate"),
        (3, Some(5_000), "timer-rate"),
        (5, Some(500_000), "timer-rate"),
        (0, None, "not-modelled"),
    ] {
        let start = stores(&[(0xCC10, rate), (0xCC13, 100), (0xCC11, 1)]);
        let dock = boot(&[&start, &poll, &store(0xC620, 2), SPIN]);
        let log = dock.take_register_writes();
        let taken = log.get(3).map(|end| (end.clock - log[2].clock) * 7 / 800);
        assert_eq!((taken, rules(&dock)), (microseconds, vec![rule]));
    }
}

/// Stores A in a register, where the log shows it.
const SHOW: &[u8] = &[0x90, 0xC6, 0x20, 0xF0];

fn load(address: u16) -> Vec<u8> {
    let [high, low] = address.to_be_bytes();
    vec![0x90, high, low, 0xE0]
}

fn shown(dock: &Simulator) -> Vec<u8> {
    let log = dock.take_register_writes();
    log.iter().filter(|store| store.address == 0xC620).map(|store| store.value).collect()
}

#[test]
fn loads_follow_code_write_under_one_reading_only() {
    let code_write = [0x75, 0x87, 0x10];
    let program: [&[u8]; 6] =
        [&store(0, 0x11), &code_write, &load(0), &[0x75, 0x87, 0x00], SHOW, SPIN];
    assert_eq!(shown(&boot_with("code-loads=xdata", &program)), [0x11]);
    assert_eq!(shown(&boot_with("code-loads=code", &program)), [0x90]);
}

#[test]
fn a_restart_keeps_code_ram_under_one_reading_only() {
    // It shows 1, and changes itself so as to show 2 and stop.
    let patch = [&[0x75, 0x87, 0x10][..], &stores(&[(4, 2), (6, 0x80), (7, 0xFE)])].concat();
    let pause =
        [&stores(&[(0xCC10, 4), (0xCC12, 0x0F), (0xCC11, 1)])[..], &[0xE0, 0x30, 0xE1, 0xFC]];
    let program: [&[u8]; 6] = [
        &store(0xC620, 1),
        &patch,
        &[0x75, 0x87, 0x00],
        &pause.concat(),
        &stores(&[(0xCC11, 2), (0xCC31, 1)]),
        SPIN,
    ];
    assert_eq!(shown(&boot_with("restart=keeps", &program)), [1, 2]);
    assert_eq!(shown(&boot_with("restart=reloads", &program)), [1, 1, 1]);
}

#[test]
fn the_spi_controller_takes_both_spellings_of_a_format_and_minds_a_race() {
    let set_up = stores(&[(0xC805, 2), (0xC8A6, 4), (0xC8A3, 0x10)]);
    let wait = [0xE0, 0x20, 0xE0, 0xFC];
    let run = |opcode, format, before: &[u8]| {
        let start = stores(&[(0xC8AA, opcode), (0xC8AC, format), (0xC8A9, 1)]);
        let dock = boot(&[&set_up, before, &start, &wait, &load(0x7004), SHOW, SPIN]);
        (shown(&dock)[0], rules(&dock))
    };
    // The serial number in the configuration starts with S, and the flash's ID is 85 40 12.
    for (opcode, format, byte) in [(3, 3, b'S'), (3, 7, b'S'), (0x9F, 0, 0x40), (0x9F, 4, 0x40)] {
        assert_eq!(run(opcode, format, &[]), (byte, vec![]));
    }
    assert_eq!(run(3, 2, &[]).1, ["spi-settings"]);
    assert_eq!(run(3, 7, &store(0x7000, 0xFF)).1, ["spi-buffer-race"]);
}

#[test]
fn usb_attaches_with_cc28_at_zero_and_ignored_events_are_a_violation() {
    let dock = boot(&[&store(0x9002, 0xE0), &load(0xCC28), SHOW, SPIN]);
    assert_eq!(shown(&dock), [0]);
    dock.clock().sleep(Duration::from_secs(30));
    let ignored = Vec::from_iter(dock.violations().iter().map(|v| v.detail[..4].to_owned()));
    assert_eq!(ignored, ["91D1", "9300", "9301", "9302", "9096", "90E2"]);
    assert_eq!(rules(&dock), ["link-event-ignored"]);

    let older = boot_with("build=april", &[&store(0x9002, 0xE0), SPIN]);
    older.clock().sleep(Duration::from_secs(30));
    assert_eq!(older.violations().len(), ignored.len() - 1, "all but 9302");
}

#[test]
fn usb_events_interrupt_until_they_are_acknowledged() {
    // The routine acknowledges the link's event only on its third entry.
    let vectors = [0x02, 0x00, 0x13];
    let routine =
        [&store(0xC620, 2)[..], &[0x08, 0xB8, 0x03, 0x05, 0x90, 0x93, 0x00, 0xE0, 0xF0, 0x32]];
    let usb_on = stores(&[(0xC800, 0x01), (0x9002, 0xE0), (0xCC30, 0x00)]);
    let dock = boot(&[&vectors, &routine.concat(), &usb_on, &[0x75, 0xA8, 0x81], SPIN]);
    let log = dock.take_register_writes();
    let after_start: Vec<_> = log[3..].iter().map(ToString::to_string).collect();
    assert_eq!(after_start, ["0:C620 = 02", "0:C620 = 02", "0:C620 = 02", "0:9300 = 04"]);
}

#[test]
fn writes_may_be_posted_no_faster_than_the_field_firmware_does() {
    let header = stores(&[(0xB213, 1), (0xB210, 0x40), (0xB217, 0x0F)]);
    let go = store(0xB254, 0x0F);
    for (clocks, broken) in [(122, vec![]), (121, vec!["posted-too-fast"])] {
        let dock = boot(&[&header, &go, &vec![0; clocks - 10], &go, SPIN]);
        assert_eq!((dock.stats().tlps, rules(&dock)), (4, broken));
    }
}

#[test]
fn a_program_gone_wrong_is_a_violation() {
    let endless_counter = [0xD8, 0xFE, 0xD9, 0xFC, 0xDA, 0xFA, 0xDB, 0xF8, 0x80, 0xF6];
    let unknown_bank = [0x75, 0x93, 0x02, 0xE0, 0x80, 0xFE];
    let cases: [(&[u8], &str); 4] = [
        (&[0x00, 0xA5], "illegal-opcode"),
        (&[0x00], "wild-jump"),
        (&unknown_bank, "unknown-bank"),
        (&endless_counter, "cpu-runaway"),
    ];
    for (code, rule) in cases {
        let dock = boot(&[code]);
        dock.clock().sleep(Duration::from_secs(1));
        assert_eq!(rules(&dock), [rule]);
    }
}

#[test]
fn the_tool_shows_the_uart_and_refuses_a_broken_image() {
    let tool = Tool::new();
    let greeting = stores(&b"hello\n".map(|byte| (0xC001, byte)));
    tool.write("hello.bin", [&greeting, SPIN].concat());
    assert!(tool.fails(1, "-v -d sim:empty,fw=hello.bin status").contains("uart: hello"));
    assert!(!tool.fails(1, "-d sim:empty,fw=hello.bin status").contains("uart"));

    tool.write("cut.hex", ":03000000020003F8\n");
    let refusal = tool.run("-d sim:empty,fw=cut.hex status");
    assert!(!refusal.status.success());
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("cut.hex: not a firmware image"));
}
