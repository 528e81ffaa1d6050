//! Asynchronous libusb transfers, which rusb offers only as raw calls.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use rusb::constants::*;
use rusb::{Context, DeviceHandle, ffi};

use crate::sync::lock;
use crate::usb::{Buffer, Fault};

/// The status and the bytes moved, not counting a setup packet.
pub(super) type Outcome = (Result<(), Fault>, usize);

/// All that libusb refers to while a transfer runs. libusb holds one count of the `Arc` from
/// submission to callback, so an abandoned transfer frees nothing too early.
struct Shared {
    raw: NonNull<ffi::libusb_transfer>,
    /// The bytes belong to libusb until there is an outcome.
    state: Mutex<(Buffer, Option<Outcome>)>,
    ended: Condvar,
    _device: Arc<DeviceHandle<Context>>,
}

// SAFETY: after submission `raw` only goes to libusb's thread-safe calls, and is freed once.
unsafe impl Send for Shared {}
// SAFETY: as for `Send`.
unsafe impl Sync for Shared {}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: libusb's count is gone, so the transfer is not running. Freeing it from its
        // own callback is allowed.
        unsafe { ffi::libusb_free_transfer(self.raw.as_ptr()) }
    }
}

/// A submitted transfer. It ends only while some thread handles the context's events.
pub(super) struct Transfer(Arc<Shared>);

impl Transfer {
    /// Moves all of `bytes`, which on endpoint 0 start with the setup packet.
    /// A `timeout_ms` of zero means none.
    pub fn submit(
        device: &Arc<DeviceHandle<Context>>,
        endpoint: u8,
        mut bytes: Buffer,
        timeout_ms: u32,
    ) -> Result<Self, Buffer> {
        let Ok(length) = c_int::try_from(bytes.len()) else { return Err(bytes) };
        // SAFETY: a plain allocation, zeroed by libusb.
        let Some(raw) = NonNull::new(unsafe { ffi::libusb_alloc_transfer(0) }) else {
            return Err(bytes);
        };
        let buffer = bytes.as_mut_ptr();
        let (state, ended) = (Mutex::new((bytes, None)), Condvar::new());
        let shared = Arc::new(Shared { raw, state, ended, _device: device.clone() });
        let libusbs_count = Arc::into_raw(shared.clone());
        // SAFETY: nobody else has the transfer yet. `libusbs_count` keeps it, the device and the
        // `length` bytes at `buffer` alive, and nothing touches those before the callback.
        let code = unsafe {
            let transfer = raw.as_ptr();
            (*transfer).dev_handle = device.as_raw();
            (*transfer).endpoint = endpoint;
            (*transfer).transfer_type = match endpoint {
                0 => LIBUSB_TRANSFER_TYPE_CONTROL,
                _ => LIBUSB_TRANSFER_TYPE_BULK,
            };
            (*transfer).buffer = buffer;
            (*transfer).length = length;
            (*transfer).timeout = timeout_ms;
            (*transfer).user_data = libusbs_count.cast_mut().cast();
            (*transfer).callback = on_end;
            ffi::libusb_submit_transfer(transfer)
        };
        if code != LIBUSB_SUCCESS {
            // SAFETY: the submission failed, so no callback will take this count.
            drop(unsafe { Arc::from_raw(libusbs_count) });
            let gone = code == LIBUSB_ERROR_NO_DEVICE;
            let fault = if gone { Fault::Disconnected } else { Fault::Io };
            lock(&shared.state).1 = Some((Err(fault), 0));
        }
        Ok(Self(shared))
    }

    pub fn cancel(&self) {
        // SAFETY: the transfer is allocated; libusb refuses harmlessly if it has ended.
        unsafe { ffi::libusb_cancel_transfer(self.0.raw.as_ptr()) };
    }

    /// Gives the bytes back once the transfer has ended.
    pub fn wait(&self, timeout: Duration) -> Option<(Buffer, Outcome)> {
        let state = lock(&self.0.state);
        let waited = self.0.ended.wait_timeout_while(state, timeout, |state| state.1.is_none());
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let outcome = state.1?;
        Some((std::mem::take(&mut state.0), outcome))
    }
}

extern "system" fn on_end(raw: *mut ffi::libusb_transfer) {
    // SAFETY: libusb calls this once per submission, with the transfer that `submit` filled in.
    let (shared, status, moved) = unsafe {
        let shared = Arc::from_raw((*raw).user_data.cast_const().cast::<Shared>());
        (shared, (*raw).status, (*raw).actual_length)
    };
    let status = match status {
        LIBUSB_TRANSFER_COMPLETED => Ok(()),
        LIBUSB_TRANSFER_CANCELLED | LIBUSB_TRANSFER_TIMED_OUT => Err(Fault::Cancelled),
        LIBUSB_TRANSFER_STALL => Err(Fault::Stall),
        LIBUSB_TRANSFER_NO_DEVICE => Err(Fault::Disconnected),
        LIBUSB_TRANSFER_OVERFLOW => Err(Fault::Overflow),
        _ => Err(Fault::Io),
    };
    lock(&shared.state).1 = Some((status, usize::try_from(moved).unwrap_or(0)));
    shared.ended.notify_all();
}
