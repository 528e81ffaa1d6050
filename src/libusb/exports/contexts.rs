//! Making and ending libusb's contexts.
//!
//! The system's libusb makes each context, and we only note its address. The docks belong to the
//! process, so every context shows them all.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::dispatch::on_context;
use super::tokens::fallback_context;
use super::{Out, Pointer, answer, devices};
use crate::libusb::codes::Code;
use crate::libusb::process;

const LOG_LEVEL: c_int = 0;
const NO_DEVICE_DISCOVERY: c_int = 2;

/// `struct libusb_init_option`
#[repr(C)]
struct Setting {
    option: c_int,
    value: usize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_init(context: Out<Pointer>) -> c_int {
    // SAFETY: there are no settings to read.
    unsafe { libusb_init_context(context, null_mut(), 0) }
}

/// If the system's libusb is missing or does not start, the program still gets the docks.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_init_context(
    context: Out<Pointer>,
    settings: *const Setting,
    count: c_int,
) -> c_int {
    answer(|| {
        process::lock()?.start()?;
        let mut made = null_mut();
        let place = Out(if context.0.is_null() { null_mut() } else { &raw mut made });
        // An older libusb lacks this function. Its options are then set one by one, and the one
        // that stops the search for devices must come before `libusb_init`.
        let outcome = system!(libusb_init_context(place, settings, count)).or_else(|_| {
            // SAFETY: the caller has `count` settings.
            let settings = (0..count as isize).map(|index| unsafe { &*settings.offset(index) });
            let is_early = |it: &&Setting| it.option == NO_DEVICE_DISCOVERY;
            let (early, late): (Vec<_>, Vec<_>) = settings.partition(is_early);
            early.iter().for_each(|it| _ = set_option(null_mut(), it.option, it.value));
            let outcome = system!(libusb_init(place));
            if outcome == Ok(0) {
                late.iter().for_each(|it| _ = set_option(made, it.option, it.value));
            }
            outcome
        });
        match outcome {
            Ok(0) => process::lock()?.contexts.push(made as usize),
            _ => made = fallback_context(),
        }
        context.store(made).or(Ok(0))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_exit(context: Pointer) {
    answer(|| {
        let docks = process::lock()?.shared_docks();
        docks.into_iter().try_for_each(|dock| dock.enter().map(|mut dock| dock.settle()))?;
        let mut process = process::lock()?;
        let place = process.contexts.iter().position(|&live| live == context as usize);
        process.contexts.remove(place.ok_or(Code::NotFound)?);
        // The default context may have been made several times.
        if !process.contexts.contains(&(context as usize)) {
            devices::forget_twins(&mut process, context);
        }
        drop(process);
        system!(libusb_exit(context))
    })
}

/// In C this takes a variable number of arguments, which stable Rust cannot define. They arrive
/// like fixed ones, except on Apple's Arm processors, where `value` therefore cannot be read.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_set_option(context: Pointer, option: c_int, value: usize) -> c_int {
    let has_value = !cfg!(all(target_vendor = "apple", target_arch = "aarch64"));
    answer(|| match has_value.then(|| set_option(context, option, value)).flatten() {
        Some(outcome) => Ok(outcome),
        None if option == LOG_LEVEL => Ok(0),
        None => Err(Code::NotSupported),
    })
}

fn set_option(context: Pointer, option: c_int, value: usize) -> Option<c_int> {
    type Function = unsafe extern "C" fn(Pointer, c_int, ...) -> c_int;
    let address =
        super::system::find("libusb_set_option").filter(|_| context != fallback_context())?;
    // SAFETY: that is the function's type, and it reads `value` only as the option's own type.
    Some(unsafe { std::mem::transmute::<usize, Function>(address)(context, option, value) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_set_debug(context: Pointer, level: c_int) {
    on_context(context, |it| system!(libusb_set_debug(it, level)), ())
}

/// A callback for all contexts may be set before there is any.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_set_log_cb(context: Pointer, callback: Pointer, mode: c_int) {
    let context = if context == fallback_context() { null_mut() } else { context };
    answer(|| system!(libusb_set_log_cb(context, callback, mode)))
}
