//! The kernel's files about PCI functions.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::device::Identity;
use crate::native::HostFunction;
use crate::pci::{Address, Bar, BarKind};
use crate::remedy::Remedy;
use crate::{Error, ErrorKind, Layer, Result};

const DEVICES: &str = "sys/bus/pci/devices";
const RESOURCE_IO: u64 = 0x100;
const RESOURCE_MEMORY: u64 = 0x200;
const RESOURCE_PREFETCH: u64 = 0x2000;
const RESOURCE_64_BIT: u64 = 0x10_0000;
const RESOURCE_UNSET: u64 = 0x2000_0000;

/// The directory that holds `sys`, `proc` and `dev`. Tests make their own.
#[derive(Clone, Debug)]
pub(super) struct Host(pub(super) PathBuf);

impl Host {
    pub(super) fn real() -> Self {
        Self("/".into())
    }

    pub(super) fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.join(relative)
    }

    pub(super) fn nodes(&self) -> Vec<Node> {
        let node = |path: &PathBuf| self.node(name_of(path).parse().ok()?).ok();
        children(&self.path(DEVICES)).iter().filter_map(node).collect()
    }

    pub(super) fn scan(&self) -> Result<Vec<HostFunction>> {
        let described = self.nodes().into_iter().map(|node| node.describe());
        // A function may be unplugged between the listing and the reading.
        described
            .filter(|it| !it.as_ref().is_err_and(|e| e.kind() == ErrorKind::NotFound))
            .collect()
    }

    pub(super) fn node(&self, address: Address) -> Result<Node> {
        let address = Address { domain: address.domain.or(Some(0)), ..address };
        let path = self.path(DEVICES).join(address.to_string()).canonicalize().map_err(|_| {
            Error::new(Layer::Native, ErrorKind::NotFound, format!("this machine has no {address}"))
                .advise(Remedy::ListNativeCards)
        })?;
        Ok(Node { host: self.clone(), address, path })
    }
}

/// A function's directory, whose ancestors are the bridges above it.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) host: Host,
    pub(super) address: Address,
    pub(super) path: PathBuf,
}

/// A line of a function's `resource` file: a BAR, the ROM or a bridge's window.
pub(super) struct Resource {
    /// As the processor sees it.
    pub(super) range: Range<u64>,
    flags: u64,
}

impl Resource {
    pub(super) fn is_placed_memory(&self) -> bool {
        self.flags & RESOURCE_MEMORY != 0 && self.is_placed()
    }

    fn is_placed(&self) -> bool {
        self.range.start != 0 && self.flags & RESOURCE_UNSET == 0
    }

    fn bar(&self, index: u8) -> Option<Bar> {
        let has = |flag| self.flags & flag != 0;
        let kind = match (has(RESOURCE_64_BIT), has(RESOURCE_PREFETCH)) {
            _ if has(RESOURCE_IO) => BarKind::Io,
            _ if !has(RESOURCE_MEMORY) => return None,
            (false, false) => BarKind::Mem32,
            (false, true) => BarKind::Mem32Pref,
            (true, false) => BarKind::Mem64,
            (true, true) => BarKind::Mem64Pref,
        };
        let Range { start, end } = self.range;
        Some(Bar::new(index, kind, self.is_placed().then_some(start), end.saturating_sub(start)))
    }
}

impl Node {
    pub(super) fn read(&self, attribute: &str) -> Result<String> {
        read(&self.path.join(attribute))
    }

    pub(super) fn write(&self, attribute: &str, value: &str) -> Result<()> {
        write(&self.path.join(attribute), value)
    }

    pub(super) fn number(&self, attribute: &str) -> Result<u64> {
        let text = self.read(attribute)?;
        hex(&text).ok_or_else(|| {
            let message = format!("the {attribute} of {} reads {text:?}", self.address);
            Error::new(Layer::Native, ErrorKind::Protocol, message)
        })
    }

    /// The name of what the link `attribute` points to.
    pub(super) fn link(&self, attribute: &str) -> Option<String> {
        fs::read_link(self.path.join(attribute)).ok().map(|target| name_of(&target))
    }

    pub(super) fn driver(&self) -> Option<String> {
        self.link("driver")
    }

    pub(super) fn describe(&self) -> Result<HostFunction> {
        Ok(HostFunction {
            address: self.address,
            vendor: self.number("vendor")? as u16,
            device: self.number("device")? as u16,
            class: self.number("class")? as u32,
            driver: self.driver(),
        })
    }

    pub(super) fn identity(&self, location: String) -> Result<Identity> {
        let HostFunction { address, vendor, device, class, .. } = self.describe()?;
        Ok(Identity::new(location, address, vendor, device, class))
    }

    pub(super) fn is_bridge(&self) -> bool {
        self.number("class").is_ok_and(|class| class >> 16 == 0x06)
    }

    pub(super) fn resources(&self) -> Result<Vec<Resource>> {
        let resource = |line: &str| {
            let mut fields = line.split_whitespace().map(|field| hex(field).unwrap_or(0));
            let [start, last, flags] = std::array::from_fn(|_| fields.next().unwrap_or(0));
            Resource { range: start..last.saturating_add(1), flags }
        };
        Ok(self.read("resource")?.lines().map(resource).collect())
    }

