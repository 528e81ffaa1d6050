//! Other programs on our stack: the relay, the libusb-compatible library and `usbpci run`.

#![cfg(all(unix, feature = "cli", feature = "sim"))]

mod costs;
mod decode;
mod equivalence;
mod faults;
mod program;
#[allow(dead_code, reason = "these tests need only a part")]
#[path = "../doctor/served.rs"]
mod served;
#[path = "../support/mod.rs"]
mod support;
mod tool;
mod workloads;
