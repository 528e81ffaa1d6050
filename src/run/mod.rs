//! Starting any libusb program, such as tinygrad, with usbpci in libusb's place.
//!
//! The program gets a shared library that shows it one dock, through a
//! [`Relay`](crate::asm24::Relay).
//!
//! ```no_run
//! let mut python = std::process::Command::new("python");
//! python.arg("model.py");
//! let (status, report) = usbpci::run::Settings::new("usb").launch(python)?.wait()?;
//! println!("{status}: {} transfers", report.tally.transfers);
//! # Ok::<(), usbpci::Error>(())
//! ```

#[cfg(feature = "run")]
mod launch;
#[cfg(feature = "run")]
mod library;
mod report;
mod settings;

#[cfg(feature = "run")]
pub use launch::{Running, exit_like};
pub use report::Report;
pub use settings::Settings;
