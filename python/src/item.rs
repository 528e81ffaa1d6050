//! The integer formats of a region's items.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A little-endian integer, named by its `struct` code.
#[derive(Clone, Copy)]
pub struct Item {
    pub code: char,
    pub size: usize,
}

impl Item {
    pub const BYTE: Self = Self { code: 'B', size: 1 };

    pub fn new(format: &str) -> PyResult<Self> {
        let size = match format {
            "B" | "b" => 1,
            "H" | "h" => 2,
            "I" | "i" => 4,
            "Q" | "q" => 8,
            _ => {
                let message = format!("the format {format:?} is none of B, H, I, Q, b, h, i and q");
                return Err(PyValueError::new_err(message));
            }
        };
        Ok(Self { code: char::from(format.as_bytes()[0]), size })
    }

    fn is_signed(self) -> bool {
        self.code.is_ascii_lowercase()
    }

    fn spare_bits(self) -> usize {
        64 - 8 * self.size
    }

    /// The item is the first `size` bytes of the result.
    pub fn encode(self, value: &Bound<'_, PyAny>) -> PyResult<[u8; 8]> {
        let spare = self.spare_bits();
        let encoded = if self.is_signed() {
            value.extract().map(|n: i64| (n << spare >> spare == n).then(|| n.to_le_bytes()))
        } else {
            value.extract().map(|n: u64| (n << spare >> spare == n).then(|| n.to_le_bytes()))
        };
        match encoded {
            Ok(Some(bytes)) => Ok(bytes),
            Err(error) if !value.is_instance_of::<pyo3::types::PyInt>() => Err(error),
            _ => Err(PyValueError::new_err(format!("{value} does not fit format {}", self.code))),
        }
    }

    pub fn decode<'py>(self, py: Python<'py>, bytes: &[u8]) -> Bound<'py, PyAny> {
        let mut wide = [0; 8];
        wide[..self.size].copy_from_slice(bytes);
        let spare = self.spare_bits();
        let Ok(value) = if self.is_signed() {
            (i64::from_le_bytes(wide) << spare >> spare).into_pyobject(py)
        } else {
            u64::from_le_bytes(wide).into_pyobject(py)
        };
        value.into_any()
    }
}
