//! From facts to findings.

pub mod dock;
pub mod host;
