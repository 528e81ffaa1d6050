//! Request F2, and the card's windows.

use std::time::Duration;

use usbpci::usb::{Fault, Operation, Pipe, Request};

use crate::host::{BAR, Host, control, pattern};

const SRAM: u64 = 0x20_0000;
const COMPLETION: u64 = 0x82_200C;
const STATUS: u16 = 0xC450;
const HALF: usize = 256 << 10;

#[test]
fn an_upload_fills_its_slots_and_scribbles_on_the_submission_queue() {
    for speed in ["high", "super+"] {
        let mut host = Host::with_drive(&format!("speed={speed}"));
        let data = pattern(33 * 512, 1);
        host.command(0xF2, 33, 0x0203);
        assert_eq!(host.byte(STATUS), 2);
        host.bulk_out(&data).unwrap();
        assert_eq!(host.byte(STATUS), 0);
        let mut seen = vec![0; data.len() + 1];
        assert!(host.dock.card_read(SRAM + 0xC000, &mut seen));
        assert_eq!((&seen[..data.len()], seen[data.len()]), (&data[..], 0));
        assert!(host.byte(0xA000) != 0 && host.byte(0xA7FF) != 0 && host.byte(0xA800) == 0);
        host.broke(&[]);
    }
}

#[test]
fn an_upload_runs_at_the_speed_of_the_wire_beside_control_requests() {
    let mut host = Host::new("empty");
    host.command(0xF2, 1024, 0x2000);
    let time = host.time(|host| {
        host.submit(Request::BulkOut, &[1; 2 * HALF]);
        assert_eq!(host.byte(STATUS), 2);
        host.reap(Pipe::BulkOut).unwrap();
    });
    assert_eq!(time.as_micros(), 100 + 2 * HALF as u128 / 700);
    host.broke(&[]);
}

#[test]
fn under_hazards_data_is_late_until_the_engine_is_idle() {
    let mut host = Host::new("empty,hazards=on");
    let mut late = 0;
    for round in 1..20 {
        host.command(0xF2, 1, 0x0100);
        host.bulk_out(&[round; 512]).unwrap();
        late += u32::from(host.byte(0xF000) != round);
        while host.byte(STATUS) != 0 {}
        assert_eq!(host.byte(0xF1FF), round);
    }
    assert!(late > 0);
    host.broke(&[]);
}

#[test]
fn an_early_rearm_loses_leading_sectors_only_under_hazards_and_the_card_must_check() {
    for (keys, checks, rules, intact) in [
        ("", false, &["early-rearm"][..], true),
        ("strict=off", false, &[], true),
        ("hazards=on", true, &[], false),
    ] {
        let mut host = Host::with_drive(keys);
        let data = pattern(2 * HALF, 2);
        for (slots, half) in [0x1000, 0x1010].into_iter().zip(data.chunks(HALF)) {
            host.command(0xF2, 512, slots);
            host.submit(Request::BulkOut, half);
        }
        assert!(host.reap(Pipe::BulkOut).is_ok() && host.reap(Pipe::BulkOut).is_ok());
        host.sleep(Duration::from_millis(1));
        let sram = host.dock.sram();
        assert_eq!(sram == data, intact, "{keys}");
        assert_eq!(host.dock.stats().lost_starts, u64::from(!intact));
        assert!(sram[..HALF] == data[..HALF] && sram[HALF + 1024..] == data[HALF + 1024..]);
        assert!(host.dock.card_read(SRAM, &mut [0; 512]));
        assert!(!checks || host.dock.card_read(SRAM + HALF as u64, &mut [0; 4]));
        assert!(host.dock.card_read(SRAM + HALF as u64, &mut [0; 512]));
        host.broke(rules);
    }
}

#[test]
fn a_download_needs_the_cards_write_after_arming() {
    let mut host = Host::with_drive("");
    let data = pattern(65 * 512, 3);
    assert!(host.dock.card_write(SRAM, &data) && host.dock.card_write(COMPLETION, &[0; 4]));
    host.command(0xF2, 0x8000 | 65, 0x0300);
    host.write(0xB80C, 0);
    assert_eq!(host.bulk_in(data.len()), Err(Fault::Cancelled));
    host.dock.card_write(COMPLETION, &[0; 4]);
    assert_eq!(host.bulk_in(data.len()).unwrap(), data);
    assert_eq!(host.byte(STATUS), 0);
    host.broke(&[]);
}

#[test]
fn only_set_configuration_frees_an_abandoned_engine_and_not_in_april() {
    for (build, status) in [("august", 0), ("april", 2)] {
        let mut host = Host::new(&format!("empty,build={build}"));
        host.command(0xF2, 1, 0);
        host.usb.perform(Operation::ClearHalt(Pipe::BulkOut)).unwrap();
        host.usb.perform(Operation::SelectSetting).unwrap();
        assert_eq!(host.byte(STATUS), 2);
        host.usb.perform(Operation::Configure).unwrap();
        assert_eq!(host.byte(STATUS), status);
    }
}

#[test]
fn a_read_tears_when_the_card_writes_during_it() {
    let mut host = Host::with_drive("");
    host.submit(control(0xC0, 0xE4, 0xA800, 0, 255), &[]);
    host.sleep(Duration::from_micros(70));
    host.dock.card_write(0x82_0800, &[1; 255]);
    let bytes = host.reap(Pipe::Control).unwrap();
    assert_eq!((bytes[0], bytes[254]), (0, 1));
}

#[test]
fn unproven_uses_are_violations() {
    for (value, index, rule) in
        [(33, 0x0100, "sram-range"), (1, 0x021F, "sram-range"), (0x8001, 0x0101, "download-slot")]
    {
        let mut host = Host::new("empty");
        host.command(0xF2, value, index);
        host.broke(&[rule]);
    }
    let mut host = Host::with_drive("");
    host.command(0xF2, 1, 0);
    host.bulk_out(&[0; 100]).unwrap();
    host.dock.card_write(0x82_0000, &[0; 4]);
    host.dock.card_write(SRAM + 0x7_FFFE, &[0; 4]);
    host.broke(&["sram-length", "dma-in-engine-page", "dma-outside-windows"]);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn a_live_card_gets_real_time_to_copy_and_release_a_download() {
    const EDU_BUFFER: u64 = 0x4_0000;
    fn start_copy(host: &mut Host, from: u64, to: u64, len: u64) {
        let command = if from == EDU_BUFFER { 3 } else { 1 };
        for (register, value) in [(0x80, from), (0x88, to), (0x90, len), (0x98, command)] {
            host.f0(0x40, 0, BAR + register, value as u32);
        }
    }
    fn finish_copy(host: &mut Host) {
        let idle = host.usb.clock().poll(Duration::from_secs(10), || {
            host.f0(0x00, 0, BAR + 0x98, 0);
            Ok((host.completion()[0] & 1 == 0).then_some(()))
        });
        assert!(idle.unwrap().is_some());
    }
    let mut host = Host::with_card("qemu-edu");
    let data = pattern(1024, 4);
    host.command(0xF2, 2, 0x0101);
    host.bulk_out(&data).unwrap();
    for (from, to) in [(SRAM + 0x4000, EDU_BUFFER), (EDU_BUFFER, SRAM)] {
        start_copy(&mut host, from, to, 1024);
        finish_copy(&mut host);
    }
    host.command(0xF2, 0x8002, 0x0100);
    start_copy(&mut host, EDU_BUFFER, COMPLETION, 4);
    assert_eq!(host.bulk_in(1024).unwrap(), data);
    host.broke(&[]);
}
