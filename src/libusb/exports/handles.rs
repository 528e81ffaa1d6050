//! Opening a device and setting it up.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::descriptors::describe;
use super::devices::{Devices, info};
use super::dispatch::{bulk_pipe, on_handle};
use super::tokens::Entry;
use super::{Out, Pointer, answer, transfers};
use crate::libusb::codes::Code;
use crate::libusb::listing;
use crate::libusb::process::{self, LAST_DOCK, enter};
use crate::usb::Operation;

fn perform(dock: usize, operation: Operation) -> Result<c_int, Code> {
    enter(dock)?.perform(operation).map(|()| 0)
}

/// Fails unless `given` is the number of the dock's `only` interface, setting or configuration.
fn require(given: c_int, only: c_int) -> Result<(), Code> {
    if given == only { Ok(()) } else { Err(Code::NotFound) }
}

fn open(device: Pointer, handle: Out<Pointer>) -> Result<c_int, Code> {
    let Some(Entry { dock, entry }) = Entry::of(device)? else {
        LAST_DOCK.set(None);
        return system!(libusb_open(device, handle));
    };
    handle.store(null_mut())?;
    process::lock()?.start_sharing(dock, transfers::deliver_from_background)?;
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    super::exit_hook::install();
    let info = enter(dock)?.open()?;
    let mut process = process::lock()?;
    // Opening may have loaded other firmware, which has other descriptors.
    process.register(&info);
    handle.store(Entry { dock, entry: process.docks[dock].listing.choose(entry) }.handle())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_open(device: Pointer, handle: Out<Pointer>) -> c_int {
    answer(|| open(device, handle))
}

/// A dock answers to the IDs of any build of the field firmware.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_open_device_with_vid_pid(
    context: Pointer,
    vendor_id: u16,
    product_id: u16,
) -> Pointer {
    let wanted = (vendor_id, product_id);
    let matching = |&device: &Pointer| {
        let Some(Entry { dock, .. }) = Entry::of(device).ok()? else {
            let descriptor = describe(device).ok()?;
            return ((descriptor.vendor_id, descriptor.product_id) == wanted).then_some(device);
        };
        let (own, other) = listing::ids(&info(dock).ok()?);
        let entry = [Some(own), other].iter().position(|&ids| ids == Some(wanted))?;
        Some(Entry { dock, entry }.device())
    };
    answer(|| {
        let (devices, mut handle) = (Devices::list(context)?, null_mut());
        open(devices.0.iter().find_map(matching).ok_or(Code::NotFound)?, Out(&raw mut handle))?;
        Ok(handle)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_close(handle: Pointer) {
    on_handle(handle, || system!(libusb_close(handle)), |dock| enter(dock).map(|mut it| it.close()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_device(handle: Pointer) -> Pointer {
    answer(|| match Entry::of(handle)? {
        Some(entry) => Ok(entry.device()),
        None => system!(libusb_get_device(handle)),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_configuration(handle: Pointer, value: Out<c_int>) -> c_int {
    on_handle(handle, || system!(libusb_get_configuration(handle, value)), |_| value.store(1))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_set_configuration(handle: Pointer, value: c_int) -> c_int {
    let ours = |dock| require(value, 1).and_then(|()| perform(dock, Operation::Configure));
    on_handle(handle, || system!(libusb_set_configuration(handle, value)), ours)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_claim_interface(handle: Pointer, interface: c_int) -> c_int {
    let ours = |dock| require(interface, 0).and_then(|()| perform(dock, Operation::Claim));
    on_handle(handle, || system!(libusb_claim_interface(handle, interface)), ours)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_release_interface(handle: Pointer, interface: c_int) -> c_int {
    let ours = |dock| require(interface, 0).and_then(|()| enter(dock)?.release()).map(|()| 0);
    on_handle(handle, || system!(libusb_release_interface(handle, interface)), ours)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_set_interface_alt_setting(
    handle: Pointer,
    interface: c_int,
    setting: c_int,
) -> c_int {
    let theirs = || system!(libusb_set_interface_alt_setting(handle, interface, setting));
    on_handle(handle, theirs, |dock| {
        require(interface, 0)?;
        require(setting, 0).or(Err(Code::NotSupported))?;
        perform(dock, Operation::SelectSetting)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_clear_halt(handle: Pointer, endpoint: u8) -> c_int {
    let ours = |dock| perform(dock, Operation::ClearHalt(bulk_pipe(endpoint)?));
    on_handle(handle, || system!(libusb_clear_halt(handle, endpoint)), ours)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_reset_device(handle: Pointer) -> c_int {
    let ours = |dock| perform(dock, Operation::Reset);
    on_handle(handle, || system!(libusb_reset_device(handle)), ours)
}

/// Each takes a handle first, and for a dock always gives the outcome after `=`.
macro_rules! fixed_for_docks {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $outcome:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(handle: Pointer, $($argument: $type),*) -> $result {
            on_handle(handle, || system!($name(handle $(, $argument)*)), |_| $outcome)
        }
    )*};
}

// No kernel driver binds to a dock by itself. If one was bound by hand, the claim fails and says
// so.
fixed_for_docks! {
    fn libusb_kernel_driver_active(interface: c_int) -> c_int = Ok(0);
    fn libusb_detach_kernel_driver(interface: c_int) -> c_int = Err(Code::NotFound);
    fn libusb_attach_kernel_driver(interface: c_int) -> c_int = Err(Code::NotFound);
    fn libusb_set_auto_detach_kernel_driver(enable: c_int) -> c_int = Ok(0);
}

fixed_for_docks! {
    fn libusb_alloc_streams(streams: u32, endpoints: Pointer, count: c_int) -> c_int =
        Err(Code::NotSupported);
    fn libusb_free_streams(endpoints: Pointer, count: c_int) -> c_int = Err(Code::NotSupported);
    fn libusb_dev_mem_alloc(length: usize) -> Pointer = Err(Code::NotSupported);
    fn libusb_dev_mem_free(memory: Pointer, length: usize) -> c_int = Err(Code::NotSupported);
    fn libusb_endpoint_supports_raw_io(endpoint: u8) -> c_int = Ok(0);
    fn libusb_endpoint_set_raw_io(endpoint: u8, enable: c_int) -> c_int = Err(Code::NotSupported);
    fn libusb_get_max_raw_io_transfer_size(endpoint: u8) -> c_int = Err(Code::NotSupported);
    fn libusb_interrupt_transfer(
        endpoint: u8, data: Pointer, length: c_int, transferred: Pointer, timeout: u32
    ) -> c_int = Err(Code::NotSupported);
}
