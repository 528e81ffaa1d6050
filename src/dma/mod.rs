//! DMA allocators and streams.

mod bump;

pub(crate) use bump::{Bump, End};
