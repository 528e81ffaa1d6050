//! Whether Linux depends on a disk, so that its device must not be taken from the driver.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::text::printable;
use crate::{Error, ErrorKind, Layer, Result};

/// Refuses if a disk below one of the sysfs directories `devices`, which belong to `owner`,
/// backs a mounted file system or swap, however indirectly. `root` holds `sys`, `proc` and `dev`.
pub(crate) fn require_unused(
    root: &Path,
    devices: Vec<PathBuf>,
    layer: Layer,
    owner: &str,
) -> Result<()> {
    let disks = disks_below(root, devices);
    let refuse = |disk: &Path, how: &str, advice: &str| {
        let name = disk.file_name().unwrap_or_default().display();
        let message = format!("{owner} backs {name}, which is {how}");
        Err(Error::new(layer, ErrorKind::Busy, message).advise(advice))
    };
    let mounts = read(&root.join("proc/self/mountinfo"))
        .map_err(|cause| Error::io(layer, "reading the table of mounts", cause))?;
    // A kernel without swap has no such file.
    let swaps = read(&root.join("proc/swaps")).unwrap_or_default();
    for disk in &disks {
        if let Some(place) = mount_point(root, &mounts, disk) {
            return refuse(disk, &format!("mounted on {}", printable(place)), "unmount it first");
        }
        let mut areas = swaps.lines().filter_map(|line| line.split_whitespace().next());
        if areas.any(|file| is_node_of(root, file, disk)) {
            return refuse(disk, "in use as swap", "run `swapoff` on it first");
        }
    }
    match disks.iter().find(|disk| is_claimed(root, disk)) {
        Some(disk) => refuse(
            disk,
            "held by a volume, an array or a mount in another namespace",
            "stop what `lsblk` shows on it first",
        ),
        None => Ok(()),
    }
}

/// Where the links in `directory` lead.
pub(crate) fn targets(directory: &Path) -> Vec<PathBuf> {
    let links = fs::read_dir(directory).into_iter().flatten().flatten();
    links.filter_map(|link| link.path().canonicalize().ok()).collect()
}

/// The directories of the devices' disks and partitions, and of all that is stacked on them.
fn disks_below(root: &Path, mut pending: Vec<PathBuf>) -> BTreeSet<PathBuf> {
    let all = targets(&root.join("sys/class/block"));
    let mut found = BTreeSet::new();
    while let Some(device) = pending.pop() {
        for disk in all.iter().filter(|disk| disk.starts_with(&device)) {
            if found.insert(disk.clone()) {
                pending.extend(targets(&disk.join("holders")));
            }
        }
    }
    found
}

fn mount_point<'a>(root: &Path, mounts: &'a str, disk: &Path) -> Option<&'a str> {
    let number = read(&disk.join("dev")).ok()?;
    mounts.lines().find_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let fields: Vec<_> = mount.split(' ').collect();
        // Btrfs reports a number of its own, so its source has to be compared too.
        let matches = *fields.get(2)? == number.trim()
            || is_node_of(root, file_system.split(' ').nth(1)?, disk);
        fields.get(4).copied().filter(|_| matches)
    })
}

fn is_node_of(root: &Path, file: &str, disk: &Path) -> bool {
    let target = file.strip_prefix("/dev/").map(|name| root.join("dev").join(name).canonicalize());
    target.is_some_and(|target| target.is_ok_and(|target| target.file_name() == disk.file_name()))
}

/// Asks the kernel, which also knows the users that no table of this process shows.
fn is_claimed(root: &Path, disk: &Path) -> bool {
    let flags = OFlags::RDONLY | OFlags::EXCL | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = root.join("dev").join(disk.file_name().unwrap_or_default());
    rustix::fs::open(file, flags, Mode::empty()).is_err_and(|errno| errno == Errno::BUSY)
}

fn read(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
