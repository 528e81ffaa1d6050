//! A made-up `sys`, `proc` and `dev` for tests.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::sysfs::{Host, Node};

pub(super) struct Fake {
    pub(super) host: Host,
    _directory: tempfile::TempDir,
}

impl Fake {
    pub(super) fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let fake =
            Self { host: Host(directory.path().canonicalize().unwrap()), _directory: directory };
        for file in ["proc/self/mountinfo", "proc/swaps", "sys/bus/pci/drivers_probe"] {
            fake.file(file, "");
        }
        fake
    }

    pub(super) fn file(&self, path: impl AsRef<Path>, text: &str) {
        fs::write(self.prepare(path), text).unwrap();
    }

    pub(super) fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) {
        symlink(self.host.path(target), self.prepare(path)).unwrap();
    }

    /// Adds the function at the end of a `route` such as `00:01.0/01:00.0`, and the bridges to it.
    pub(super) fn function(&self, route: &str, class: u32) -> Node {
        let (above, name) = route.rsplit_once('/').map_or((None, route), |(a, n)| (Some(a), n));
        let address = name.parse().unwrap();
        if let Ok(node) = self.host.node(address) {
            return node;
        }
        let root = || self.host.path("sys/devices/pci0000:00");
        let parent = above.map_or_else(root, |route| self.function(route, 0x060400).path);
        let path = parent.join(format!("0000:{name}"));
        self.file(path.join("class"), &format!("{class:#08x}\n"));
        self.file(path.join("vendor"), "0x1002\n");
        self.file(path.join("device"), "0x744c\n");
        self.file(path.join("config"), &"\0".repeat(256));
        for attribute in ["resource", "driver_override", "remove", "rescan", "enable"] {
            self.file(path.join(attribute), "");
        }
        self.link(format!("sys/bus/pci/devices/0000:{name}"), path);
        self.host.node(address).unwrap()
    }

    pub(super) fn bind(&self, node: &Node, driver: &str) {
        self.file(format!("sys/bus/pci/drivers/{driver}/unbind"), "");
        self.link(node.path.join("driver"), format!("sys/bus/pci/drivers/{driver}"));
    }

    /// Adds the block device `name` with the device `number` below `parent`.
    pub(super) fn disk(&self, parent: impl AsRef<Path>, name: &str, number: &str) -> PathBuf {
        let path = self.host.path(parent).join(name);
        self.file(path.join("dev"), number);
        self.link(format!("sys/class/block/{name}"), &path);
        path
    }

    fn prepare(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.host.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}
