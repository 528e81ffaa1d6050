//! USB captures, read back as accesses.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use usbpci::trace::{self, DecodeOptions, TraceWriter};
use usbpci::{Error, Layer};

use crate::held::{Family, Held, lock};
use crate::records::report;
use crate::wait::{check_signals, invalid, wait};

const BARS: u8 = 6;

#[pyfunction]
#[pyo3(signature = (path, *, bars = None, usb_device = None))]
pub fn decode(
    py: Python<'_>,
    path: PathBuf,
    bars: Option<BTreeMap<u8, u64>>,
    usb_device: Option<(u16, u8)>,
) -> PyResult<Decoder> {
    let mut options = DecodeOptions::default();
    (options.bars, options.device) = (bars.into_iter().flatten().collect(), usb_device);
    if let Some((index, _)) = options.bars.iter().find(|(index, _)| *index >= BARS) {
        return Err(invalid(py, format!("there is no BAR {index}"), "the BARs are 0 to 5"));
    }
    let decoder = wait(py, || {
        let file = File::open(&path).map_err(|cause| Error::io(Layer::Input, "opening it", cause));
        file.and_then(|file| trace::Decoder::new(file, options))
            .map_err(|error| error.context(path.display()))
    })?;
    Ok(Decoder(Family::default().hold(Mutex::new(decoder))))
}

#[pyclass(frozen, module = "usbpci")]
pub struct Decoder(Arc<Held<Mutex<trace::Decoder<File>>>>);

#[pymethods]
impl Decoder {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let event = self.0.with(py, |decoder| lock(decoder).next().transpose())?;
        event.map(|event| report(py, event)).transpose()
    }

    #[pyo3(signature = (*, expect = false))]
    fn to_trace(&self, py: Python<'_>, expect: bool) -> PyResult<String> {
        self.0.with(py, |decoder| {
            let mut writer = TraceWriter::new(expect);
            let lines = |event| check_signals().and(event).and_then(|event| writer.lines(&event));
            lock(decoder).by_ref().map(lines).collect()
        })
    }

    #[getter]
    fn other_docks(&self, py: Python<'_>) -> PyResult<Vec<(u16, u8)>> {
        self.0.with(py, |decoder| Ok(lock(decoder).other_docks().collect()))
    }
}
