//! Starting a program on the libusb-compatible library.

use std::ffi::OsString;
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use usbpci::run::{Settings, exit_like};

use crate::wait::wait;

#[pyfunction]
#[pyo3(signature = (
    command, selector, *, stats, fast, direct, safe_uploads, field_requests, gap_us, capture, record
))]
#[allow(clippy::too_many_arguments, reason = "they are the command's options")]
pub fn run_and_exit(
    py: Python<'_>,
    command: Vec<OsString>,
    selector: &str,
    stats: bool,
    fast: bool,
    direct: bool,
    safe_uploads: bool,
    field_requests: bool,
    gap_us: u16,
    capture: Option<PathBuf>,
    record: Option<PathBuf>,
) -> PyResult<()> {
    let (program, arguments) =
        command.split_first().ok_or_else(|| PyValueError::new_err("name a program"))?;
    let mut command = Command::new(program);
    command.args(arguments);
    let mut settings = Settings::new(selector);
    (settings.fast, settings.direct, settings.safe_uploads) = (fast, direct, safe_uploads);
    (settings.field_requests, settings.gap) =
        (field_requests, Duration::from_micros(gap_us.into()));
    (settings.capture, settings.record) = (capture, record);
    wait(py, || {
        let (status, report) = settings.launch(command)?.wait_passing_signals()?;
        let notes = report.notes(status.success());
        for note in notes.into_iter().chain(stats.then(|| report.tally.to_string())) {
            // With stderr gone there is nobody left to tell.
            _ = writeln!(stderr(), "usbpci: {note}");
        }
        exit_like(status, &report)
    })
}
