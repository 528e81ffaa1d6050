//! What bringing up an unknown card takes, on any back end: registers by name, the link, the
//! errors along the path, and waiting for a register.
//!
//! ```
//! use usbpci::{bringup, pci::LinkSpeed};
//!
//! let gpu = usbpci::open("sim:rx7900xtx")?;
//! assert_eq!(bringup::read_register(&*gpu, &"VENDOR_ID".parse()?)?, 0x1002);
//! assert_eq!(bringup::set_link_speed(&*gpu, LinkSpeed(1))?.speed, LinkSpeed(1));
//! assert!(bringup::errors(&*gpu)?.iter().all(|function| function.log.errors.is_empty()));
//! # Ok::<(), usbpci::Error>(())
//! ```
//!
//! [`Target::device_as_is`](crate::Target::device_as_is) opens a function for these calls without
//! bringing it up, and [`PciDevice::read_rom`](crate::PciDevice::read_rom) reads its ROM.

mod config;
mod errors;
mod link;
mod path;
mod watch;

pub use config::{describe, read_register, write_register};
pub use errors::{FunctionErrors, clear_errors, errors};
pub use link::{Hop, LinkEnd, links, retrain_link, set_link_speed};
pub use watch::{Change, Watch, wait_for};
