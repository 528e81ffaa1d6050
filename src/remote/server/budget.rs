//! A limit on memory that all clients draw on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::text::Size;
use crate::{Error, ErrorKind, Layer, Result};

pub(super) struct Budget {
    purpose: &'static str,
    limit: u64,
    used: Arc<AtomicU64>,
}

/// Bytes taken from a [`Budget`], and given back on drop.
pub(super) struct Share {
    bytes: u64,
    used: Arc<AtomicU64>,
}

impl Budget {
    pub fn new(purpose: &'static str, limit: u64) -> Self {
        Self { purpose, limit, used: Arc::default() }
    }

    pub fn take(&self, bytes: u64) -> Result<Share> {
        let Self { purpose, limit, used } = self;
        let add = |used: u64| used.checked_add(bytes).filter(|total| total <= limit);
        used.fetch_update(SeqCst, SeqCst, add).map_err(|used| {
            let (limit, used) = (Size(*limit), Size(used));
            let message = format!("the server allows {limit} of {purpose}, and {used} is in use");
            Error::new(Layer::Remote, ErrorKind::OutOfMemory, message).advise("ask for less")
        })?;
        Ok(Share { bytes, used: used.clone() })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, SeqCst);
    }
}
