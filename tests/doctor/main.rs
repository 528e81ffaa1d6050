//! `doctor`, `selftest`, `udev`, and the commands that watch and power a dock.
//!
//! What needs Linux's files is tested in `src/health/doctor/tests.rs` and `tools/guest/usb/`.

#![cfg(unix)]

mod advice;
mod diagnoses;
mod output;
mod plugging;
mod running;
mod selftest;
mod served;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod udev;
