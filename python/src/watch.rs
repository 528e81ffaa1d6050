//! Following a BAR's registers as they change.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use usbpci::bringup::{self, Change};

use crate::held::{Held, lock};
use crate::wait::record;

#[pyclass(frozen, module = "usbpci")]
pub struct Watch(pub Arc<Held<Mutex<bringup::Watch>>>);

#[pymethods]
impl Watch {
    fn changes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let changes = self.0.with(py, |watch| lock(watch).changes())?;
        let describe = |it: Change| record(py, "Change", (it.offset, it.width, it.old, it.new));
        changes.into_iter().map(describe).collect()
    }
}
