use super::*;

#[test]
fn tinygrads_set_up_works_and_is_tolerated() {
    let mut host = Host::new("rx7900xtx");
    host.fabric.set_strict(false);
    host.open_bridges(4);
    host.set(AMD_GPU + 0x24, LOW as u32);
    host.set(AMD_GPU + 4, 7);
    host.set(AMD_GPU + 0x208, 15 << 8);
    host.place(AMD_GPU + 0x10, HIGH);
    for address in [LOW + 0x7_0000, HIGH + (32 << 30) - 4] {
        host.send(0x60, 0xf, address, 0x1234_5678);
        assert_eq!(data(host.send(0x20, 0xf, address, 0)), 0x1234_5678);
    }
    assert!(host.fabric.card_write(0, SRAM, b"up", &mut host.chip));
    host.broke(&[]);
    assert_eq!(host.fabric.config_writes(), 29);
}

#[test]
fn config_requests_follow_the_bus_numbers() {
    let mut host = Host::new("a750");
    assert_eq!(host.probe(at(1, 0, 0)), UNSUPPORTED);
    host.broke(&["unrouted-bus"]);
    for (bridge, buses) in [(0, 0x09_0500), (at(5, 0, 0), 0x09_0605), (at(6, 0, 0), 0x09_0706)] {
        host.set(bridge + 0x18, buses);
    }
    host.set(at(7, 1, 0) + 0x18, 0x09_0907);
    host.set(at(7, 4, 0) + 0x18, 0x08_0807);
    assert_eq!(host.get(at(9, 0, 0)), 0x56a1_8086);
    assert_eq!(host.get(at(8, 0, 0) + 8) >> 8, 0x04_0300);
    host.broke(&[]);

    host.set(at(7, 4, 0) + 0x18, 0x09_0807);
    host.probe(at(9, 0, 0));
    host.broke(&["overlap"]);
    host.set(0x18, 0x08_0500);
    assert_eq!(host.probe(at(9, 0, 0)), UNSUPPORTED);
    host.broke(&["unrouted-bus"]);
}

#[test]
fn absent_targets_fail_in_both_ways() {
    for (absent, expected) in [
        ("MIXED", [UNSUPPORTED, Answer::Lost, UNSUPPORTED]),
        ("unsupported", [UNSUPPORTED; 3]),
        ("lost", [Answer::Lost; 3]),
    ] {
        let mut host = Host::open("rx9070", &[("absent", absent)]).unwrap();
        host.open_bridges(4);
        assert_eq!([at(1, 1, 0), at(3, 1, 0), at(4, 0, 2)].map(|a| host.probe(a)), expected);
        host.broke(&[]);
    }
    assert!(Host::open("rx9070", &[("absent", "ones")]).is_err());
}

#[test]
fn probing_where_no_device_can_be_is_recorded() {
    let mut host = Host::with_gpu();
    assert_eq!(host.get(at(0, 31, 0)), 0x2464_1b21);
    host.broke(&["impossible-probe"]);
    for place in [at(0, 0, 1), at(2, 1, 0), at(2, 0, 1), at(4, 1, 0), at(1, 2, 1)] {
        assert_eq!(host.probe(place), UNSUPPORTED);
        host.broke(&["impossible-probe"]);
    }
}

#[test]
fn malformed_requests_are_recorded() {
    let mut host = Host::with_gpu();
    for (format_type, enables, address, rule) in [
        (0x04, 0xf, SLOT, "request-type"),
        (0x05, 0xf, 0, "request-type"),
        (0x02, 0xf, 0x1000, "request-type"),
        (0x05, 0xf, SLOT + 0x1000, "reserved-address-bits"),
        (0x20, 0xf, LOW, "long-header"),
        (0x00, 0xf, HIGH + LOW, "short-header"),
        (0x00, 0x5, LOW, "byte-enables"),
        (0x00, 0x0, LOW, "byte-enables"),
        (0x40, 0xff, LOW, "byte-enables"),
        (0x00, 0xf, LOW + 1, "unaligned-address"),
    ] {
        host.send(format_type, enables, address, 0);
        host.broke(&[rule]);
    }
}

#[test]
fn memory_needs_every_window_and_enable() {
    for (register, closed) in [
        (4, 4),
        (at(1, 0, 0) + 0x28, 9),
        (at(3, 0, 0) + 4, 4),
        (AMD_GPU + 4, 4),
        (AMD_GPU + 0x54, 3),
    ] {
        let mut host = Host::with_gpu();
        host.write(HIGH, 1);
        let open = host.get(register);
        host.set(register, closed);
        host.write(HIGH, 2);
        assert_eq!(host.try_read(HIGH), UNSUPPORTED);
        host.broke(&["unclaimed-address"; 2]);
        host.set(register, open);
        assert_eq!(host.read(HIGH), 1);
    }
}

#[test]
fn a_stream_stops_at_the_end_of_its_bar() {
    let mut host = Host::with_gpu();
    host.write(HIGH + (1 << 28) - 4, 1);
    host.write(HIGH + (1 << 28), 2);
    assert_eq!(host.read(HIGH), 0);
    assert_eq!(host.read(LOW + (1 << 20) - 4), 0);
    assert_eq!(host.try_read(LOW + (1 << 20)), UNSUPPORTED);
    host.broke(&["unclaimed-address"]);
}

#[test]
fn overlapping_bars_are_recorded_where_they_overlap() {
    let mut host = Host::with_gpu();
    host.set(at(4, 0, 1) + 0x10, LOW as u32 + 0x4000);
    host.set(at(4, 0, 1) + 4, 2);
    host.read(LOW + 0x3ffc);
    host.broke(&[]);
    host.read(LOW + 0x4000);
    host.read(LOW + 0x8000);
    host.broke(&["overlap"]);
}

#[test]
fn byte_enables_select_lanes_and_the_log_keeps_order() {
    let mut host = Host::with_gpu();
    host.fabric.poke(LOW + 8, &[1, 2, 3, 4]).unwrap();
    host.fabric.log_accesses(true);
    host.send(0x40, 0b0110, LOW + 8, 0xddcc_bbaa);
    let answer = host.send(0x00, 0b1100, LOW + 8, 0);
    assert_eq!(answer, Answer::Completion { status: 0, byte_count: 2, data: Some(0x04cc_a5a5) });
    let log = host.fabric.take_accesses();
    let log: Vec<_> = log.iter().map(|a| (a.is_write, a.bar, a.offset, a.data)).collect();
    assert_eq!(log, [(true, 5, 8, 0x00cc_bb00), (false, 5, 8, 0x04cc_0000)]);
    let mut bytes = [0; 4];
    host.fabric.peek(LOW + 8, &mut bytes).unwrap();
    assert_eq!(bytes, [1, 0xbb, 0xcc, 4]);
    assert!(host.fabric.peek(LOW + (1 << 20) - 3, &mut bytes).is_err());
    host.broke(&[]);
}

#[test]
fn losing_the_link_resets_the_card_but_not_the_chip() {
    let mut host = Host::with_gpu();
    let link_active = |host: &mut Host| host.get(at(1, 0, 0) + 0x90) >> 29 & 1;
    assert_eq!(link_active(&mut host), 1);
    host.fabric.set_link(false);
    assert_eq!((host.probe(SLOT), host.try_read(LOW)), (Answer::Lost, Answer::Lost));
    assert_eq!(link_active(&mut host), 0);
    host.fabric.set_link(true);
    assert_eq!(host.get(SLOT + 0x18), 0);
    host.fabric.reset_ports();
    assert_eq!(host.get(0x18), 0);
    host.broke(&[]);
}
