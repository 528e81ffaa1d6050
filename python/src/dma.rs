//! DMA buffers.

use std::sync::Arc;

use pyo3::prelude::*;
use usbpci::DmaUse;

use crate::bytes;
use crate::held::{Close, Held};
use crate::region::{Memory, Region};
use crate::wait::invalid;

#[pyclass(frozen, extends = Region, sequence, module = "usbpci")]
pub struct DmaBuffer {
    pub buffer: Arc<Held<usbpci::DmaBuffer>>,
    #[pyo3(get)]
    bus_address: u64,
}

impl DmaBuffer {
    pub fn new(py: Python<'_>, buffer: Arc<Held<usbpci::DmaBuffer>>) -> PyResult<Bound<'_, Self>> {
        let (bus_address, len) = buffer.with(py, |it| Ok((it.bus_address(), it.len())))?;
        let region = Region::new(Memory::Dma(buffer.clone()), len as u64);
        Bound::new(py, PyClassInitializer::from(region).add_subclass(Self { buffer, bus_address }))
    }
}

#[pymethods]
impl DmaBuffer {
    fn prepare_read(&self, py: Python<'_>, offset: usize, size: usize) -> PyResult<()> {
        self.buffer.with(py, |buffer| buffer.prepare_read(offset, size))
    }

    fn cancel_read(&self, py: Python<'_>) -> PyResult<()> {
        self.buffer.with(py, |buffer| {
            buffer.cancel_read();
            Ok(())
        })
    }

    fn write_batch(&self, py: Python<'_>, pieces: Vec<(usize, Bound<'_, PyAny>)>) -> PyResult<()> {
        let copy =
            |(offset, data): &(usize, _)| bytes::reading(data, |it| Ok((*offset, it.to_vec())));
        let copies = pieces.iter().map(copy).collect::<PyResult<Vec<_>>>()?;
        let pieces = Vec::from_iter(copies.iter().map(|(offset, data)| (*offset, &data[..])));
        self.buffer.with(py, |buffer| buffer.write_batch(&pieces))
    }

    fn close(&self) {
        self.buffer.close();
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        self.close();
    }
}

pub fn usage(py: Python<'_>, name: &str) -> PyResult<DmaUse> {
    Ok(match name {
        "to_card" => DmaUse::ToCard,
        "from_card" => DmaUse::FromCard,
        "bidirectional" => DmaUse::Bidirectional,
        "polled" => DmaUse::Polled,
        "completion" => DmaUse::Completion,
        _ => {
            let advice = "choose to_card, from_card, bidirectional, polled or completion";
            return Err(invalid(py, format!("{name:?} is no use of a DMA buffer"), advice));
        }
    })
}
