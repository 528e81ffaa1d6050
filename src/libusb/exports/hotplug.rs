//! Callbacks for devices that come and go.
//!
//! The program must be told of a dock by our tokens, which may show other IDs than the device that
//! the system's libusb lists for it, its *twin*. So we register with the system's libusb for every
//! device, replace a twin by the dock's tokens, and only then apply the program's filter.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::descriptors::describe;
use super::devices::{Devices, entries, location, shown_as};
use super::dispatch::{of_system, on_context};
use super::{Out, Pointer, answer, guarded, wakeups};
use crate::libusb::codes::Code;
use crate::libusb::process;

const ARRIVED: c_int = 1;
const ENUMERATE: c_int = 1;
const ANY: c_int = -1;

/// It returns nonzero to be called no more.
type Callback = unsafe extern "C" fn(Pointer, Pointer, c_int, Pointer) -> c_int;

/// One registration. It is never freed, since another thread may be calling it when it ends.
struct Watcher {
    context: Pointer,
    /// The vendor, the product and the class.
    filter: [c_int; 3],
    callback: Callback,
    data: Pointer,
}

impl Watcher {
    /// Calls the program if `device` passes the filter. Returns whether it wants no more calls.
    fn tell(&self, context: Pointer, device: Pointer, event: c_int) -> bool {
        let is_wanted = describe(device).is_ok_and(|it| {
            let values = [it.vendor_id, it.product_id, it.class[0].into()].map(c_int::from);
            self.filter.into_iter().zip(values).all(|(wanted, is)| wanted == ANY || wanted == is)
        });
        // SAFETY: the program gave this function for this purpose.
        is_wanted && unsafe { (self.callback)(context, device, event, self.data) } != 0
    }
}

/// What the program has seen of a device that has now left.
fn was_shown_as(device: Pointer) -> Result<Vec<Pointer>, Code> {
    let location = location(device);
    let mut process = process::lock()?;
    let is_twin = |dock: &process::KnownDock| dock.twins.values().any(|&it| it == device as usize);
    let Some(dock) = process.docks.iter().position(is_twin) else {
        return Ok(Vec::from_iter((!process.hidden.contains(&location)).then_some(device)));
    };
    Ok(entries(&mut process, dock))
}

/// The callback that the system's libusb gets in place of the program's.
unsafe extern "C" fn on_system_event(
    context: Pointer,
    device: Pointer,
    event: c_int,
    data: Pointer,
) -> c_int {
    // SAFETY: we registered a watcher as the data.
    let watcher = unsafe { &*data.cast::<Watcher>() };
    let shown = guarded(|| match event {
        ARRIVED => shown_as(watcher.context, device, &mut process::scan()?),
        _ => was_shown_as(device),
    });
    shown.unwrap_or_default().into_iter().any(|it| watcher.tell(context, it, event)).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_hotplug_register_callback(
    context: Pointer,
    events: c_int,
    flags: c_int,
    vendor_id: c_int,
    product_id: c_int,
    class: c_int,
    callback: Option<Callback>,
    data: Pointer,
    handle: Out<c_int>,
) -> c_int {
    answer(|| {
        let (context, filter) = (of_system(context)?, [vendor_id, product_id, class]);
        let callback = callback.ok_or(Code::InvalidParam)?;
        let watcher: &Watcher = Box::leak(Box::new(Watcher { context, filter, callback, data }));
        let (ours, data) =
            (Some(on_system_event as Callback), std::ptr::from_ref(watcher) as Pointer);
        // We announce the attached devices ourselves, since a simulated dock has no twin.
        let others = flags & !ENUMERATE;
        wakeups::expect_from_system();
        let outcome = system!(libusb_hotplug_register_callback(
            context, events, others, ANY, ANY, ANY, ours, data, handle
        ))?;
        // This also finds the docks' twins, by which their leaving is recognised.
        let devices = Devices::list(context)?;
        if outcome == 0 && flags & ENUMERATE != 0 && events & ARRIVED != 0 {
            devices.0.iter().for_each(|&device| _ = watcher.tell(context, device, ARRIVED));
        }
        Ok(outcome)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_hotplug_deregister_callback(context: Pointer, handle: c_int) {
    on_context(context, |it| system!(libusb_hotplug_deregister_callback(it, handle)), ())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_hotplug_get_user_data(context: Pointer, handle: c_int) -> Pointer {
    let theirs = |it| system!(libusb_hotplug_get_user_data(it, handle));
    // SAFETY: the system's libusb has only watchers as data, and gives null for an unknown handle.
    let watcher = unsafe { on_context(context, theirs, null_mut()).cast::<Watcher>().as_ref() };
    watcher.map_or(null_mut(), |watcher| watcher.data)
}
