//! Stopping a long call early, as for Ctrl-C.

use std::cell::Cell;

use crate::{Error, ErrorKind, Layer, Result};

thread_local! {
    static SHOULD_STOP: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Runs `work`, during which this thread's polls and streams ask `should_stop` between their
/// steps. Once that is true the call fails as [`ErrorKind::Interrupted`], and leaves things as
/// a timeout would. A single USB transfer still runs to its end or its deadline.
///
/// `should_stop` is asked often and with the device locked, so it must be quick and must not
/// use the device.
///
/// ```
/// use std::time::Duration;
///
/// let wait = || usbpci::Clock::default().poll(Duration::MAX, || Ok(None::<()>));
/// let error = usbpci::interruptible(|| true, wait).unwrap_err();
/// assert_eq!(error.kind(), usbpci::ErrorKind::Interrupted);
/// ```
#[inline]
pub fn interruptible<T>(should_stop: fn() -> bool, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<fn() -> bool>);

    impl Drop for Restore {
        fn drop(&mut self) {
            SHOULD_STOP.set(self.0);
        }
    }

    let _outer = Restore(SHOULD_STOP.replace(Some(should_stop)));
    work()
}

/// Fails if the caller of [`interruptible`] wants to stop.
pub(crate) fn check_stop() -> Result<()> {
    if SHOULD_STOP.get().is_some_and(|should_stop| should_stop()) {
        return Err(Error::new(Layer::Input, ErrorKind::Interrupted, "stopped on request"));
    }
    Ok(())
}
