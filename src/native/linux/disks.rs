//! Whether the system depends on a disk behind a function.

use super::sysfs::Node;
use crate::os::disks::{require_unused, targets};
use crate::{Layer, Result};

/// Refuses a function that backs a mounted file system or swap, however indirectly.
pub(super) fn check_unused(node: &Node) -> Result<()> {
    // With NVMe multipathing, which is the default, namespaces sit below the subsystem.
    let mut devices = targets(&node.host.path("sys/class/nvme-subsystem"));
    devices.retain(|subsystem| targets(subsystem).iter().any(|it| it.starts_with(&node.path)));
    devices.push(node.path.clone());
    require_unused(&node.host.0, devices, Layer::Native, &node.address.to_string())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::fake::Fake;
    use super::*;

    /// A controller whose partition 259:2 holds the volume 254:0, and another controller.
    fn machine() -> (Fake, Node, Node) {
        let fake = Fake::new();
        let node = fake.function("00:01.0/01:00.0", 0x010802);
        let other = fake.function("00:02.0/02:00.0", 0x010802);
        let disk = fake.disk(node.path.join("nvme/nvme0"), "nvme0n1", "259:0");
        let partition = fake.disk(disk, "nvme0n1p2", "259:2");
        let volume = fake.disk("sys/devices/virtual/block", "dm-0", "254:0");
        fake.link(partition.join("holders/dm-0"), volume);
        fake.disk(other.path.join("nvme/nvme1"), "nvme1n1", "259:20");
        fake.file("dev/dm-0", "");
        fake.link("dev/mapper/root", "dev/dm-0");
        (fake, node, other)
    }

    #[test]
    fn mounts_and_swap_count_through_partitions_and_holders() {
        for (table, line, reason) in [
            (
                "self/mountinfo",
                "1 0 259:0 / /a rw - ext4 /dev/root rw",
                "nvme0n1, which is mounted on /a",
            ),
            (
                "self/mountinfo",
                "1 0 259:2 / /b rw shared:1 - xfs x rw",
                "nvme0n1p2, which is mounted on /b",
            ),
            ("self/mountinfo", "1 0 254:0 / / rw - ext4 x rw", "dm-0, which is mounted on /"),
            (
                "self/mountinfo",
                "1 0 0:31 / /c rw - btrfs /dev/mapper/root rw",
                "dm-0, which is mounted on /c",
            ),
            ("swaps", "Filename Type\n/dev/dm-0\tpartition", "dm-0, which is in use as swap"),
        ] {
            let (fake, node, other) = machine();
            check_unused(&node).unwrap();
            fake.file(format!("proc/{table}"), line);
            let error = check_unused(&node).unwrap_err();
            assert_eq!(error.message(), format!("0000:01:00.0 backs {reason}"));
            check_unused(&other).unwrap();
        }
    }

    #[test]
    fn a_multipath_namespace_belongs_to_its_controller() {
        let (fake, node, other) = machine();
        let subsystem = Path::new("sys/devices/virtual/nvme-subsystem/nvme-subsys0");
        fake.disk(subsystem, "nvme0n2", "259:9");
        fake.link(subsystem.join("nvme0"), node.path.join("nvme/nvme0"));
        fake.link("sys/class/nvme-subsystem/nvme-subsys0", subsystem);
        fake.file("proc/self/mountinfo", "1 0 259:9 / /data rw - ext4 /dev/nvme0n2 rw");
        assert!(check_unused(&node).unwrap_err().message().contains("mounted on /data"));
        check_unused(&other).unwrap();
    }
}
