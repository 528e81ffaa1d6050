//! Backups: the bytes of the flash from address 0, and nothing else.

use std::fmt;
use std::path::Path;

use super::config::{BLOCK, Config};
use super::durable;
use super::image::{Chip, Image, damaged};
use super::layout::{IMAGE_END, IMAGE_START, LARGEST_FLASH};
use crate::Result;

/// A copy of the flash, as an external programmer would read it: the whole chip, or the first
/// 128 KiB where stock firmware did the reading.
#[derive(Clone, PartialEq, Eq)]
pub struct Backup {
    chip: Chip,
    bytes: Vec<u8>,
}

impl Backup {
    /// Writes a new file and waits until it is on the disk. An existing file is never replaced.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        durable::create(path.as_ref(), &self.bytes)
    }

    pub(super) fn new(chip: Chip, bytes: Vec<u8>) -> Self {
        Self { chip, bytes }
    }

    pub(super) fn is_possible_size(length: usize) -> bool {
        length.is_power_of_two() && (IMAGE_END..=LARGEST_FLASH).contains(&length)
    }

    /// The chip whose flash this was.
    pub fn chip(&self) -> Chip {
        self.chip
    }

    /// The contents of the flash.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The configuration blocks. An ASM236x has only the first.
    pub fn config(&self) -> Config {
        Config::new(&self.bytes[..self.image_start()])
    }

    /// The image, or why the ROM would not boot it.
    pub fn image(&self) -> Result<Image> {
        let stored = &self.bytes[self.image_start()..];
        match self.chip {
            Chip::Asm2464 => Image::parse(stored),
            _ => Image::parse_asm236x(stored).unwrap_or_else(|| Err(damaged("there is no image"))),
        }
    }

    pub(super) fn with_config(mut self, config: &Config) -> Self {
        self.bytes[..IMAGE_START].copy_from_slice(config.bytes());
        self
    }

    fn image_start(&self) -> usize {
        if self.chip == Chip::Asm2464 { IMAGE_START } else { BLOCK }
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Backup({}, {} bytes)", self.chip, self.bytes.len())
    }
}
