//! The basic commands of the `usbpci` tool.

mod bringup;
mod capture_formats;
mod decode;
mod decode_errors;
mod drive;
mod memory;
mod nvme;
mod replay;
#[cfg(unix)]
#[path = "../doctor/served.rs"]
mod served;
#[path = "../support/mod.rs"]
mod support;
mod usage;
