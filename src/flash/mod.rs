//! Firmware images, backups and the bridge's SPI flash.

mod backup;
mod config;
mod durable;
mod file;
mod image;
mod intel_hex;
mod layout;

pub use backup::Backup;
pub use config::{BlockState, Config, UsbIdentity};
pub use file::FirmwareFile;
pub use image::{Chip, Image};
