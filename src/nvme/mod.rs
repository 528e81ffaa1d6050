//! A small NVMe driver: identify, read and write, written only against [`PciDevice`].
//!
//! [`PciDevice`]: crate::PciDevice

mod command;
mod completions;
mod controller;
mod disk;
mod engine;
mod identify;
mod repeat;

pub use disk::Disk;
pub use identify::DiskInfo;

/// The PCI class of an NVMe controller.
pub const CLASS: u32 = 0x01_08_02;
