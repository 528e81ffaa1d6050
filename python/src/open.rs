//! Finding and opening devices.

use std::sync::Arc;

use pyo3::prelude::*;
use usbpci::asm24::identify;
use usbpci::text::printable;

use crate::bridge::Bridge;
use crate::device::Device;
use crate::options::{self, Options};
use crate::wait::{record, wait};

#[pyfunction]
#[pyo3(signature = (selector = None, *, as_is = false, **options))]
pub fn open(
    py: Python<'_>,
    selector: Option<String>,
    as_is: bool,
    options: Option<Options>,
) -> PyResult<Device> {
    let mut target = options::target(py, selector, options)?;
    // Loading firmware would reset the card.
    target.fast &= !as_is;
    wait(py, || {
        if !target.is_bridge() {
            let device = if as_is { target.device_as_is() } else { target.device() };
            return Ok(Device::new(device?, None, Arc::default()));
        }
        target.wait_for_supply()?;
        Bridge::open(&target)?.into_device(target.function, as_is)
    })
}

#[pyfunction]
#[pyo3(signature = (selector = None, **options))]
pub fn open_bridge(
    py: Python<'_>,
    selector: Option<String>,
    options: Option<Options>,
) -> PyResult<Bridge> {
    let target = options::target(py, selector, options)?;
    wait(py, || Bridge::open(&target))
}

#[pyfunction]
pub fn bridges(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let devices = wait(py, usbpci::usb::list)?;
    let found = devices.iter().filter_map(|device| {
        let serial = printable(&device.serial).to_string();
        Some((&device.location, identify(device)?.name(), serial))
    });
    found.map(|fields| record(py, "BridgeInfo", fields)).collect()
}
