use crate::support::{Tool, noise};

#[test]
fn reads_show_values_dumps_and_files() {
    let tool = Tool::new();
    assert_eq!(tool.ok("-d sim:rx7900xtx config read 0"), "0x744c1002\n");
    assert!(tool.ok("-d sim:rx7900xtx config read 0 16").starts_with("0000:   02 10 4c 74"));
    assert_eq!(tool.json("-d sim:rx7900xtx config read 1 3")["data"], "104c74");
    assert_eq!(tool.ok("-d sim:rx7900xtx xdata read 0xB450"), "0x78\n");
    tool.ok("-d sim:rx7900xtx bar read 0 31GiB 5000 -o out.bin");
    assert_eq!(tool.read("out.bin"), [0; 5000]);
}

#[test]
fn writes_take_values_and_files() {
    let tool = Tool::new();
    tool.write("in.bin", noise(1, 20_001));
    assert_eq!(tool.json("-d sim:rx7900xtx bar write 0 3 -i in.bin")["length"], 20_001);
    assert_eq!(tool.json("-d sim:rx7900xtx sram write 16KiB -i in.bin")["length"], 20_001);
    assert_eq!(tool.json("-d sim:rx7900xtx bar write 2 0x18 5 --width 8")["length"], 8);
    assert_eq!(tool.json("-d sim:rx7900xtx xdata write 0xa800 5")["length"], 1);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_reported_with_the_file() {
    let stderr = Tool::new().fails(1, "-d sim:rx7900xtx bar read 0 0 4KiB -o /dev/full");
    assert!(stderr.contains("writing /dev/full"), "{stderr}");
}

#[test]
fn bad_ranges_are_refused_and_an_old_file_survives() {
    let tool = Tool::new();
    tool.write("kept.bin", "precious");
    for (status, line, reason) in [
        (1, "bar read 5 1MiB 4 -o kept.bin", "outside BAR 5"),
        (1, "bar read 0 0 0xffffffffffffffff", "outside BAR 0"),
        (1, "bar write 5 0xffffc -i kept.bin", "outside BAR 5"),
        (1, "bar read 4 0", "no memory BAR 4"),
        (1, "bar write 0 0 -i missing.bin", "missing.bin"),
        (1, "config read 0x10000", "outside config space"),
        (1, "xdata write 0x10000 1", "outside XDATA"),
        (1, "sram read 0 8KiB -o kept.bin", "first 4 KiB"),
        (1, "sram write 0x1004 1", "multiple of 16 KiB"),
        (2, "xdata write 0 0x100", "--width"),
        (2, "bar read 0 twelve", "0x1000"),
        (2, "bar write 0 0", "VALUE"),
    ] {
        let stderr = tool.fails(status, &format!("-d sim:rx7900xtx {line}"));
        assert!(stderr.contains(reason) && !stderr.contains("violation"), "{line}: {stderr}");
    }
    assert_eq!(tool.read("kept.bin"), b"precious");
}
