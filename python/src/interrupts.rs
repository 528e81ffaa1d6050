//! Enabled interrupt vectors.

use std::sync::Arc;

use pyo3::prelude::*;
use usbpci::device::{self, InterruptKind};

use crate::dma::DmaBuffer;
use crate::held::{Close, Family, Held};
use crate::wait::{invalid, seconds};

#[pyclass(frozen, module = "usbpci")]
pub struct Interrupts(pub Arc<Held<Box<dyn device::Interrupts>>>, pub Arc<Family>);

#[pymethods]
impl Interrupts {
    #[pyo3(signature = (vector = 0, *, timeout = 1.0))]
    fn wait(&self, py: Python<'_>, vector: u16, timeout: f64) -> PyResult<u64> {
        let timeout = seconds(py, timeout)?;
        self.0.with(py, |interrupts| interrupts.wait(vector, timeout))
    }

    #[pyo3(signature = (vector = 0))]
    fn reserve(&self, py: Python<'_>, vector: u16) -> PyResult<()> {
        self.0.with(py, |interrupts| interrupts.reserve(vector))
    }

    #[pyo3(signature = (vector, buffer, *, timeout = 1.0))]
    fn fetch<'py>(
        &self,
        py: Python<'py>,
        vector: u16,
        buffer: &DmaBuffer,
        timeout: f64,
    ) -> PyResult<Option<Bound<'py, DmaBuffer>>> {
        let timeout = seconds(py, timeout)?;
        let arrived = self.0.with(py, |it| it.fetch(vector, &*buffer.buffer.get()?, timeout))?;
        arrived.map(|arrived| DmaBuffer::new(py, self.1.hold(arrived))).transpose()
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
        "intx" => Ok(InterruptKind::Intx),
        _ => Err(invalid(
            py,
            format!("{name:?} is no kind of interrupt"),
            "choose msi, msi-x or intx",
        )),
    }
}
