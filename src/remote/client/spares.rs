//! Buffers that the server cannot free, kept for the next request of the same size.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::memory::misfit;
use crate::device::DmaMemory;
use crate::sync::lock;
use crate::{DmaBuffer, DmaRequest, DmaUse, Result};

type BySize = Mutex<HashMap<usize, Vec<Arc<DmaBuffer>>>>;

#[derive(Default)]
pub(super) struct Spares(Arc<BySize>);

impl Spares {
    pub fn lend(
        &self,
        request: DmaRequest,
        allocate: impl FnOnce() -> Result<DmaBuffer>,
    ) -> Result<DmaBuffer> {
        let spare = lock(&self.0).get_mut(&request.len).and_then(|spares| {
            let at = spares.iter().rposition(|spare| misfit(spare, request).is_none())?;
            Some(spares.swap_remove(at))
        });
        let buffer = match spare {
            Some(used) if matches!(request.usage, DmaUse::Polled | DmaUse::Completion) => {
                used.write(0, &vec![0; request.len]).map(|()| used)?
            }
            Some(used) => used,
            None => Arc::new(allocate()?),
        };
        let segments = buffer.segments().to_vec();
        Ok(DmaBuffer::new(segments, Box::new(Loan { buffer, lender: Arc::downgrade(&self.0) })))
    }
}

struct Loan {
    buffer: Arc<DmaBuffer>,
    lender: Weak<BySize>,
}

impl DmaMemory for Loan {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.buffer.write(offset, data)
    }

    fn prepare_read(&self, offset: usize, len: usize) -> Result<()> {
        self.buffer.prepare_read(offset, len)
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.buffer.read(offset, data)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(spares) = self.lender.upgrade() {
            lock(&spares).entry(self.buffer.len()).or_default().push(self.buffer.clone());
        }
    }
}
