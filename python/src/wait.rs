//! Calling the library: without the GIL, open to Ctrl-C, and with its errors as exceptions.
//!
//! The library checks for signals while it holds its locks, and that takes the GIL. So nothing
//! that may need those locks, not even a drop, may run with the GIL held.

use std::cell::Cell;
use std::str::FromStr;
use std::time::{Duration, Instant};

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use usbpci::{Error, ErrorKind, Layer};

/// Taking the GIL from a busy thread takes 5 ms, so it must be rare.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

thread_local! {
    /// The exception that a signal handler or callback raised during the current call.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
    static LAST_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` while other Python threads go on.
pub fn wait<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> usbpci::Result<T> + Send,
) -> PyResult<T> {
    if in_signal_handler() {
        let error = Error::new(Layer::Input, ErrorKind::Busy, "a signal handler used a device")
            .advise("raise an exception or set a flag, and use the device afterwards");
        return Err(exception(py, &error));
    }
    let outer = RAISED.take();
    let outcome = py.detach(|| usbpci::interruptible(signal_raised, work));
    match RAISED.replace(outer) {
        Some(raised) => {
            py.detach(|| drop(outcome));
            Err(raised)
        }
        None => outcome.map_err(|error| exception(py, &error)),
    }
}

/// Calls back into Python from [`wait`], which will raise the exception if there is one.
pub fn call_back<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> usbpci::Result<T> {
    let stopped = || Error::new(Layer::Input, ErrorKind::Interrupted, "stopped by Python");
    let attached = Python::try_attach(|py| {
        call(py).map_err(|raised| {
            RAISED.set(RAISED.take().or(Some(raised)));
            stopped()
        })
    });
    attached.unwrap_or_else(|| Err(stopped()))
}

/// Whether this thread is in a handler that interrupted the library, whose locks it may hold.
pub fn in_signal_handler() -> bool {
    IN_HANDLER.get()
}

pub fn check_signals() -> usbpci::Result<()> {
    if LAST_CHECK.get().is_some_and(|last| last.elapsed() < SIGNAL_PERIOD) {
        return Ok(());
    }
    IN_HANDLER.set(true);
    let outcome = call_back(|py| py.check_signals());
    IN_HANDLER.set(false);
    LAST_CHECK.set(Some(Instant::now()));
    outcome
}

fn signal_raised() -> bool {
    check_signals().is_err()
}

/// The exception whose class is named after the error's kind.
pub fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let make = || {
        let module = py.import("usbpci._errors")?;
        let name = format!("{:?}", error.kind());
        let class = module.getattr(name + "Error").or_else(|_| module.getattr("Error"))?;
        class.call1((error.message(), error.layer().to_string(), error.advice()))
    };
    make().map_or_else(|failure| failure, PyErr::from_value)
}

pub fn invalid(py: Python<'_>, message: impl Into<String>, advice: &str) -> PyErr {
    exception(py, &Error::new(Layer::Input, ErrorKind::InvalidInput, message).advise(advice))
}

pub fn parse<T: FromStr<Err = Error>>(py: Python<'_>, text: &str) -> PyResult<T> {
    text.parse().map_err(|error| exception(py, &error))
}

pub fn seconds(py: Python<'_>, value: f64) -> PyResult<Duration> {
    let duration = Duration::try_from_secs_f64(value).ok().filter(|_| value <= 1e9);
    duration
        .ok_or_else(|| invalid(py, format!("{value} is no time to wait"), "give 0 to 1e9 seconds"))
}

/// One of the records of `usbpci._types`.
pub fn record<'py>(
    py: Python<'py>,
    name: &str,
    fields: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    py.import("usbpci._types")?.getattr(name)?.call1(fields)
}