    /// The BARs, at the addresses that the processor uses.
    pub(super) fn bars(&self) -> Result<Vec<Bar>> {
        Ok(self.resources()?.iter().zip(0..6).filter_map(|(line, index)| line.bar(index)).collect())
    }

    /// The bridge directly above, unless the function is on a root bus.
    pub(super) fn parent(&self) -> Option<Node> {
        self.host.node(name_of(self.path.parent()?).parse().ok()?).ok()
    }

    /// The other functions on the same bus and below it, by address.
    pub(super) fn neighbours(&self) -> Vec<Node> {
        let bus = self.path.parent().unwrap_or(&self.path);
        let mut nodes = self.host.nodes();
        nodes.retain(|node| node.path.starts_with(bus) && !self.path.starts_with(&node.path));
        nodes
    }

    /// The other functions of the same device.
    pub(super) fn siblings(&self) -> Vec<Node> {
        let device = |node: &Node| Address { function: 0, ..node.address };
        self.neighbours().into_iter().filter(|node| device(node) == device(self)).collect()
    }

    /// Becomes the function's one owner until the result is closed, as it also is by a crash.
    /// The lock is on the kernel's own file, so every user agrees on it and none is left behind.
    pub(super) fn lock(&self) -> Result<File> {
        let path = self.path.join("config");
        let file = File::open(&path).map_err(|cause| file_error("opening", &path, cause))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(cause)) => Err(file_error("locking", &path, cause)),
            Err(TryLockError::WouldBlock) => Err(busy(format!("{} is already open", self.address))
                .advise("close it first; `lslocks` names the process that has it")),
        }
    }
}

pub(super) fn busy(message: String) -> Error {
    Error::new(Layer::Native, ErrorKind::Busy, message)
}

pub(super) fn file_error(doing: &str, path: &Path, cause: io::Error) -> Error {
    let error = Error::io(Layer::Native, format_args!("{doing} {}", path.display()), cause);
    if error.kind() == ErrorKind::PermissionDenied { error.advise("run as root") } else { error }
}

/// Explains a refusal that even root can get.
pub(super) fn locked_down(error: Error) -> Error {
    match error.kind() {
        ErrorKind::PermissionDenied => {
            error.advise("run as root; with Secure Boot the kernel allows only vfio:")
        }
        _ => error,
    }
}

pub(super) fn open_read_write(path: &Path) -> Result<File> {
    File::options().read(true).write(true).open(path).map_err(|e| file_error("opening", path, e))
}

pub(super) fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(|cause| file_error("reading", path, cause))?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub(super) fn write(path: &Path, value: &str) -> Result<()> {
    try_write(path, value).map_err(|e| file_error(&format!("writing {value:?} to"), path, e))
}

/// As [`write`], for callers that explain the kernel's error themselves.
pub(super) fn try_write(path: &Path, value: &str) -> io::Result<()> {
    File::options()
        .write(true)
        .truncate(true)
        .open(path)?
        .write_all(format!("{value}\n").as_bytes())
}

/// The entries of a directory, sorted; none if it is missing.
pub(super) fn children(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(super) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

/// Names functions in a message, each with its driver.
pub(super) fn list(nodes: &[Node]) -> String {
    let name = |node: &Node| match node.driver() {
        Some(driver) => format!("{} ({driver})", node.address),
        None => node.address.to_string(),
    };
    nodes.iter().map(name).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::super::fake::Fake;
    use super::*;

    #[test]
    fn scan_reports_identity_and_driver() {
        let fake = Fake::new();
        fake.bind(&fake.function("00:01.0/01:00.0", 0x030000), "amdgpu");
        let found = fake.host.scan().unwrap();
        assert_eq!(found.len(), 2);
        let HostFunction { address, vendor, class, driver, .. } = &found[1];
        assert_eq!(address.to_string(), "0000:01:00.0");
        assert_eq!((*vendor, *class, driver.as_deref()), (0x1002, 0x030000, Some("amdgpu")));
        assert_eq!(fake.host.node(Address::new(9, 0, 0)).unwrap_err().kind(), ErrorKind::NotFound);
    }

    #[test]
    fn bars_come_from_the_resource_file() {
        let fake = Fake::new();
        let node = fake.function("00:02.0", 0x030000);
        let lines = "0x800000000 0x80fffffff 0x14220c\n0x0 0x0 0x0\n0x0 0xfff 0x20040200\n\
                     0xe000 0xe0ff 0x40101\n0x0 0x0 0x0\n0x0 0x0 0x0\n0xfc000000 0xfc01ffff 0x46200";
        node.write("resource", lines).unwrap();
        let expected = [
            Bar::new(0, BarKind::Mem64Pref, Some(32 << 30), 256 << 20),
            Bar::new(2, BarKind::Mem32, None, 4096),
            Bar::new(3, BarKind::Io, Some(0xe000), 256),
        ];
        assert_eq!(node.bars().unwrap(), expected);
    }

    #[test]
    fn a_function_has_one_owner_at_a_time() {
        let fake = Fake::new();
        let node = fake.function("00:02.0", 0x030000);
        let _owner = node.lock().unwrap();
        assert_eq!(node.lock().unwrap_err().kind(), ErrorKind::Busy);
    }
}
