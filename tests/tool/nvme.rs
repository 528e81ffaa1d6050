use std::process::Command;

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
