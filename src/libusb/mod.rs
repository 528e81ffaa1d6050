//! libusb's C interface, which `usbpci run` gives a program in place of the real library.
//!
//! In this folder, *the program* is the one that has loaded us, *the launcher* is the `usbpci run`
//! that has started it, and *the system's libusb* is the real library.
//!
//! ```text
//!  program -> exports -+-> process -> turns ------> dock -------> Relay -> bridge
//!             the C    |   finds the  locks it for  queues its
//!             calls    |   dock       one thread    transfers
//!                      +-> the system's libusb, for every device that is not a dock
//! ```
//!
//! All the `unsafe` is in `exports`.

mod codes;
mod dock;
mod exports;
mod listing;
mod process;
mod queue;
mod recorder;
mod turns;
