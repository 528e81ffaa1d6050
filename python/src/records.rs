//! The library's plain values, as the records of `usbpci._types`.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::Serialize;
use usbpci::asm24::{Link, Telemetry};
use usbpci::device::Features;
use usbpci::pci::{Bar, Layout};

use crate::wait::record;

pub type Record<'py> = PyResult<Bound<'py, PyAny>>;

/// A value as the dictionaries and lists of the tool's JSON.
pub fn report(py: Python<'_>, value: impl Serialize) -> Record<'_> {
    let text = serde_json::json!(value).to_string();
    py.import("json")?.call_method1("loads", (text,))
}

pub fn bars<'py>(py: Python<'py>, bars: &[Bar]) -> PyResult<Bound<'py, PyDict>> {
    let by_index = PyDict::new(py);
    for bar in bars {
        let fields = (bar.kind.to_string(), bar.address, bar.size);
        by_index.set_item(bar.index, record(py, "Bar", fields)?)?;
    }
    Ok(by_index)
}

pub fn functions<'py>(py: Python<'py>, layout: &Layout) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let describe = |it: &usbpci::pci::Function| {
        let (address, is_bridge) = (it.address.to_string(), it.bridge.is_some());
        let fields = (address, it.vendor, it.device, it.class, bars(py, &it.bars)?, is_bridge);
        record(py, "Function", fields)
    };
    layout.functions().iter().map(describe).collect()
}

pub fn features(py: Python<'_>, it: Features) -> Record<'_> {
    let fields = (
        it.interrupts,
        it.dma_capacity,
        it.read_needs_completion,
        it.dma_write_block,
        it.whole_64_bit_accesses,
    );
    record(py, "Features", fields)
}

pub fn link(py: Python<'_>, link: Link) -> Record<'_> {
    record(py, "Link", (link.state.to_string(), link.ltssm, link.generation, link.width))
}

pub fn telemetry(
    py: Python<'_>,
    readings: Option<Telemetry>,
) -> PyResult<Option<Bound<'_, PyAny>>> {
    let describe = |it: Telemetry| record(py, "Telemetry", (it.millivolts, it.milliamps, it.fault));
    readings.map(describe).transpose()
}
