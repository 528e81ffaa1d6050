//! The memory of Python's bytes-like objects, in place.
#![allow(unsafe_code)]

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::wait::invalid;

/// Above any real read, and below what `bytes(bar)` on a GPU would ask for.
const LONGEST_NEW: u64 = 1 << 30;

fn export(object: &Bound<'_, PyAny>) -> PyResult<PyUntypedBuffer> {
    // PyO3 wants a shape and strides, which ctypes' objects have only through a memoryview.
    let view = pyo3::types::PyMemoryView::from(object)?;
    let buffer = PyUntypedBuffer::get(&view)
        .or_else(|_| PyUntypedBuffer::get(&view.call_method1("cast", ("B",))?))?;
    if !buffer.is_c_contiguous() {
        return Err(PyBufferError::new_err("the buffer is not contiguous"));
    }
    Ok(buffer)
}

/// An object whose bytes may be read without the GIL.
pub struct Lent(PyUntypedBuffer);

impl Lent {
    pub fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        export(object).map(Self)
    }

    pub fn bytes(&self) -> &[u8] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: the export keeps these contiguous bytes alive and in place until `self` is
            // dropped. As with a file's `write`, other threads must not change them meanwhile.
            len => unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), len) },
        }
    }
}

/// Lends the bytes of `object` to `work`.
pub fn reading<T>(
    object: &Bound<'_, PyAny>,
    work: impl FnOnce(&[u8]) -> PyResult<T>,
) -> PyResult<T> {
    if let Ok(bytes) = object.cast::<PyBytes>() {
        return work(bytes.as_bytes());
    }
    work(Lent::new(object)?.bytes())
}

/// Lets `work` fill `object`.
pub fn filling(
    object: &Bound<'_, PyAny>,
    work: impl FnOnce(&mut [u8]) -> PyResult<()>,
) -> PyResult<()> {
    let buffer = export(object)?;
    match buffer.len_bytes() {
        _ if buffer.readonly() => Err(PyTypeError::new_err("the buffer is read-only")),
        0 => work(&mut []),
        // SAFETY: the export keeps these contiguous, writable bytes alive and in place until
        // `buffer` is dropped. As with a file's `readinto`, other threads must leave them alone.
        len => work(unsafe { std::slice::from_raw_parts_mut(buffer.buf_ptr().cast(), len) }),
    }
}

/// A new `bytes` object that `work` fills.
pub fn new<'py>(
    py: Python<'py>,
    len: u64,
    work: impl FnOnce(&mut [u8]) -> PyResult<()>,
) -> PyResult<Bound<'py, PyBytes>> {
    if len > LONGEST_NEW {
        let message = format!("{len} bytes are more than the 1 GiB that one read returns");
        return Err(invalid(py, message, "read in pieces, or use `readinto`"));
    }
    PyBytes::new_with(py, len as usize, work)
}
