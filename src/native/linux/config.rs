//! Configuration space as a file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::sysfs::{Node, locked_down};
use crate::device::check_config_range;
use crate::device::volatile::barrier;
use crate::pci::{Bar, BarKind, registers};
use crate::{Error, ErrorKind, Layer, Result};

/// Conventional PCI has no extended space, which then reads as all ones and ignores writes.
pub(super) struct Config {
    node: Node,
    /// sysfs's `config`, or the VFIO device.
    pub(super) file: File,
    start: u64,
    size: u64,
}

impl Config {
    pub(super) fn new(node: &Node, file: File, start: u64, size: u64) -> Self {
        Self { node: node.clone(), file, start, size }
    }

    pub(super) fn from_sysfs(node: &Node, writable: bool) -> Result<Self> {
        let path = node.path.join("config");
        let open = || {
            let file = File::options().read(true).write(writable).open(&path)?;
            let size = file.metadata()?.len();
            Ok(Self::new(node, file, 0, size))
        };
        open().map_err(|cause| super::sysfs::file_error("opening", &path, cause))
    }

    pub(super) fn read(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        let (present, absent) = data.split_at_mut(self.present(offset, data.len())?);
        absent.fill(0xff);
        barrier();
        self.file.read_exact_at(present, self.start + u64::from(offset)).map_err(|cause| {
            // The file seems to end after the header for those who may not see more.
            let is_hidden = cause.kind() == io::ErrorKind::UnexpectedEof;
            let cause = if is_hidden { io::ErrorKind::PermissionDenied.into() } else { cause };
            self.error("reading", offset, cause)
        })
    }

    pub(super) fn write(&self, offset: u16, data: &[u8]) -> Result<()> {
        let present = &data[..self.present(offset, data.len())?];
        barrier();
        let written = self.file.write_all_at(present, self.start + u64::from(offset));
        written.map_err(|cause| locked_down(self.error("writing", offset, cause)))
    }

    pub(super) fn dword(&self, offset: u16) -> Result<u32> {
        let mut bytes = [0; 4];
        self.read(offset, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    /// The BARs at their bus addresses, which on some hosts are not the processor's.
    pub(super) fn bars(&self) -> Result<Vec<Bar>> {
        let mut bars = self.node.bars()?;
        for bar in bars.iter_mut().filter(|bar| bar.kind != BarKind::Io && bar.address.is_some()) {
            let register = registers::bar(bar.index);
            let high = if bar.kind.is_64_bit() { self.dword(register + 4)? } else { 0 };
            let address = u64::from(high) << 32 | u64::from(self.dword(register)? & !0xf);
            // The registers of a virtual function read as zero.
            bar.address = Some(address).filter(|&address| address != 0).or(bar.address);
        }
        Ok(bars)
    }

    fn present(&self, offset: u16, len: usize) -> Result<usize> {
        check_config_range(offset, len)?;
        Ok(len.min(self.size.saturating_sub(offset.into()) as usize))
    }

    fn error(&self, doing: &str, offset: u16, cause: io::Error) -> Error {
        let doing = format!("{doing} config space of {} at {offset:#x}", self.node.address);
        let error = Error::io(Layer::Native, doing, cause);
        match error.kind() {
            _ if !self.node.path.exists() => {
                error.with_kind(ErrorKind::Disconnected).advise("the card has been removed")
            }
            ErrorKind::PermissionDenied => error.advise("run as root"),
            _ => error,
        }
    }
}
