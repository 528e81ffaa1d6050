//! Drive a GPU or any other PCIe card through an ASMedia ASM2464PD USB bridge.
//!
//! [`open`] takes a selector, brings the card up and returns it as a [`PciDevice`]. A driver
//! written against that trait also runs on a card in a slot, or on another machine.
//!
//! ```
//! use usbpci::{Caching, DmaRequest, DmaUse};
//!
//! // "usb" would open the attached dock.
//! let card = usbpci::open("sim:rx7900xtx")?;
//! let registers = card.map_bar(5, Caching::Uncached)?;
//!
//! let commands = card.alloc_dma(DmaRequest::new(64, DmaUse::ToCard))?;
//! commands.write(0, b"for the card to fetch")?;
//! registers.write_u64(0x100, commands.bus_address())?;
//! assert_eq!(registers.read_u64(0x100)?, commands.bus_address());
//! # Ok::<(), usbpci::Error>(())
//! ```
//!
//! # What a driver needs
//!
//! | To | Use |
//! |---|---|
//! | Open a card | [`open`]. [`Target`] lists the selectors, and takes options. |
//! | Reach its config space, reset it, ask what it can do | [`PciDevice`], with the helpers of [`PciDeviceExt`]. |
//! | Read and write its registers and memory | A [`Region`], which is a BAR mapped with some [`Caching`]. |
//! | Make many accesses with few USB round trips | A [`Batch`](device::Batch). |
//! | Share commands and queues with it | A [`DmaBuffer`], allocated from a [`DmaRequest`]. |
//! | Copy bulk data | A [`Copier`](dma::Copier), given the card's [`CopyEngine`](dma::CopyEngine). |
//! | Wait for it | [`Interrupts`](device::Interrupts), or polling on its [`Clock`]. |
//! | Handle a failure | [`Error`], which has an [`ErrorKind`] to match on and advice to show. |
//!
//! [`nvme`] is a whole driver that is built from these.
//!
//! # The other modules
//!
//! - For an unknown card, [`pci`] decodes config space, [`bringup`] shows its link and errors, and
//!   [`trace`] plays scripts of accesses.
//! - For the dock itself, [`asm24`] has slot power and the link, [`flash`] its firmware, [`health`]
//!   diagnosis, and [`bench`](mod@bench) measurements.
//! - [`native`] reaches cards in this machine, [`remote`] those behind a socket, and [`usb`] is
//!   what the bridge's driver runs on.
//! - With the `sim` feature, the module `sim` lets a test look into a simulated dock and make it
//!   fail.
//!
//! None of this has run on a real bridge: it is tested against a simulator and QEMU.

pub mod asm24;
pub mod bench;
pub mod bringup;
mod clock;
pub mod device;
pub mod dma;
mod error;
pub mod flash;
pub mod health;
#[cfg(all(unix, feature = "libusb-abi", not(feature = "libusb")))]
mod libusb;
pub mod native;
pub mod nvme;
mod os;
pub mod pci;
#[doc(hidden)]
pub mod remedy;
pub mod remote;
#[cfg(all(unix, any(feature = "run", feature = "libusb-abi")))]
pub mod run;
mod selector;
#[cfg(feature = "sim")]
pub mod sim;
mod sync;
mod target;
#[doc(hidden)]
pub mod text;
pub mod trace;
pub mod usb;

pub use clock::{Clock, TimeSource, interruptible};
pub use device::{Caching, DmaBuffer, DmaRequest, DmaUse, PciDevice, PciDeviceExt, Region};
pub use error::{Error, ErrorKind, Layer, Result};
pub use target::{Target, open};

/// Runs the manual's whole Rust programs as doc tests.
#[cfg(all(doctest, feature = "sim"))]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/drivers.md"))]
struct ManualExamples;
