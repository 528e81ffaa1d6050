use crate::support::{SPEEDS, Tool};

#[test]
fn the_gpu_traces_stay_within_their_transfer_budgets() {
    let tool = Tool::new();
    tool.write("launch", include_str!("../../workloads/kernel-launch.trace"));
    tool.write("boot", include_str!("../../workloads/gpu-boot.trace"));
    for speed in SPEEDS {
        // Every read gives zeros here, and each of those costs a transfer that proves it.
        for (trace, budget, millis) in [("launch", 389 + 22, 24), ("boot", 2810, 254)] {
            let result = tool.json(&format!("-d sim:rx9070,speed={speed} replay {trace}"));
            assert!(result["transfers"].as_u64().unwrap() <= budget, "{trace}: {result}");
            let modelled = result["modelled_us"].as_u64().unwrap();
            assert!(speed == "high" || modelled <= millis * 1000, "{trace}: {result}");
            assert_eq!(result["violations"], 0);
        }
    }
}

#[test]
fn a_bad_line_stops_the_trace_before_it_starts() {
    let tool = Tool::new();
    for end in ["\n", "\r\n", "\r"] {
        tool.write("trace", ["write bar5 0 4 # fine", "write bar5 1GiB 4", ""].join(end));
        assert!(tool.fails(1, "-d sim:rx9070 replay trace").contains("line 2"));
    }
}

#[test]
fn a_script_runs_as_one_batch_and_names_the_first_line_that_differs() {
    let tool = Tool::new();
    let script = "write bar5 0x40 4 0x81\nwait bar5 0x40 1:1 10ms\nread config 0 2 0x1002\n\
                  write bar0 0 12 hex=000102030405060708090a0b\nread bar0 8 4 0x0a00:0xff00\n";
    tool.write("bad", format!("{script}read bar5 0x40 4 0\n"));
    tool.write("good", script.replace("0x0a00:", "0x0900:"));
    tool.write("slow", "write bar5 0 4 1\ndelay 50 ms\nwait bar5 0 2 5ms\nwrite bar5 0 4 2\n");
    for firmware in ["field", "usbpci"] {
        let replay = format!("-d sim:rx9070,fw={firmware} replay");
        let waits = tool.json(&format!("{replay} good"))["waits"].as_u64().unwrap();
        // Opening the command lists, the batch, and the flush.
        assert!(firmware == "field" || waits <= 3, "{waits}");
        let error = tool.fails(1, &format!("{replay} bad"));
        assert!(
            error.contains("bad: line 5: bar0 at 0x8 reads 0x0b0a0908, not 0x00000a00"),
            "{error}"
        );
        assert!(tool.fails(1, &format!("{replay} slow")).contains("slow: line 3: "));
    }
    tool.write("pause", "delay 50 ms\n");
    assert_eq!(tool.json("-d sim:rx9070 replay pause")["modelled_us"], 50_000);
}

#[test]
fn a_file_that_is_no_trace_is_named_for_what_it_is() {
    let tool = Tool::new();
    tool.ok("-d sim:pm174x --capture in.pcap bar write 0 0x40 0x81");
    assert!(tool.fails(1, "-d sim:pm174x replay in.pcap").contains("`usbpci decode"));
    tool.write(
        "wide",
        Vec::from_iter("\u{feff}delay 1ms".encode_utf16().flat_map(u16::to_le_bytes)),
    );
    assert!(tool.fails(1, "-d sim:pm174x replay wide").contains("save it as UTF-8"));
    tool.write("latin-1", b"read bar0 0 4 # 5 \xb5s\n");
    assert_eq!(tool.json("-d sim:pm174x replay latin-1")["accesses"], 1);
    for nothing in ["", "# only a comment\n"] {
        tool.write("empty", nothing);
        assert!(
            tool.fails(0, "-d sim:pm174x replay empty").contains("warning: empty has no accesses")
        );
    }
}

/// The longest trace has 14 million such lines, so what each costs decides whether it runs.
#[test]
#[cfg(target_os = "linux")]
fn a_long_trace_needs_little_memory_for_each_line() {
    let tool = Tool::new();
    tool.write("long", "read bar0 0 4 0\n".repeat(250_000));
    let limited = "ulimit -d 40000 && exec \"$0\" -d sim:pm174x replay long";
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", limited, env!("CARGO_BIN_EXE_usbpci")]).current_dir(&tool.dir);
    let output = shell.env("XDG_CACHE_HOME", tool.dir.path()).output().unwrap();
    assert!(output.stdout.starts_with(b"250000 accesses"), "{output:?}");
}
