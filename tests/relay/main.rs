//! Other programs on our stack: the relay, the libusb-compatible library and `usbpci run`.

#![cfg(all(unix, feature = "cli", feature = "sim"))]

mod any_program;
mod costs;
mod decode;
mod equivalence;
mod exactly_once;
mod faults;
mod program;
mod recorded_gpu;
mod replay;
mod scripts;
#[allow(dead_code, reason = "these tests need only a part")]
#[path = "../doctor/served.rs"]
mod served;
mod shortcuts;
#[path = "../support/mod.rs"]
mod support;
mod tool;
mod workloads;
