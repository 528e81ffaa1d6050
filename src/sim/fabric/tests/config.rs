use std::fmt::Write;
use std::process::Command;

use super::*;

#[test]
fn bars_and_the_rom_size_as_the_card_says() {
    let mut host = Host::new("rtx3090");
    host.open_bridges(2);
    let masks = [0x10, 0x14, 0x18, 0x1c, 0x20, 0x24, 0x30].map(|offset| {
        host.set(SLOT + offset, !0);
        host.get(SLOT + offset)
    });
    assert_eq!(masks, [0xff00_0000, 0xf000_000c, !0, 0xfe00_000c, !0, 0xffff_ff81, 0xfff8_0001]);
    assert_eq!(host.get(SLOT + 0x0c) >> 16, 0x80);
    host.set(SLOT + 0x30, LOW as u32 | 1);
    host.set(SLOT + 4, 2);
    assert_eq!(host.read(LOW), 0xaa55);
    host.write(LOW, 0);
    host.broke(&["rom-write"]);
}

#[test]
fn read_only_and_write_one_to_clear_bits() {
    let mut host = Host::with_gpu();
    host.set(AMD_GPU, 0);
    assert_eq!(host.get(AMD_GPU), 0x744c_1002);
    host.send(0x45, 0b0010, AMD_GPU + 4, !0);
    assert_eq!(host.get(AMD_GPU + 4), 0x0010_0506);

    host.try_read(LOW + (1 << 20));
    let control = at(3, 0, 0) + host.capability(at(3, 0, 0), 0x10) + 8;
    host.set(control, 0x2810);
    assert_eq!(host.get(control), 0x0008_2810);
    host.set(control, 0x0008_2810);
    assert_eq!(host.get(control), 0x2810);
}

#[test]
fn the_rtx3090_resizes_its_second_entry_in_an_unsorted_list() {
    let mut host = Host::new("rtx3090");
    host.open_bridges(2);
    let next = |&offset: &u64| Some(u64::from(host.get(SLOT + offset) >> 20)).filter(|&n| n != 0);
    let list: Vec<_> = std::iter::successors(Some(0x100), next).collect();
    assert_eq!(list, [0x100, 0x250, 0x258, 0x128, 0x420, 0x600, 0x900, 0xbb0, 0xc1c, 0xd00, 0xe00]);
    let entries = [4, 8, 12, 16, 20, 24].map(|offset| host.get(SLOT + 0xbb0 + offset));
    assert_eq!(entries, [0x100, 0x460, 0xf_fc00, 0x801, 0x200, 0x503]);

    host.set(SLOT + 0xbc0, 15 << 8);
    host.place(SLOT + 0x14, !0);
    assert_eq!((host.get(SLOT + 0x14), host.get(SLOT + 0x18)), (0xc, 0xffff_fff8));
    host.broke(&[]);
    for size in [16, 5, 63] {
        host.set(SLOT + 0xbc0, size << 8);
        assert_eq!(host.get(SLOT + 0xbc0), 0xf01);
        host.broke(&["bar-size"]);
    }
}

#[test]
fn changing_a_bar_while_it_decodes_is_recorded() {
    let mut host = Host::with_gpu();
    host.set(AMD_GPU + 0x24, LOW as u32);
    host.set(AMD_GPU + 0x20, !0);
    host.broke(&[]);
    host.set(AMD_GPU + 0x14, !0);
    host.set(AMD_GPU + 0x208, 9 << 8);
    host.broke(&["bar-while-decoding"; 2]);
}

