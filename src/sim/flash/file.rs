//! `flash=FILE`: the flash's bytes in one file, and what else outlives a command in another.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, Layer, Result};

/// What a dock keeps between two commands. `FILE.state` exists only while it is not the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct State {
    /// The stored bits of the status register.
    pub status: u8,
    /// Set by the boot strap to the CRC of the flash: the ROM runs until that changes.
    pub in_rom_with: Option<u32>,
}

impl Default for State {
    /// All blocks protected, as on the one dock whose status has been published.
    fn default() -> Self {
        Self { status: 0x1C, in_rom_with: None }
    }
}

pub(super) struct FlashFile {
    path: PathBuf,
    state_path: PathBuf,
}

impl FlashFile {
    /// Reads the file, or makes it from `factory` if it is missing or empty.
    pub fn open(
        path: &Path,
        factory: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<(Self, Vec<u8>, State)> {
        let mut state_path = path.as_os_str().to_owned();
        state_path.push(".state");
        let file = Self { path: path.into(), state_path: state_path.into() };
        let failed = |cause| Error::io(Layer::Sim, format_args!("flash={}", path.display()), cause);
        let size = fs::metadata(path).map_or(0, |metadata| metadata.len());
        if size == 0 {
            let contents = factory()?;
            fs::write(path, &contents).map_err(failed)?;
            file.store_state(State::default());
            return Ok((file, contents, State::default()));
        }
        if !size.is_power_of_two() || !(128 << 10..=16 << 20).contains(&size) {
            let message = format!("flash={} has {size} bytes, as no flash does", path.display());
            return Err(Error::invalid(Layer::Sim, message)
                .advise("name a backup or a new file; an image goes in fw="));
        }
        let state = fs::read(&file.state_path).ok().and_then(|s| serde_json::from_slice(&s).ok());
        Ok((file, fs::read(path).map_err(failed)?, state.unwrap_or_default()))
    }

    pub fn store(&self, address: usize, bytes: &[u8]) {
        self.report(File::options().write(true).open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(address as u64))?;
            file.write_all(bytes)
        }));
    }

    pub fn store_state(&self, state: State) {
        if state != State::default() {
            self.report(fs::write(&self.state_path, serde_json::json!(state).to_string()));
        } else if self.state_path.exists() {
            self.report(fs::remove_file(&self.state_path));
        }
    }

    fn report(&self, outcome: io::Result<()>) {
        if let Err(cause) = outcome {
            tracing::warn!("the simulated flash is not kept in {}: {cause}", self.path.display());
        }
    }
}
