//! Remembering a bus layout between runs.
//!
//! A BAR's size can only be learnt by disturbing the card. The cache is a hint: it is confirmed
//! against the hardware before use, so a lost or damaged file only costs a fresh bring-up.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::pci::Layout;
use crate::usb::DeviceInfo;

/// Layouts of the first format lack the power control registers.
const FORMAT: u32 = 2;
const SIZE_LIMIT: u64 = 4 << 20;

pub(super) struct LayoutCache {
    directory: PathBuf,
    file: PathBuf,
}

impl LayoutCache {
    pub fn new(directory: &Path, bridge: &DeviceInfo) -> Self {
        // Hashed, since the serial number is the device's text and must not shape a path.
        let key = crc32fast::hash(format!("{} {}", bridge.location, bridge.serial).as_bytes());
        Self {
            directory: directory.into(),
            file: directory.join(format!("{key:08x}-{FORMAT}.json")),
        }
    }

    pub fn load(&self) -> Option<Layout> {
        serde_json::from_reader(BufReader::new(File::open(&self.file).ok()?.take(SIZE_LIMIT))).ok()
    }

    pub fn store(&self, layout: &Layout) {
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.directory)?;
            let file = NamedTempFile::new_in(&self.directory)?;
            fs::write(&file, serde_json::to_vec(layout)?)?;
            Ok(file.persist(&self.file).map(drop)?)
        };
        if let Err(error) = write() {
            let file = self.file.display();
            tracing::warn!("cannot save {file} ({error}), so the next open sets the card up anew");
        }
    }
}
