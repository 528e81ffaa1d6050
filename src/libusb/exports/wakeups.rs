//! Waking the threads that wait for events inside the system's libusb, which cannot see a dock.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::Pointer;
use super::dispatch::on_context;
use crate::libusb::process;

/// How many threads are waiting in the system's libusb, or are about to.
pub(super) static SLEEPERS: AtomicUsize = AtomicUsize::new(0);
/// Whether the program has ever had a transfer or a hotplug callback with the system's libusb.
pub(super) static EXPECTS_FROM_SYSTEM: AtomicBool = AtomicBool::new(false);

/// Notes that the program may be waiting for something other than a dock.
pub(super) fn expect_from_system() {
    EXPECTS_FROM_SYSTEM.store(true, SeqCst);
}

/// Has the threads that wait in the system's libusb look at the docks again.
pub(super) fn wake_sleepers() {
    if SLEEPERS.load(SeqCst) > 0 {
        wake_all();
    }
}

/// Interrupts every context, even if no thread waits in it. That also wakes a program that polls
/// the files from `libusb_get_pollfds` by itself.
pub(super) fn wake_all() {
    // The lock keeps the contexts alive. Holding it is safe, since this function of the system's
    // libusb calls no other that could lead back to us.
    for &context in process::lock().iter().flat_map(|process| &process.contexts) {
        _ = system!(libusb_interrupt_event_handler(context as Pointer));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_interrupt_event_handler(context: Pointer) {
    on_context(context, |it| system!(libusb_interrupt_event_handler(it)), ())
}
