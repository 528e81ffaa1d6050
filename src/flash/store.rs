//! The backup directory: backups, and beside them a record of each write.
//!
//! A dock whose write is cut short may come back in its boot ROM, with no serial number and no
//! configuration. Only a record that was made before the first erase can then tie it to its backup.
//! Records are JSON, and unknown keys are ignored.

use std::fs;
use std::io::{self, Read};
use std::path::{self, Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::layout::IMAGE_START;
use super::{Backup, Config, durable};
use crate::remedy::Setting;
use crate::usb::DeviceInfo;
use crate::{Error, ErrorKind, Layer, Result};

const LONGEST_RECORD: u64 = 64 << 10;

/// What is known about one dock at one time.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Record {
    #[serde(skip)]
    pub file: PathBuf,
    /// The port that the dock was on.
    pub location: String,
    /// The serial number in the flash's one-time programmable area. No erase can lose it, but only
    /// custom firmware reports it.
    pub board_serial: Option<String>,
    /// Both configuration blocks, in hexadecimal.
    pub config: String,
    pub backup: Option<PathBuf>,
    /// The MD5 of the image in the backup.
    pub backed_up_image: Option<String>,
    /// The MD5 of the image being written, if nothing showed that it runs.
    pub unproven_image: Option<String>,
    /// The product string of the firmware through which it was written; empty for the ROM.
    pub written_under: Option<String>,
    /// Whether the dock was seen to have booted the image in the backup.
    pub has_booted: bool,
    /// The MD5 of the image being written, if it comes from a backup that is being restored.
    pub restored_image: Option<String>,
    /// The flash's status register before protection was lifted.
    pub status: Option<u8>,
    /// Set from before the first erase until the write is complete.
    pub unfinished: bool,
}

impl Record {
    pub fn new(device: &DeviceInfo, config: &Config) -> Self {
        Self {
            location: device.location.clone(),
            board_serial: board_serial(device),
            config: hex::encode(config.bytes()),
            ..Self::default()
        }
    }

    pub fn config(&self) -> Config {
        Config::new(&hex::decode(&self.config).unwrap_or_default())
    }

    /// Whether `device` is this dock, as far as its serial number or else its port can tell.
    pub fn could_be(&self, device: &DeviceInfo) -> bool {
        match (&self.board_serial, board_serial(device)) {
            (Some(recorded), Some(serial)) => *recorded == serial,
            _ => self.location == device.location,
        }
    }

    /// Whether the serial numbers show that `device` is another dock, whatever its configuration.
    pub fn cannot_be(&self, device: &DeviceInfo) -> bool {
        self.board_serial.is_some() && board_serial(device).is_some() && !self.could_be(device)
    }

    pub fn finish(&self) -> Result<()> {
        durable::replace(&self.file, &Self { unfinished: false, ..self.clone() }.to_json()?)
    }

    fn to_json(&self) -> Result<Vec<u8>> {
        // JSON holds no path that is not Unicode; the record is of use without it.
        let backup = self.backup.clone().filter(|path| path.to_str().is_some());
        serde_json::to_vec_pretty(&Self { backup, ..self.clone() })
            .map_err(|cause| Error::io(Layer::Flash, "encoding a record", cause))
    }

    fn load(file: PathBuf) -> Option<Self> {
        let text = io::read_to_string(fs::File::open(&file).ok()?.take(LONGEST_RECORD)).ok()?;
        let record: Self = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
        let is_whole = hex::decode(&record.config).is_ok_and(|bytes| bytes.len() == IMAGE_START);
        is_whole.then_some(Self { file, ..record })
    }
}

/// Only custom firmware has a vendor-class interface. It shows all ones for a board with no number.
fn board_serial(device: &DeviceInfo) -> Option<String> {
    let is_set = device.interface_class == 0xff && !matches!(&*device.serial, "" | "ffffffff");
    is_set.then(|| device.serial.clone())
}

#[derive(Clone, Debug)]
pub(super) struct Store(PathBuf);

impl Store {
    /// The store in `directory`, or else in the user's data directory.
    pub fn new(directory: Option<&Path>, device: &DeviceInfo) -> Result<Self> {
        if let Some(directory) = directory {
            return Ok(Self(path::absolute(directory).unwrap_or_else(|_| directory.into())));
        }
        let data = dirs::data_dir().ok_or_else(|| {
            Error::new(Layer::Flash, ErrorKind::NotFound, "this user has no data directory")
                .advise(format!("name a place for backups with {}", Setting::BackupDirectory))
        })?;
        let backups = data.join("usbpci").join("backups");
        // A simulated dock's configuration must never reach a real one.
        Ok(Self(match device.location.starts_with("usb:") {
            true => backups,
            false => backups.join("simulated").join(short_hash(device.location.as_bytes())),
        }))
    }

    /// Every record, oldest first.
    pub fn records(&self) -> Vec<Record> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|end| end == "json") && file.is_file());
        files.sort();
        files.into_iter().filter_map(Record::load).collect()
    }

    /// Where `backup` belongs: a free name, or a file that holds exactly it already.
    pub fn place_for(&self, backup: &Backup) -> PathBuf {
        let serial = backup.config().identity().map(|identity| identity.serial);
        let mut stem = serial.unwrap_or_else(|| "unconfigured".into());
        stem.retain(|c| c.is_ascii_alphanumeric());
        let stem = format!("flash-{stem}-{}", short_hash(backup.bytes()));
        self.first_name(&stem, "bin", |path| !path.exists() || holds(path, backup))
    }

    pub fn save(&self, backup: &Backup, path: &Path) -> Result<()> {
        if holds(path, backup) {
            return Ok(());
        }
        if path.starts_with(&self.0) {
            durable::create_directory(&self.0)?;
        }
        backup.save(path)
    }

    pub fn add(&self, mut record: Record) -> Result<Record> {
        durable::create_directory(&self.0)?;
        let stem = format!("record-{:013}", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis());
        record.file = self.first_name(&stem, "json", |path| !path.exists());
        record.backup = record.backup.and_then(|backup| path::absolute(backup).ok());
        durable::create(&record.file, &record.to_json()?).map(|()| record)
    }

    fn first_name(&self, stem: &str, extension: &str, suits: impl Fn(&Path) -> bool) -> PathBuf {
        let mut path = self.0.join(format!("{stem}.{extension}"));
        let mut copy = 1;
        while !suits(&path) {
            copy += 1;
            path.set_file_name(format!("{stem}_{copy}.{extension}"));
        }
        path
    }
}

/// Whether the file at `path` is exactly `backup`.
pub(super) fn holds(path: &Path, backup: &Backup) -> bool {
    Backup::load(path).is_ok_and(|saved| saved == *backup)
}

fn short_hash(bytes: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(bytes))
}
