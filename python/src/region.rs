//! Device memory that indexes and slices like a `memoryview`.

use std::sync::Arc;

use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PySlice};
use usbpci::PciDevice;
use usbpci::asm24::{Bank, Bridge};

use crate::bytes;
use crate::held::Held;
use crate::idle::IdleSender;
use crate::item::Item;
use crate::wait::{check_signals, invalid, wait};

/// Signals are checked between pieces of a BAR access. The bridge cuts its streams here too.
const PIECE: usize = 256 << 10;

#[derive(Clone)]
pub enum Memory {
    Bar(Arc<Held<usbpci::Region>>, Option<Arc<IdleSender>>),
    Config(Arc<Held<Box<dyn PciDevice>>>),
    Xdata(Arc<Held<Bridge>>),
    Dma(Arc<Held<usbpci::DmaBuffer>>),
}

impl Memory {
    fn read(&self, at: u64, data: &mut [u8]) -> usbpci::Result<()> {
        match self {
            Self::Bar(bar, _) => {
                let bar = bar.get()?;
                in_pieces(at, data.len(), |at, piece| bar.read(at, &mut data[piece]))
            }
            Self::Config(device) => device.get()?.read_config(at as u16, data),
            Self::Xdata(bridge) => bridge.get()?.read_xdata(Bank::Main, at as u16, data),
            Self::Dma(buffer) => buffer.get()?.read(at as usize, data),
        }
    }

    fn write(&self, at: u64, data: &[u8]) -> usbpci::Result<()> {
        match self {
            Self::Bar(bar, sender) => {
                let bar = bar.get()?;
                let outcome = in_pieces(at, data.len(), |at, piece| bar.write(at, &data[piece]));
                sender.iter().for_each(|sender| sender.wrote());
                outcome
            }
            Self::Config(device) => device.get()?.write_config(at as u16, data),
            Self::Xdata(bridge) => bridge.get()?.write_xdata(Bank::Main, at as u16, data),
            Self::Dma(buffer) => buffer.get()?.write(at as usize, data),
        }
    }
}

/// Never cuts a dword in two.
fn in_pieces(
    at: u64,
    len: usize,
    mut access: impl FnMut(u64, std::ops::Range<usize>) -> usbpci::Result<()>,
) -> usbpci::Result<()> {
    let (mut start, mut end) = (0, PIECE - at as usize % 4);
    while end < len {
        access(at + start as u64, start..end)?;
        check_signals()?;
        (start, end) = (end, end + PIECE);
    }
    access(at + start as u64, start..len)
}

#[pyclass(frozen, subclass, sequence, module = "usbpci")]
pub struct Region {
    memory: Memory,
    start: u64,
    #[pyo3(get)]
    nbytes: u64,
    item: Item,
}

impl Region {
    pub fn new(memory: Memory, nbytes: u64) -> Self {
        Self { memory, start: 0, nbytes, item: Item::BYTE }
    }

    /// Where the `len` bytes at `offset` lie in the memory.
    fn locate(&self, py: Python<'_>, offset: i64, len: u64) -> PyResult<u64> {
        let fits = |offset: &u64| offset.checked_add(len).is_some_and(|end| end <= self.nbytes);
        u64::try_from(offset).ok().filter(fits).map(|offset| self.start + offset).ok_or_else(|| {
            let message = format!("{len} bytes at {offset:#x} lie outside the region");
            invalid(py, message, &format!("keep offset + length within {:#x}", self.nbytes))
        })
    }

    fn locate_item(&self, index: i64) -> PyResult<u64> {
        let count = self.__len__() as i64;
        if !(-count..count).contains(&index) {
            let message = format!("index {index} lies outside a region of {count} items");
            return Err(PyIndexError::new_err(message));
        }
        let index = if index < 0 { index + count } else { index };
        Ok(self.start + index as u64 * self.item.size as u64)
    }

    fn part(&self, slice: &Bound<'_, PySlice>) -> PyResult<Self> {
        let indices = slice.indices(self.__len__() as isize)?;
        if indices.step != 1 {
            return Err(PyValueError::new_err("a slice of a region cannot have a step"));
        }
        let size = self.item.size as u64;
        Ok(Self {
            memory: self.memory.clone(),
            start: self.start + indices.start as u64 * size,
            nbytes: indices.slicelength as u64 * size,
            item: self.item,
        })
    }
}

#[pymethods]
impl Region {
    #[getter]
    fn format(&self) -> char {
        self.item.code
    }

    #[getter]
    fn itemsize(&self) -> usize {
        self.item.size
    }

    fn __len__(&self) -> usize {
        (self.nbytes / self.item.size as u64) as usize
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = key.py();
        if let Ok(slice) = key.cast::<PySlice>() {
            return Ok(Bound::new(py, self.part(slice)?)?.into_any());
        }
        let at = self.locate_item(key.extract()?)?;
        let bytes = &mut [0; 8][..self.item.size];
        wait(py, || self.memory.read(at, bytes))?;
        Ok(self.item.decode(py, bytes))
    }

    fn __setitem__(&self, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = key.py();
        let Ok(slice) = key.cast::<PySlice>() else {
            let at = self.locate_item(key.extract()?)?;
            let bytes = self.item.encode(value)?;
            return wait(py, || self.memory.write(at, &bytes[..self.item.size]));
        };
        let Self { start, nbytes, .. } = self.part(slice)?;
        bytes::reading(value, |data| {
            if data.len() as u64 != nbytes {
                let message = format!("cannot assign {} bytes to a slice of {nbytes}", data.len());
                return Err(PyValueError::new_err(message));
            }
            wait(py, || self.memory.write(start, data))
        })
    }

    fn cast(&self, format: &str) -> PyResult<Self> {
        let (item, nbytes) = (Item::new(format)?, self.nbytes);
        if !nbytes.is_multiple_of(item.size as u64) {
            let message = format!("{nbytes} bytes are not whole items of format {format}");
            return Err(PyValueError::new_err(message));
        }
        Ok(Self { memory: self.memory.clone(), start: self.start, nbytes, item })
    }

    fn read<'py>(&self, py: Python<'py>, offset: i64, size: u64) -> PyResult<Bound<'py, PyBytes>> {
        let at = self.locate(py, offset, size)?;
        bytes::new(py, size, |data| wait(py, || self.memory.read(at, data)))
    }

    fn readinto(&self, offset: i64, buffer: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = buffer.py();
        bytes::filling(buffer, |data| {
            let at = self.locate(py, offset, data.len() as u64)?;
            wait(py, || self.memory.read(at, data))
        })
    }

    fn write(&self, py: Python<'_>, offset: i64, data: &Bound<'_, PyAny>) -> PyResult<()> {
        bytes::reading(data, |data| {
            let at = self.locate(py, offset, data.len() as u64)?;
            wait(py, || self.memory.write(at, data))
        })
    }

    fn tobytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        self.read(py, 0, self.nbytes)
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        self.tobytes(py)
    }

    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let bytes = self.tobytes(py)?;
        Ok(bytes.as_bytes().chunks(self.item.size).map(|item| self.item.decode(py, item)).collect())
    }

    fn __repr__(&self) -> String {
        let Self { start, nbytes, item, .. } = self;
        format!("<usbpci.Region of {nbytes:#x} bytes at {start:#x}, format {}>", item.code)
    }
}
