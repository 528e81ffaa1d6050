//! DMA allocators and streams.

mod bump;
#[cfg(target_os = "linux")]
pub(crate) mod pin_cache;
#[cfg(all(test, target_os = "linux"))]
mod pin_cache_tests;

pub(crate) use bump::{Bump, End};
