//! Enabled interrupt vectors.

use std::sync::Arc;

use pyo3::prelude::*;
use usbpci::device::{self, InterruptKind};

use crate::held::{Close, Held};
use crate::wait::{invalid, seconds};

#[pyclass(frozen, module = "usbpci")]
pub struct Interrupts(pub Arc<Held<Box<dyn device::Interrupts>>>);

#[pymethods]
impl Interrupts {
    #[pyo3(signature = (vector = 0, *, timeout = 1.0))]
    fn wait(&self, py: Python<'_>, vector: u16, timeout: f64) -> PyResult<u64> {
        let timeout = seconds(py, timeout)?;
        self.0.with(py, |interrupts| interrupts.wait(vector, timeout))
    }

    fn close(&self) {
        self.0.close();
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        self.close();
    }
}

pub fn kind(py: Python<'_>, name: &str) -> PyResult<InterruptKind> {
    match name.to_ascii_lowercase().as_str() {
        "msi" => Ok(InterruptKind::Msi),
        "msi-x" | "msix" => Ok(InterruptKind::MsiX),
        _ => Err(invalid(py, format!("{name:?} is no kind of interrupt"), "choose msi or msi-x")),
    }
}
