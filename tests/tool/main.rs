//! The basic commands of the `usbpci` tool.

mod bringup;
mod memory;
mod nvme;
mod replay;
#[path = "../support/mod.rs"]
mod support;
mod usage;
