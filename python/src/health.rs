//! Status, doctor, self-test, soak and bench, whose reports are the tool's JSON.

use std::ops::ControlFlow;

use pyo3::prelude::*;
use serde_json::json;
use usbpci::health::{self, Permission, Reading, SelftestOptions, SoakLength, SoakOptions};

use crate::options::{self, Options};
use crate::records::{Record, report};
use crate::wait::{check_signals, invalid, seconds, wait};

#[pyfunction]
#[pyo3(signature = (selector = None, **options))]
pub fn status<'py>(
    py: Python<'py>,
    selector: Option<String>,
    options: Option<Options>,
) -> Record<'py> {
    let target = options::target(py, selector, options)?;
    report(py, wait(py, move || Reading::take(&target))?)
}

#[pyfunction]
#[pyo3(signature = (selector = None, **options))]
pub fn doctor<'py>(
    py: Python<'py>,
    selector: Option<String>,
    options: Option<Options>,
) -> Record<'py> {
    let target = options::target(py, selector, options)?;
    report(py, wait(py, move || Ok(json!(health::doctor(&target, |_| {}))))?)
}

#[pyfunction]
#[pyo3(signature = (selector = None, *, allow = None, only = None, scratch_bar = None, **options))]
pub fn selftest<'py>(
    py: Python<'py>,
    selector: Option<String>,
    allow: Option<Vec<String>>,
    only: Option<Vec<String>>,
    scratch_bar: Option<u8>,
    options: Option<Options>,
) -> Record<'py> {
    let mut settings = SelftestOptions::default();
    settings.allow =
        allow.iter().flatten().map(|it| permission(py, it)).collect::<PyResult<_>>()?;
    (settings.only, settings.scratch_bar) = (only.unwrap_or_default(), scratch_bar);
    let target = options::target(py, selector, options)?;
    let run = move || health::selftest(&target, &settings, |_| unless_signalled());
    // A check puts back what it has changed, so signals are heard only between checks.
    report(py, wait(py, || usbpci::interruptible(|| false, run))?)
}

#[pyfunction]
#[pyo3(signature = (
    selector = None, *, operations = None, duration = None, scratch = None, seed = 0, **options
))]
pub fn soak<'py>(
    py: Python<'py>,
    selector: Option<String>,
    operations: Option<u64>,
    duration: Option<f64>,
    scratch: Option<(u8, u64)>,
    seed: u64,
    options: Option<Options>,
) -> Record<'py> {
    let mut settings = SoakOptions::default();
    settings.length = match (operations, duration) {
        (None, None) => settings.length,
        (Some(count), None) => SoakLength::Operations(count),
        (None, Some(time)) => SoakLength::Time(seconds(py, time)?),
        _ => return Err(invalid(py, "a soak has one length", "give operations or duration")),
    };
    (settings.scratch, settings.seed) = (scratch, seed);
    let target = options::target(py, selector, options)?;
    let found = wait(py, move || {
        let bridge = target.bridge()?;
        // Otherwise a signal would count as one more failed operation.
        let run = || health::soak(&target, &bridge, &settings, |_| unless_signalled());
        usbpci::interruptible(|| false, run)
    })?;
    let counts = report(py, &found)?;
    counts.set_item("failure", found.failure.map(|error| error.to_string()))?;
    Ok(counts)
}

#[pyfunction]
#[pyo3(signature = (selector = None, *, size = None, scratch = None, scratch_lba = None, **options))]
pub fn bench<'py>(
    py: Python<'py>,
    selector: Option<String>,
    size: Option<u64>,
    scratch: Option<(u8, u64)>,
    scratch_lba: Option<u64>,
    options: Option<Options>,
) -> Record<'py> {
    let mut settings = usbpci::bench::Options::default();
    let (bar, offset) = scratch.unzip();
    (settings.scratch_bar, settings.scratch_offset) = (bar, offset.unwrap_or(0));
    (settings.size, settings.scratch_lba) = (size.unwrap_or(settings.size), scratch_lba);
    let target = options::target(py, selector, options)?;
    report(py, wait(py, move || usbpci::bench::run(&target, &*target.device()?, &settings))?)
}

fn unless_signalled() -> ControlFlow<()> {
    check_signals().map_or(ControlFlow::Break(()), ControlFlow::Continue)
}

fn permission(py: Python<'_>, name: &str) -> PyResult<Permission> {
    match name {
        "write" => Ok(Permission::Write),
        "reset" => Ok(Permission::Reset),
        "read-disk" => Ok(Permission::ReadDisk),
        _ => Err(invalid(
            py,
            format!("{name:?} is no permission"),
            "choose write, reset or read-disk",
        )),
    }
}
