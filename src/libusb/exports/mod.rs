//! The C functions. Each trusts its pointers as far as libusb's manual lets libusb trust them.
//!
//! A pointer to a device or a handle is either a *token*, which stands for a dock (`tokens.rs`), or
//! belongs to the system's libusb. So most functions have two bodies: `ours` for a dock, and
//! `theirs`, which passes the call on through the `system!` macro.
//!
//! When the system's libusb calls its own functions, the linker may send those calls here too. So
//! passing on a call about one of its devices takes none of our locks. Nor may we hold a lock while
//! we call a function of the system's that could lead to one of ours that takes it.

#![allow(unsafe_code, reason = "this is the boundary to C")]

#[macro_use]
mod system;

mod contexts;
mod descriptors;
mod devices;
mod dispatch;
mod events;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod exit_hook;
mod forwarded;
mod handles;
mod hotplug;
mod library;
mod tokens;
mod transfers;
mod wakeups;

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::codes::Code;

/// An opaque pointer, such as one to a context, a device or a handle.
type Pointer = *mut c_void;

/// A type that a C function returns, and its value for a failure.
trait Answer {
    fn failure(code: Code) -> Self;
}

macro_rules! answers {
    ($($type:ty: $failure:expr;)*) => {$(
        impl Answer for $type {
            fn failure(code: Code) -> Self {
                $failure(code)
            }
        }
    )*};
}

answers! {
    c_int: |code| code as c_int;
    isize: |code| code as isize;
    u8: |_| 0;
    u32: |_| 0;
    u64: |_| 0;
    (): |_| ();
}

impl<T> Answer for *mut T {
    fn failure(_: Code) -> Self {
        std::ptr::null_mut()
    }
}

/// Runs a part of a C function, and keeps a panic from leaving it.
fn guarded<T>(body: impl FnOnce() -> Result<T, Code>) -> Result<T, Code> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Code::Other))
}

/// Runs the body of a C function, and turns an error or a panic into its return value.
fn answer<T: Answer>(body: impl FnOnce() -> Result<T, Code>) -> T {
    guarded(body).unwrap_or_else(T::failure)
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

/// Stores as much of `from` as fits in the `room` items at `to`, and returns how much that is.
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

/// Where a C function is to leave a result. It may be null.
#[repr(transparent)]
struct Out<T>(*mut T);

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Out<T> {
    /// Stores `value` and returns 0, libusb's code for success. It fails if the place is null.
    fn store(self, value: T) -> Result<c_int, Code> {
        let place = std::ptr::NonNull::new(self.0).ok_or(Code::InvalidParam)?;
        // SAFETY: an `Out` is an argument of a C function, whose caller has room for the result.
        unsafe { place.write(value) };
        Ok(0)
    }
}
