//! A JSON file in which something about one dock is remembered between runs.
//!
//! It is only a hint: a lost or damaged file costs the work of finding out again.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

const SIZE_LIMIT: u64 = 4 << 20;

pub(crate) struct CacheFile {
    directory: PathBuf,
    pub path: PathBuf,
}

impl CacheFile {
    /// `dock` tells one dock from another, and `kind` one dock's files.
    pub fn new(directory: &Path, dock: &str, kind: &str) -> Self {
        // Hashed, since a device's own text must not shape a path.
        let name = format!("{:08x}-{kind}.json", crc32fast::hash(dock.as_bytes()));
        Self { directory: directory.into(), path: directory.join(name) }
    }

    pub fn load<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_reader(BufReader::new(File::open(&self.path).ok()?.take(SIZE_LIMIT))).ok()
    }

    pub fn store(&self, value: &impl Serialize) {
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.directory)?;
            let file = NamedTempFile::new_in(&self.directory)?;
            fs::write(&file, serde_json::to_vec(value)?)?;
            Ok(file.persist(&self.path).map(drop)?)
        };
        if let Err(error) = write() {
            let file = self.path.display();
            tracing::warn!("cannot save {file} ({error}), so the next open finds it out anew");
        }
    }
}
