//! A small NVMe driver, written only against [`PciDevice`].
//!
//! [`Disk`] reads and writes a namespace. [`Drive`] lists the namespaces, reads the health log
//! and sends any other admin command.
//!
//! [`PciDevice`]: crate::PciDevice

mod command;
mod completions;
mod controller;
mod disk;
mod drive;
mod engine;
mod health;
mod identify;
mod pages;
mod repeat;
mod status;

pub use command::AdminCommand;
pub use controller::CLASS;
pub use disk::{Disk, DiskOptions};
pub use drive::Drive;
pub use health::Health;
pub use identify::{DiskInfo, DriveInfo, Namespace};
