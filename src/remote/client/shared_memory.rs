//! TinyGPU's DMA buffers, which it shares with us as a file descriptor.

use std::fs::File;
use std::sync::Arc;

use memmap2::MmapOptions;

use super::connection::Connection;
use crate::device::volatile::{Volatile, barrier};
use crate::device::{DmaMemory, Segment};
use crate::remote::frame::{Command, Request};
use crate::sync::lock;
use crate::{DmaRequest, Error, ErrorKind, Layer, Result};

const WORD: usize = size_of::<u64>();
/// A bus address and a size.
const PAIR: usize = 2 * WORD;

pub(super) fn allocate(
    connection: &Arc<Connection>,
    request: DmaRequest,
) -> Result<(Vec<Segment>, Box<dyn DmaMemory>)> {
    let args = [request.len as u64, request.contiguous.into(), 0];
    let map = Request::new(Command::MAP_SYSMEM_FD, 0, args);
    let ([size, _], descriptor) = lock(&connection.link).call_for_descriptor(map)?;
    let file = File::from(descriptor);
    let failed = |cause| Error::io(Layer::Remote, format_args!("mapping the file of {map}"), cause);
    // Touching a mapping beyond the end of its file would kill the process.
    let backed = file.metadata().map_err(failed)?.len();
    if size < request.len as u64 || size > backed {
        let message = format!("{map} gave {size} bytes in a file of {backed}");
        return Err(Error::new(Layer::Remote, ErrorKind::Protocol, message));
    }
    let len = size as usize;
    let memory =
        Volatile::new(MmapOptions::new().len(len).map_raw(&file).map_err(failed)?, 0, len)?;
    let segments = take_address_table(&memory, size)?;
    Ok((segments, Box::new(SharedMemory { connection: connection.clone(), memory })))
}

/// The memory starts with its own bus addresses. Clearing them leaves it all zero.
fn take_address_table(memory: &Volatile, size: u64) -> Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for offset in (0..size / PAIR as u64).map(|index| index * PAIR as u64) {
        let mut pair = [[0; WORD]; 2];
        memory.read(offset, pair.as_flattened_mut())?;
        memory.write(offset, &[0; PAIR])?;
        match pair.map(u64::from_le_bytes) {
            [_, 0] => break,
            [address, len] => segments.push(Segment { address, len: len as usize }),
        }
    }
    barrier();
    Ok(segments)
}

struct SharedMemory {
    connection: Arc<Connection>,
    memory: Volatile,
}

impl DmaMemory for SharedMemory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        lock(&self.connection.link).send_held()?;
        self.memory.write(offset as u64, data).map(|()| barrier())
    }

    fn prepare_read(&self, _offset: usize, _len: usize) -> Result<()> {
        lock(&self.connection.link).send_held()
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        lock(&self.connection.link).send_held()?;
        self.memory.read(offset as u64, data).map(|()| barrier())
    }
}
