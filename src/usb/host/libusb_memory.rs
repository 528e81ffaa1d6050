//! libusb's zero-copy memory, which rusb does not offer.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use rusb::ffi::libusb_device_handle;
use rusb::{Context, DeviceHandle};

// Both are in libusb since 1.0.21.
unsafe extern "system" {
    fn libusb_dev_mem_alloc(device: *mut libusb_device_handle, length: usize) -> *mut u8;
    fn libusb_dev_mem_free(device: *mut libusb_device_handle, at: *mut u8, length: usize) -> c_int;
}

/// Memory that the host controller reaches directly. It keeps its device open.
pub(super) struct DeviceMemory {
    bytes: NonNull<[u8]>,
    device: Arc<DeviceHandle<Context>>,
}

// SAFETY: `bytes` is owned, as a `Box` would own it.
unsafe impl Send for DeviceMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for DeviceMemory {}

impl DeviceMemory {
    /// `None` if the OS has no such memory, or none left.
    pub fn map(device: &Arc<DeviceHandle<Context>>, len: usize) -> Option<Self> {
        // SAFETY: the device is open.
        let start = NonNull::new(unsafe { libusb_dev_mem_alloc(device.as_raw(), len) })?;
        Some(Self { bytes: NonNull::slice_from_raw_parts(start, len), device: device.clone() })
    }
}

impl Deref for DeviceMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the kernel zeroed the bytes, and they stay mapped until drop. While a transfer
        // writes them, that transfer owns `self`.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for DeviceMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let (start, len) = (self.bytes.cast().as_ptr(), self.bytes.len());
        // SAFETY: this is what `map` got from the same device, which is still open.
        unsafe { libusb_dev_mem_free(self.device.as_raw(), start, len) };
    }
}
