//! Whether the system depends on a disk behind a function.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::sysfs::{self, Host, Node, busy, children, name_of};
use crate::Result;
use crate::text::printable;

/// Refuses a function that backs a mounted file system or swap, however indirectly.
pub(super) fn check_unused(node: &Node) -> Result<()> {
    let host = &node.host;
    let disks = disks_behind(node);
    let refuse = |disk: &Path, how: &str, advice: &str| {
        let message = format!("{} backs {}, which is {how}", node.address, name_of(disk));
        Err(busy(message).advise(advice))
    };
    let mounts = sysfs::read(&host.path("proc/self/mountinfo"))?;
    // A kernel without swap has no such file.
    let swaps = sysfs::read(&host.path("proc/swaps")).unwrap_or_default();
    for disk in &disks {
        if let Some(place) = mount_point(host, &mounts, disk) {
            return refuse(disk, &format!("mounted on {}", printable(place)), "unmount it first");
        }
        let mut areas = swaps.lines().filter_map(|line| line.split_whitespace().next());
        if areas.any(|file| is_node_of(host, file, disk)) {
            return refuse(disk, "in use as swap", "run `swapoff` on it first");
        }
    }
    match disks.iter().find(|disk| is_claimed(host, disk)) {
        Some(disk) => refuse(
            disk,
            "held by a volume, an array or a mount in another namespace",
            "stop what `lsblk` shows on it first",
        ),
        None => Ok(()),
    }
}

/// The directories of the function's disks and partitions, and of all that is stacked on them.
fn disks_behind(node: &Node) -> BTreeSet<PathBuf> {
    let targets = |directory: &Path| -> Vec<PathBuf> {
        children(directory).iter().filter_map(|link| link.canonicalize().ok()).collect()
    };
    // With NVMe multipathing, which is the default, namespaces sit below the subsystem.
    let mut pending = targets(&node.host.path("sys/class/nvme-subsystem"));
    pending.retain(|subsystem| targets(subsystem).iter().any(|it| it.starts_with(&node.path)));
    pending.push(node.path.clone());

    let all = targets(&node.host.path("sys/class/block"));
    let mut found = BTreeSet::new();
    while let Some(root) = pending.pop() {
        for disk in all.iter().filter(|disk| disk.starts_with(&root)) {
            if found.insert(disk.clone()) {
                pending.extend(targets(&disk.join("holders")));
            }
        }
    }
    found
}

fn mount_point<'a>(host: &Host, mounts: &'a str, disk: &Path) -> Option<&'a str> {
    let number = sysfs::read(&disk.join("dev")).ok()?;
    mounts.lines().find_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let fields: Vec<_> = mount.split(' ').collect();
        // Btrfs reports a number of its own, so its source has to be compared too.
        let matches =
            *fields.get(2)? == number || is_node_of(host, file_system.split(' ').nth(1)?, disk);
        fields.get(4).copied().filter(|_| matches)
    })
}

fn is_node_of(host: &Host, file: &str, disk: &Path) -> bool {
    let target = file.strip_prefix("/dev/").map(|name| host.path("dev").join(name).canonicalize());
    target.is_some_and(|target| target.is_ok_and(|target| target.file_name() == disk.file_name()))
}

/// Asks the kernel, which also knows the users that no table of this process shows.
fn is_claimed(host: &Host, disk: &Path) -> bool {
    let flags = OFlags::RDONLY | OFlags::EXCL | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = host.path("dev").join(name_of(disk));
    rustix::fs::open(file, flags, Mode::empty()).is_err_and(|errno| errno == Errno::BUSY)
}

#[cfg(test)]
mod tests {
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