#[test]
fn a_function_level_reset_takes_time_and_spares_the_other_function() {
    let mut host = Host::with_gpu();
    host.set(at(4, 0, 1) + 0x3c, 9);
    let control = AMD_GPU + host.capability(AMD_GPU, 0x10) + 8;
    host.set(control, 1 << 15);
    host.now += 99 * MS;
    assert_eq!(host.probe(AMD_GPU), RETRY);
    host.broke(&["too-soon-after-reset"]);
    host.now += MS;
    assert_eq!(host.probe(AMD_GPU), RETRY);
    host.now += 20 * MS;
    assert_eq!([4, 0x24].map(|offset| host.get(AMD_GPU + offset) & 0xffff), [0, 0]);
    assert_eq!((host.get(control), host.get(at(4, 0, 1) + 0x3c) & 0xff), (0x2810, 9));
    host.broke(&[]);
}

#[test]
fn a_bus_reset_clears_all_below_it() {
    let mut host = Host::with_gpu();
    host.write(LOW, 7);
    host.reset_bus(at(3, 0, 0));
    assert_eq!(host.get(AMD_GPU + 0x24), 0);
    host.set(AMD_GPU + 0x24, LOW as u32);
    host.set(AMD_GPU + 4, 2);
    assert_eq!(host.read(LOW), 0);
    host.broke(&[]);

    host.set(at(1, 0, 0) + 0x3c, 1 << 22);
    assert_eq!(host.probe(SLOT), Answer::Lost);
    host.set(at(1, 0, 0) + 0x3c, 0);
    assert_eq!(host.get(SLOT + 0x18), 0);
    host.broke(&["too-soon-after-reset", "short-reset", "too-soon-after-reset"]);
}

#[test]
fn optional_keys_make_awkward_cards() {
    let mut host = Host::from_text(
        r#"function = [
          { path = "00.0", id = "1234:1", class = 0x060400, prefetchable_window = 32 },
          { path = "00.0/00.0", id = "1234:2", class = 0, flr = false, retry_ms = 500, cyclic_capabilities = true },
        ]"#,
    )
    .unwrap();
    host.open_bridges(3);
    assert_eq!([0x24, 0x28].map(|offset| host.get(SLOT + offset)), [0xfff0_0000, 0]);
    let endpoint = at(3, 0, 0);
    assert_eq!(host.probe(endpoint), RETRY);
    host.now += 500 * MS;
    let msi = host.capability(endpoint, 5);
    assert_eq!(host.get(endpoint + msi) >> 8 & 0xff, host.get(endpoint + 0x34));
    assert_eq!(host.get(endpoint + 0x100) >> 20, 0x100);
    host.broke(&[]);
    let control = endpoint + host.capability(endpoint, 0x10) + 8;
    host.set(control, 1 << 15);
    host.broke(&["unsupported-reset"]);
}

#[test]
#[ignore = "needs pciutils"]
fn lspci_decodes_the_config_spaces() {
    let mut host = Host::with_gpu();
    let mut dump = String::new();
    for bus in 0..5 {
        writeln!(dump, "\n{bus:02x}:00.0 device").unwrap();
        for row in (0..0x1000).step_by(16) {
            let dwords = [0, 4, 8, 12].map(|n| host.get(at(bus, 0, 0) + row + n).to_le_bytes());
            let bytes: String = dwords.concat().iter().map(|byte| format!(" {byte:02x}")).collect();
            writeln!(dump, "{row:02x}:{bytes}").unwrap();
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, dump).unwrap();
    let output = Command::new("lspci").args(["-vvn", "-F"]).arg(file.path()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    for expected in [
        "Express (v2) Upstream Port",
        "Express (v2) Downstream Port",
        "Express (v2) Endpoint",
        "Power Management version 3",
        "MSI: Enable- Count=1/1 Maskable- 64bit+",
        "FLReset+",
        "DLActive+",
        "Speed 8GT/s, Width x2",
        "Memory at 800000000 (64-bit, prefetchable)",
        "Advanced Error Reporting",
        "BAR 0: current size: 256MB, supported: 256MB 512MB 1GB 2GB 4GB 8GB 16GB 32GB\n",
    ] {
        assert!(text.contains(expected), "no {expected:?} in\n{text}");
    }
    assert!(!text.contains("!!!") && !text.contains("<chain"), "{text}");
}
