//! The C functions. Each trusts its pointers as far as libusb's manual lets libusb trust them.

#![allow(unsafe_code, reason = "this is the boundary to C")]

mod devices;
mod events;
mod library;
mod transfers;
mod unsupported;

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::codes::Code;

/// There is one context, one dock and one connection, so their pointers only need to be aligned
/// and not null, and to tell the dock's two entries in the device list apart.
fn token(entry: usize) -> *mut c_void {
    static TOKENS: [u64; 2] = [0; 2];
    (&raw const TOKENS[entry]).cast_mut().cast()
}

fn entry_of(device: *mut c_void) -> usize {
    usize::from(device == token(1))
}

/// Runs the body of a C function, and keeps a panic from leaving it.
fn guarded<T>(body: impl FnOnce() -> Result<T, Code>) -> Result<T, Code> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Code::Other))
}

/// The same, for a function that returns a count or an error's code.
fn counted(body: impl FnOnce() -> Result<usize, Code>) -> c_int {
    guarded(body).map_or_else(|code| code as c_int, |count| count as c_int)
}

/// The same, for a function that returns zero or an error's code.
fn checked(body: impl FnOnce() -> Result<(), Code>) -> c_int {
    counted(|| body().map(|()| 0))
}

/// The `len` bytes at `data`, which may be null if there are none.
///
/// # Safety
/// They must be readable for `'a`.
unsafe fn bytes<'a>(data: *const u8, len: usize) -> Result<&'a [u8], Code> {
    match len {
        0 => Ok(&[]),
        _ if data.is_null() => Err(Code::InvalidParam),
        // SAFETY: the caller vouches for the memory.
        _ => Ok(unsafe { std::slice::from_raw_parts(data, len) }),
    }
}

/// Stores as much of `from` as fits in the `room` bytes at `to`, and returns how much that is.
///
/// # Safety
/// `to` must be null, or have that room.
unsafe fn fill<T: Copy>(to: *mut T, room: usize, from: &[T]) -> usize {
    let len = if to.is_null() { 0 } else { room.min(from.len()) };
    if len > 0 {
        // SAFETY: the caller vouches for the room, and `from` is our own memory.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), len) };
    }
    len
}
