//! Drive a GPU or any other PCIe card through an ASMedia ASM2464PD USB bridge.

pub mod asm24;
mod clock;
pub mod device;
#[cfg(target_os = "linux")]
mod disks;
pub mod dma;
mod error;
pub mod flash;
mod interrupt;
pub mod native;
pub mod nvme;
pub mod pci;
pub mod remote;
mod selector;
#[cfg(feature = "sim")]
pub mod sim;
mod sync;
mod target;
pub mod text;
#[cfg(unix)]
mod unix_socket;
pub mod usb;
#[cfg(unix)]
mod volatile;

pub use clock::{Clock, TimeSource};
pub use device::{Caching, DmaBuffer, DmaRequest, DmaUse, PciDevice, PciDeviceExt, Region};
pub use error::{Error, ErrorKind, Layer, Result};
pub use interrupt::interruptible;
pub use target::{Target, open};

/// Runs the manual's whole Rust programs as doc tests.
#[cfg(all(doctest, feature = "sim"))]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/drivers.md"))]
struct ManualExamples;
