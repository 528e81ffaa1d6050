//! Several accesses as one call.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use usbpci::device::{Space, Token};

use crate::bytes;
use crate::wait::{invalid, seconds};

/// A batch keeps its results in memory. At a bridge's pace this is half a minute of reading.
const MOST_READ: usize = 64 << 20;

#[pyclass(module = "usbpci")]
#[derive(Default)]
pub struct Batch {
    pub steps: usbpci::device::Batch,
    tokens: Vec<Token>,
    bytes_read: usize,
}

fn to_space(name: &Bound<'_, PyAny>) -> PyResult<Space> {
    match name.extract() {
        Ok(index) => Ok(Space::Bar(index)),
        Err(_) if name.eq("config")? => Ok(Space::Config),
        Err(_) => {
            let advice = "give a BAR's index or \"config\"";
            Err(invalid(name.py(), format!("{name:?} is no address space"), advice))
        }
    }
}

#[pymethods]
impl Batch {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn write(
        &mut self,
        space: &Bound<'_, PyAny>,
        offset: u64,
        data: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        bytes::reading(data, |data| {
            self.steps.write(to_space(space)?, offset, data);
            Ok(())
        })
    }

    fn read(&mut self, space: &Bound<'_, PyAny>, offset: u64, size: usize) -> PyResult<()> {
        if size > MOST_READ - self.bytes_read {
            let message = format!("a read of {size} bytes takes the batch past 64 MiB of reads");
            return Err(invalid(space.py(), message, "use a region or a `Copier`"));
        }
        self.tokens.push(self.steps.read(to_space(space)?, offset, size));
        self.bytes_read += size;
        Ok(())
    }

    #[pyo3(signature = (space, offset, value, *, mask = u32::MAX, timeout = 1.0))]
    fn poll(
        &mut self,
        space: &Bound<'_, PyAny>,
        offset: u64,
        value: u32,
        mask: u32,
        timeout: f64,
    ) -> PyResult<()> {
        let timeout = seconds(space.py(), timeout)?;
        self.tokens.push(self.steps.poll(to_space(space)?, offset, mask, value, timeout));
        Ok(())
    }

    #[getter]
    fn completed(&self) -> usize {
        self.steps.completed()
    }

    #[getter]
    pub fn results<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyBytes>> {
        let results = self.tokens.iter().map_while(|&token| self.steps.bytes(token));
        results.map(|bytes| PyBytes::new(py, bytes)).collect()
    }
}
