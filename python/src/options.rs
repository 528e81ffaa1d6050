//! The selector and the keyword arguments that every way of opening a device takes.

use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use usbpci::Target;
use usbpci::pci::LinkSpeed;

use crate::wait::{invalid, parse, seconds, wait};

const LONGEST_GAP: Duration = Duration::from_millis(100);

/// The keys of `usbpci.Options`.
pub type Options<'a, 'py> = &'a Bound<'py, PyDict>;

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn target(
    py: Python<'_>,
    selector: Option<String>,
    options: Option<Options>,
) -> PyResult<Target> {
    let selector = selector.or_else(|| setting("USBPCI_DEVICE"));
    let mut target = wait(py, || Target::new(selector.as_deref().unwrap_or("usb")))?;
    if let Some(stack) = setting("USBPCI_USB_STACK") {
        target.usb_stack = parse(py, &stack)?;
    }
    for (key, value) in options.into_iter().flatten() {
        apply(&mut target, &key.extract::<String>()?, &value)?;
    }
    Ok(target)
}

fn apply(target: &mut Target, key: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    let (py, options) = (value.py(), &mut target.options);
    match key {
        "function" | "capture" | "link_timeout" | "gap" | "max_link_speed" if value.is_none() => {}
        "wait" => target.wait = seconds(py, value.extract::<Option<f64>>()?.unwrap_or(0.0))?,
        "function" => target.function = Some(parse(py, &value.extract::<String>()?)?),
        "capture" => target.capture = Some(value.extract()?),
        "link_timeout" => options.link_timeout = seconds(py, value.extract()?)?,
        "gap" => options.gap = gap(py, value.extract()?)?,
        "field_requests" => options.field_requests = value.extract()?,
        "self_rearm" => options.self_rearm = value.extract()?,
        "max_link_speed" => options.max_link_speed = Some(LinkSpeed(value.extract()?)),
        "grow_bars" => options.grow_bars = value.extract()?,
        "fast" => target.fast = value.extract()?,
        "interrupts" => options.interrupts = value.extract()?,
        "may_reset" => options.may_reset = value.extract()?,
        "detach_storage" => options.detach_storage = value.extract()?,
        _ => {
            let message = format!("unexpected keyword argument {key:?}; see usbpci.Options");
            return Err(PyTypeError::new_err(message));
        }
    }
    Ok(())
}

fn gap(py: Python<'_>, value: f64) -> PyResult<Duration> {
    let gap = seconds(py, value)?;
    if gap > LONGEST_GAP {
        let message = format!("a gap of {gap:?} is too long");
        return Err(invalid(py, message, "give at most 0.1 seconds"));
    }
    Ok(gap)
}
