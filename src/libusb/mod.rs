//! libusb's C interface to one bridge, which `run` gives a program in place of the real library.
//!
//! `exports` holds the C functions and all the `unsafe`. They share one [`hub::Hub`], behind
//! which a [`Relay`](crate::asm24::Relay) talks to the dock.

mod codes;
mod exports;
mod hub;
mod listing;
mod process;
mod queue;
mod recorder;
