//! The `usbpci run` that has started this process, as the adapter needs it.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use usbpci::run::{AdapterRun, Route};

use crate::bridge::Bridge;
use crate::device::Device;
use crate::wait::wait;

#[pyclass(frozen, module = "usbpci._native")]
pub struct Run(AdapterRun);

#[pymethods]
impl Run {
    #[staticmethod]
    fn current() -> Option<Self> {
        AdapterRun::current().map(Self)
    }

    #[getter]
    fn selector(&self) -> &str {
        &self.0.settings.selector
    }

    #[getter]
    fn safe_uploads(&self) -> bool {
        self.0.settings.safe_uploads
    }

    #[getter]
    fn needs_adapter(&self) -> bool {
        self.0.settings.route == Some(Route::Adapter)
    }

    fn open(&self, py: Python<'_>, selector: &str) -> PyResult<Device> {
        wait(py, || Bridge::open(&self.0.target(selector)?)?.into_device(None, false))
    }

    fn save(&self, py: Python<'_>, report: &str) -> PyResult<()> {
        let report = serde_json::from_str(report);
        let report = report.map_err(|cause| PyValueError::new_err(cause.to_string()))?;
        py.detach(|| self.0.save(&report));
        Ok(())
    }
}
