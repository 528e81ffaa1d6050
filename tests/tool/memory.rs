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

#[test]
fn a_long_json_read_streams() {
    use std::io::Read;

    let tool = Tool::new();
    let len = (1 << 20) + 5;
    let whole = tool.json(&format!("-d sim:rx7900xtx bar read 0 3 {len}"));
    let expected =
        serde_json::json!({ "data": "00".repeat(len), "length": len, "offset": 3, "value": null });
    assert!(whole == expected);

    // No machine could hold this before printing it.
    let mut command = tool.command("-d sim:rx7900xtx bar read 0 0 32GiB --json");
    let mut child = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut start = [0; 16];
    child.stdout.take().unwrap().read_exact(&mut start).unwrap();
    assert_eq!(&start, b"{\n  \"data\": \"000");
    assert!(child.wait().unwrap().success());
}

#[test]
#[cfg(target_os = "linux")]
fn an_interrupted_read_leaves_no_file_and_a_finished_one_the_right_mode() {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    let tool = Tool::new();
    let folder = tool.dir.path().canonicalize().unwrap();
    let mut child =
        tool.command("-d sim:rx7900xtx bar read 0 0 32GiB -o vram.bin").spawn().unwrap();
    let is_writing = || {
        let mut open = fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().flatten();
        open.any(|fd| {
            fs::read_link(fd.path()).is_ok_and(|file| file.starts_with(&folder))
                && fs::metadata(fd.path()).is_ok_and(|file| file.len() > 0)
        })
    };
    let began = usbpci::Clock::default()
        .poll(std::time::Duration::from_secs(60), || Ok(is_writing().then_some(())));
    // Harsher than Ctrl-C, which a shell may have had the child ignore.
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(began.unwrap().is_some());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    let mode = |name| fs::metadata(folder.join(name)).unwrap().permissions().mode() & 0o777;
    tool.write("old.bin", "old");
    tool.ok("-d sim:pm174x bar read 0 0 16 -o new.bin");
    assert_eq!(mode("new.bin"), mode("old.bin"));
    fs::set_permissions(folder.join("old.bin"), fs::Permissions::from_mode(0o640)).unwrap();
    tool.ok("-d sim:pm174x bar read 0 0 16 -o old.bin");
    assert_eq!((mode("old.bin"), tool.read("old.bin")), (0o640, vec![0; 16]));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}
