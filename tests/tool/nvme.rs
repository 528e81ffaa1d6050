use std::process::Command;

use serde_json::json;

use crate::drive::{QTEST, Qemu, namespace};
use crate::support::{Tool, noise};

const DISK: &str = "-d sim:qemu-nvme,disk=disk.img nvme";

/// A 16 MiB ext4 image that is mostly full of noise.
fn file_system(tool: &Tool, name: &str) -> Vec<u8> {
    std::fs::create_dir(tool.dir.path().join("files")).unwrap();
    tool.write("files/noise", noise(1, 10 << 20));
    let mut mkfs = Command::new("/sbin/mkfs.ext4");
    assert!(
        mkfs.args(["-q", "-d", "files", name, "16M"])
            .current_dir(&tool.dir)
            .output()
            .unwrap()
            .status
            .success()
    );
    tool.read(name)
}

#[test]
#[ignore = "needs qemu-system-x86 and e2fsprogs"]
fn read_returns_a_file_system_byte_for_byte() {
    let tool = Tool::new();
    let image = file_system(&tool, "disk.img");
    assert_eq!(tool.json(&format!("{DISK} identify"))["blocks"], 32_768);
    tool.ok(&format!("{DISK} read --lba 0 --blocks 32768 -o copy.img"));
    assert!(tool.read("copy.img") == image);
}

#[test]
#[ignore = "needs qemu-system-x86 and e2fsprogs"]
fn write_asks_first_and_stores_a_file_system() {
    let tool = Tool::new();
    let image = file_system(&tool, "new.img");
    tool.write("disk.img", vec![0; image.len()]);
    assert!(tool.fails(1, &format!("{DISK} write -i new.img")).contains("--yes"));
    assert!(
        tool.fails(1, &format!("{DISK} write --lba 1 -i new.img --yes"))
            .contains("end of the disk")
    );
    assert!(tool.read("disk.img").iter().all(|&byte| byte == 0));
    tool.ok(&format!("{DISK} write -i new.img --yes"));
    assert!(tool.read("disk.img") == image);
}

