//! What a test can see of a simulated dock.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use usbpci::sim;

use crate::bytes;
use crate::wait::{invalid, wait};

#[pyclass(frozen, module = "usbpci")]
#[derive(Clone)]
pub struct Simulator(pub sim::Simulator);

#[pymethods]
impl Simulator {
    #[getter]
    fn violations(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        wait(py, || Ok(self.0.violations().iter().map(ToString::to_string).collect()))
    }

    #[getter]
    fn time(&self, py: Python<'_>) -> PyResult<f64> {
        wait(py, || Ok(self.0.clock().now().as_secs_f64()))
    }

    fn peek<'py>(&self, py: Python<'py>, address: u64, size: u64) -> PyResult<Bound<'py, PyBytes>> {
        bytes::new(py, size, |data| wait(py, || self.0.peek(address, data)))
    }

    fn poke(&self, py: Python<'_>, address: u64, data: &Bound<'_, PyAny>) -> PyResult<()> {
        bytes::reading(data, |data| wait(py, || self.0.poke(address, data)))
    }

    fn card_read<'py>(
        &self,
        py: Python<'py>,
        address: u64,
        size: u64,
    ) -> PyResult<Bound<'py, PyBytes>> {
        bytes::new(py, size, |data| wait(py, || routed(self.0.card_read(address, data), address)))
    }

    fn card_write(&self, py: Python<'_>, address: u64, data: &Bound<'_, PyAny>) -> PyResult<()> {
        bytes::reading(data, |data| wait(py, || routed(self.0.card_write(address, data), address)))
    }

    #[pyo3(signature = (vector = 0))]
    fn card_interrupt(&self, py: Python<'_>, vector: u16) -> PyResult<bool> {
        wait(py, || Ok(self.0.card_interrupt(vector)))
    }

    fn unplug(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, || {
            self.0.unplug();
            Ok(())
        })
    }

    fn set_error_rate(&self, py: Python<'_>, rate: f64) -> PyResult<()> {
        if !(0.0..=1.0).contains(&rate) {
            return Err(invalid(py, format!("{rate} is no share of the transfers"), "give 0 to 1"));
        }
        wait(py, || {
            self.0.set_error_rate(rate);
            Ok(())
        })
    }
}

fn routed(arrived: bool, address: u64) -> usbpci::Result<()> {
    arrived.then_some(()).ok_or_else(|| {
        let message = format!("the card's DMA at {address:#x} reached no memory");
        usbpci::Error::new(usbpci::Layer::Sim, usbpci::ErrorKind::Device, message)
            .advise("`violations` says why")
    })
}
