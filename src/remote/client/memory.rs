//! DMA buffers that live in the server.

use std::sync::Arc;

use super::connection::Connection;
use super::discover::Peer;
use crate::device::{DmaMemory, Segment};
use crate::remote::Dialect;
use crate::remote::frame::{Command, PAGE, Request, encode_placement};
use crate::sync::lock;
use crate::{DmaBuffer, DmaRequest, Error, ErrorKind, Layer, Result};

pub(super) fn allocate(connection: &Arc<Connection>, request: DmaRequest) -> Result<DmaBuffer> {
    let (runs, memory) = match connection.peer {
        #[cfg(unix)]
        Peer::TinyGpu => super::shared_memory::allocate(connection, request)?,
        _ => allocate_in_server(connection, request)?,
    };
    let buffer = DmaBuffer::new(join(runs, request.len), memory);
    let Some(fault) = misfit(&buffer, request) else { return Ok(buffer) };
    let message = format!("{buffer}, which the server gave for {} bytes, {fault}", request.len);
    Err(Error::unsupported(Layer::Remote, message).advise("ask for scattered 4 KiB pages"))
}

/// Why `buffer` cannot serve `request`.
pub(super) fn misfit(buffer: &DmaBuffer, request: DmaRequest) -> Option<&'static str> {
    if buffer.len() != request.len {
        Some("has another size")
    } else if request.contiguous && buffer.segments().len() > 1 {
        Some("is not contiguous")
    } else if !buffer.bus_address().is_multiple_of(request.align as u64) {
        Some("is not aligned as asked")
    } else {
        None
    }
}

/// Merges runs that touch and cuts them to `len` bytes. One that wraps around ends the list.
fn join(runs: Vec<Segment>, mut len: usize) -> Vec<Segment> {
    let mut segments: Vec<Segment> = Vec::new();
    for Segment { address, len: offered } in runs {
        let taken = offered.min(len);
        if taken == 0 || address.checked_add(taken as u64).is_none() {
            break;
        }
        len -= taken;
        match segments.last_mut() {
            Some(last) if last.address + last.len as u64 == address => last.len += taken,
            _ => segments.push(Segment { address, len: taken }),
        }
    }
    segments
}

fn allocate_in_server(
    connection: &Arc<Connection>,
    request: DmaRequest,
) -> Result<(Vec<Segment>, Box<dyn DmaMemory>)> {
    let DmaRequest { len, contiguous, align, .. } = request;
    let (placement, contiguous) = match connection.peer {
        Peer::Usbpci => (encode_placement(&request), contiguous),
        // tinygrad takes contiguous memory from huge pages, which may not be set up.
        _ => (0, contiguous && len > PAGE || align > PAGE),
    };
    let map = Request::new(Command::MAP_SYSMEM, placement, [len as u64, contiguous.into(), 0]);
    // A server may round the size up to a huge page.
    let limit = (len / PAGE + 1024) * 8;
    let ([_, handle], data) = lock(&connection.link).call_for_data(map, &[], limit, |len| len)?;
    let mut words = data.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let (handle, base) = match connection.dialect {
        Dialect::Handles => (handle as u32, Some(0)),
        Dialect::Addresses => (0, words.next()),
    };
    let base = base.filter(|base| base.checked_add(len as u64).is_some()).ok_or_else(|| {
        Error::new(Layer::Remote, ErrorKind::Protocol, format!("{map} gave no usable address"))
            .advise("check that both ends speak the same dialect")
    })?;
    let pages = words.map(|address| Segment { address, len: PAGE }).collect();
    Ok((pages, Box::new(ServerMemory { connection: connection.clone(), handle, base, len })))
}

/// A buffer by its handle and a base of zero, or by its address and a handle of zero.
struct ServerMemory {
    connection: Arc<Connection>,
    handle: u32,
    base: u64,
    len: usize,
}

impl DmaMemory for ServerMemory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let address = self.base + offset as u64;
        lock(&self.connection.link).hold(Command::SYSMEM_WRITE, self.handle, address, data)
    }

    /// An empty read draws a served bridge's refusal before the card is put to work.
    fn prepare_read(&self, offset: usize, _len: usize) -> Result<()> {
        if !self.connection.features.read_needs_completion {
            return lock(&self.connection.link).send_held();
        }
        self.connection.call(Command::SYSMEM_READ, self.handle, [self.base + offset as u64, 0, 0])
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.connection.transfer(Command::SYSMEM_READ, self.handle, self.base + offset as u64, data)
    }
}

impl Drop for ServerMemory {
    fn drop(&mut self) {
        if self.connection.can_free() {
            let args = [self.base, self.len as u64, 0];
            if let Err(error) = self.connection.call(Command::UNMAP_SYSMEM, self.handle, args) {
                tracing::debug!("a buffer is left for the server to free: {error}");
            }
        }
    }
}