#[test]
fn a_gpu_is_not_taken_for_a_drive() {
    assert!(Tool::new().fails(1, "-d sim:rx9070 nvme identify").contains("no NVMe drive"));
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn commands_can_complete_by_interrupts() {
    let (tool, image) = (Tool::new(), noise(1, 64 << 10));
    tool.write("disk.img", &image);
    tool.ok(&format!("{DISK} read --interrupts -o copy.img"));
    assert!(tool.read("copy.img") == image);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn every_namespace_is_listed_and_any_can_be_chosen() {
    let (tool, first, third) = (Tool::new(), noise(1, 64 << 10), noise(3, 128 << 10));
    tool.write("1.img", &first);
    tool.write("3.img", &third);
    tool.write("7.img", vec![0; 520 * 64]);
    let large_blocks = ",logical_block_size=4096,physical_block_size=4096";
    let namespaces = [namespace(1, ""), namespace(3, large_blocks), namespace(7, ",ms=8")];
    let _qemu = Qemu::start(&tool, &namespaces.concat());
    let nvme = |line: &str| format!("-d {QTEST} nvme {line}");

    let listed = |id, blocks, block_size, metadata_size| json!({ "id": id, "blocks": blocks, "block_size": block_size, "metadata_size": metadata_size });
    let report = tool.json(&nvme("identify"));
    let all = json!([listed(1, 128, 512, 0), listed(3, 32, 4096, 0), listed(7, 64, 512, 8)]);
    assert_eq!((&report["namespace"], &report["namespaces"]), (&json!(1), &all));
    let text = tool.ok(&nvme("identify -n 7"));
    assert!(text.contains("QEMU NVMe Ctrl") && text.contains("8 bytes of metadata"), "{text}");

    assert!(tool.fails(0, &nvme("read -o copy")).contains("namespace 1 of [1, 3, 7]"));
    assert!(tool.read("copy") == first);
    tool.ok(&nvme("write --namespace 3 --lba 16 -i copy --yes"));
    tool.ok(&nvme("read --namespace 3 -o copy"));
    assert!(
        tool.read("copy") == [&third[..64 << 10], &first].concat() && tool.read("1.img") == first
    );
    assert!(tool.fails(1, &nvme("read -n 2 -o copy")).contains("choose one of [1, 3, 7]"));
    assert!(tool.fails(1, &nvme("read -n 7 -o copy")).contains("8 bytes of metadata"));
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn a_drive_without_a_namespace_shows_its_controller_and_its_health() {
    let tool = Tool::new();
    // Bits 0 and 2 of the critical warning.
    let _qemu = Qemu::start(&tool, "-global nvme.smart_critical_warning=5");
    let nvme = |line: &str| format!("-d {QTEST} nvme {line}");
    let text = tool.ok(&nvme("identify"));
    assert!(text.contains("Serial     test") && text.contains("none is active"), "{text}");
    assert!(tool.fails(1, &nvme("read -o copy")).contains("no active namespace"));
    let health = tool.json(&nvme("health"));
    let warnings = json!(["few spare blocks are left", "errors have made the drive unreliable"]);
    // QEMU's drive is always at 323 K.
    assert_eq!((&health["warnings"], &health["celsius"]), (&warnings, &json!(50)));
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn a_bad_block_is_named_and_what_lies_before_it_is_kept() {
    let (tool, image) = (Tool::new(), noise(1, 5 << 20));
    tool.write("1.img", &image);
    tool.write(
        "faults",
        "[inject-error]\nevent = \"read_aio\"\nerrno = \"5\"\nsector = \"9000\"\n",
    );
    let faulty =
        "file.driver=blkdebug,file.config=faults,file.image.driver=file,file.image.filename";
    let _qemu =
        Qemu::start(&tool, &namespace(1, "").replace("file.driver=file,file.filename", faulty));

    let error = tool.fails(1, &format!("-d {QTEST} nvme read -o copy"));
    assert!(error.contains("at block 9000 failed: unrecovered read error"), "{error}");
    assert!(error.contains("copy has blocks 0 to 8999"), "{error}");
    assert!(tool.read("copy") == image[..9000 * 512]);

    // The older file may be the better one.
    let error = tool.fails(1, &format!("-d {QTEST},fw=usbpci nvme read --lba 8990 -o copy"));
    assert!(error.contains("copy.part has blocks 8990 to 8999"), "{error}");
    assert!(tool.read("copy.part") == image[8990 * 512..9000 * 512]);
    assert_eq!(tool.read("copy").len(), 9000 * 512);
    tool.ok(&format!("-d {QTEST} nvme read --lba 9001 -o rest"));
    assert!(tool.read("rest") == image[9001 * 512..]);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn a_pipe_that_is_too_long_is_called_so() {
    let tool = Tool::new();
    tool.write("disk.img", vec![0; 1 << 20]);
    tool.write("data", vec![1; 2 << 20]);
    for (line, place) in [
        (&*format!("{DISK} write -i - --yes"), "the disk, which has 1 MiB"),
        ("-d sim:pm174x sram write 0 -i -", "the SRAM, which has 512 KiB"),
    ] {
        let data = std::fs::File::open(tool.dir.path().join("data")).unwrap();
        let output = tool.command(line).stdin(data).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && error.contains(&format!("larger than {place}")),
            "{error}"
        );
    }
    assert!(tool.read("disk.img").iter().all(|&byte| byte == 0));
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn an_admin_command_is_sent_as_given_and_asks_unless_it_only_reads() {
    let tool = Tool::new();
    tool.write("disk.img", noise(1, 64 << 10));
    tool.ok(&format!("{DISK} admin 6 --cdw10 1 --length 4KiB -o page"));
    assert!(tool.read("page")[24..].starts_with(b"QEMU NVMe Ctrl"));
    // The temperature threshold, which QEMU sets to 343 K.
    assert_eq!(tool.json(&format!("{DISK} admin 0x0a --cdw10 4"))["result"], 343);
    assert!(tool.fails(1, &format!("{DISK} admin 0x80 -n 1")).contains("--yes"));
    assert!(tool.read("disk.img") == noise(1, 64 << 10));
    assert!(tool.fails(2, &format!("{DISK} admin 6 -i page")).contains("takes no data"));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs qemu-system-x86"]
fn a_copy_that_is_stopped_keeps_what_it_has_read() {
    use std::fs;

    let (tool, start) = (Tool::new(), noise(1, 1 << 20));
    let folder = tool.dir.path().canonicalize().unwrap();
    tool.write("disk.img", &start);
    fs::File::options()
        .write(true)
        .open(folder.join("disk.img"))
        .unwrap()
        .set_len(64 << 30)
        .unwrap();
    let mut child = tool
        .command(&format!("{DISK} read -o copy"))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let has_data = |fd: fs::DirEntry| {
        let is_nameless =
            |file: std::path::PathBuf| file.parent() == Some(&folder) && !file.exists();
        fs::read_link(fd.path()).is_ok_and(is_nameless)
            && fs::metadata(fd.path()).is_ok_and(|file| file.len() >= 1 << 20)
    };
    let is_copying =
        || fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().flatten().any(has_data);
    let patience = std::time::Duration::from_secs(60);
    let began = usbpci::Clock::default().poll(patience, || Ok(is_copying().then_some(())));
    Command::new("sh").args(["-c", "kill $0", &child.id().to_string()]).status().unwrap();
    assert_eq!((child.wait().unwrap().code(), began.unwrap()), (Some(1), Some(())));
    assert!(tool.read("copy").starts_with(&start));
}
