//! The functions that have nothing to do for a dock, and only pass the call to the system's libusb.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use super::dispatch::{of_system, on_context};
use super::{Pointer, answer};
use crate::libusb::codes::Code;

const NOT_SUPPORTED: c_int = Code::NotSupported as c_int;

/// Each takes a context first, and gives the value after `=` if there is no system's libusb.
macro_rules! with_context {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $otherwise:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(context: Pointer, $($argument: $type),*) -> $result {
            on_context(context, |context| system!($name(context $(, $argument)*)), $otherwise)
        }
    )*};
}

with_context! {
    fn libusb_event_handler_active() -> c_int = 0;
    fn libusb_event_handling_ok() -> c_int = 1;
    fn libusb_get_next_timeout(timeout: Pointer) -> c_int = 0;
    fn libusb_get_pollfds() -> Pointer = null_mut();
    fn libusb_lock_event_waiters() -> () = ();
    fn libusb_lock_events() -> () = ();
    fn libusb_pollfds_handle_timeouts() -> c_int = 0;
    fn libusb_set_pollfd_notifiers(added: Pointer, removed: Pointer, data: Pointer) -> () = ();
    fn libusb_try_lock_events() -> c_int = 0;
    fn libusb_unlock_event_waiters() -> () = ();
    fn libusb_unlock_events() -> () = ();
    fn libusb_wait_for_event(timeout: Pointer) -> c_int = 0;
    fn libusb_wrap_sys_device(file: isize, handle: Pointer) -> c_int = NOT_SUPPORTED;
}

/// Each pair decodes a part of a descriptor, and frees the result. They only parse bytes, so they
/// work on the descriptors that we build too. They use the context only for logging.
macro_rules! decoders {
    ($($get:ident $free:ident)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $get(context: Pointer, from: Pointer, to: Pointer) -> c_int {
            let context = if context.is_null() { None } else { of_system(context).ok() };
            answer(|| system!($get(context.unwrap_or(null_mut()), from, to)))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $free(descriptor: Pointer) {
            answer(|| system!($free(descriptor)))
        }
    )*};
}

decoders! {
    libusb_get_container_id_descriptor libusb_free_container_id_descriptor
    libusb_get_platform_descriptor libusb_free_platform_descriptor
    libusb_get_ss_endpoint_companion_descriptor libusb_free_ss_endpoint_companion_descriptor
    libusb_get_ss_usb_device_capability_descriptor libusb_free_ss_usb_device_capability_descriptor
    libusb_get_ssplus_usb_device_capability_descriptor
    libusb_free_ssplus_usb_device_capability_descriptor
    libusb_get_usb_2_0_extension_descriptor libusb_free_usb_2_0_extension_descriptor
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_free_pollfds(files: Pointer) {
    answer(|| system!(libusb_free_pollfds(files)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_has_capability(capability: u32) -> c_int {
    const HAS_CAPABILITY: u32 = 0;
    system!(libusb_has_capability(capability)).unwrap_or((capability == HAS_CAPABILITY).into())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_setlocale(locale: *const c_char) -> c_int {
    answer(|| system!(libusb_setlocale(locale)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_transfer_get_stream_id(transfer: Pointer) -> u32 {
    answer(|| system!(libusb_transfer_get_stream_id(transfer)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_transfer_set_stream_id(transfer: Pointer, stream: u32) {
    answer(|| system!(libusb_transfer_set_stream_id(transfer, stream)))
}
