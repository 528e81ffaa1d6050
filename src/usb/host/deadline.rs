//! A deadline for calls into the system's USB stack.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::{Error, ErrorKind, Layer, Result};

/// Runs a call that the kernel may never return from on a thread of its own, and leaves that
/// thread behind after `timeout`.
pub(super) fn bounded<T: Send + 'static>(
    timeout: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .name("usbpci-usb".into())
        .spawn(move || drop(sender.send(call())))
        .map_err(|cause| Error::io(Layer::Usb, "starting a thread", cause))?;
    receiver.recv_timeout(timeout).map_err(|_| unresponsive())
}

pub(super) fn unresponsive() -> Error {
    Error::new(Layer::Usb, ErrorKind::Timeout, "the system's USB stack does not respond")
        .advise("replug the dock; if other USB devices are dead too, restart the computer")
}
