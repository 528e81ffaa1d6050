//! Starting a libusb program, such as tinygrad, with usbpci in libusb's place.
//!
//! The program gets a shared library that carries its requests to the docks in fewer transfers.
//! One version of tinygrad has a quicker [`Route`].
//!
//! ```no_run
//! let mut python = std::process::Command::new("python");
//! python.arg("model.py");
//! let (status, report) = usbpci::run::Settings::new("usb").launch(python)?.wait()?;
//! println!("{status}: {} transfers", report.tally.transfers);
//! # Ok::<(), usbpci::Error>(())
//! ```

mod adapter;
#[cfg(feature = "run")]
mod launch;
#[cfg(feature = "run")]
mod library;
mod report;
mod route;
mod settings;
#[cfg(feature = "run")]
mod signals;
#[cfg(feature = "run")]
mod unopened;

pub use adapter::AdapterRun;
#[cfg(feature = "run")]
pub use launch::{Running, exit_like};
pub use report::Report;
pub use route::Route;
pub use settings::Settings;
