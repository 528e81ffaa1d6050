//! Tokens: the pointers that the program gets for a dock's devices and handles.
//!
//! Each call must tell a token from a pointer of the system's libusb, without a lock. So all tokens
//! point into one array, which is never read. The address alone says what a token stands for:
//!
//! ```text
//!               dock 0              dock 1
//!               entry 0  entry 1    entry 0  entry 1   ...
//!  row 0        devices
//!  row 1        handles in the first process
//!  row 2        handles in its children, and so on
//! ```
//!
//! A dock has two entries because it can be listed under two pairs of USB IDs.

use std::sync::atomic::Ordering::SeqCst;

use super::Pointer;
use crate::libusb::codes::Code;
use crate::libusb::process::{FORKS, MOST_DOCKS};

const ROW: usize = 2 * MOST_DOCKS;
/// The first row holds devices. Each fork moves the handles to the next row, so that a child
/// cannot mistake its parent's handle for one of its own.
const HANDLE_ROWS: usize = 8;
static TOKENS: [[u64; ROW]; 1 + HANDLE_ROWS] = [[0; ROW]; 1 + HANDLE_ROWS];
static CONTEXT: u64 = 0;

/// One of the two entries that a dock can have in the device list.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub dock: usize,
    pub entry: usize,
}

impl Entry {
    pub fn device(self) -> Pointer {
        self.token(0)
    }

    pub fn handle(self) -> Pointer {
        self.token(handle_row())
    }

    /// `None` for a pointer of the system's libusb.
    pub fn of(pointer: Pointer) -> Result<Option<Self>, Code> {
        if pointer.is_null() {
            return Err(Code::InvalidParam);
        }
        let offset = pointer.addr().wrapping_sub(TOKENS.as_ptr().addr());
        let column = offset / size_of::<u64>() % ROW;
        Ok((offset < size_of_val(&TOKENS)).then_some(Self { dock: column / 2, entry: column % 2 }))
    }

    /// As [`of`](Self::of), but fails for a handle that came through a fork.
    pub fn of_handle(handle: Pointer) -> Result<Option<Self>, Code> {
        match Self::of(handle)? {
            Some(entry) if entry.handle() != handle => Err(Code::NoDevice),
            entry => Ok(entry),
        }
    }

    fn token(self, row: usize) -> Pointer {
        (&raw const TOKENS[row][2 * self.dock + self.entry]).cast_mut().cast()
    }
}

fn handle_row() -> usize {
    1 + FORKS.load(SeqCst) % HANDLE_ROWS
}

/// The context that a program gets if the system's libusb is missing or does not start.
pub(super) fn fallback_context() -> Pointer {
    (&raw const CONTEXT).cast_mut().cast()
}
