//! TinyGPU's DMA buffers, which it shares with us as a file descriptor.
#![allow(unsafe_code)]

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

use memmap2::{MmapOptions, MmapRaw};

use super::Connection;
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
    let mapping = MmapOptions::new().len(size as usize).map_raw(&file).map_err(failed)?;
    let memory = SharedMemory { connection: connection.clone(), mapping };
    Ok((memory.take_address_table(), Box::new(memory)))
}

struct SharedMemory {
    connection: Arc<Connection>,
    mapping: MmapRaw,
}

impl SharedMemory {
    /// The mapping starts with its own bus addresses. Clearing them leaves it all zero.
    fn take_address_table(&self) -> Vec<Segment> {
        let entries = (0..self.mapping.len() / PAIR).map(|index| {
            let mut pair = [[0; WORD]; 2];
            self.load(index * PAIR, pair.as_flattened_mut());
            self.store(index * PAIR, &[0; PAIR]);
            let [address, len] = pair.map(u64::from_le_bytes);
            Segment { address, len: len as usize }
        });
        entries.take_while(|segment| segment.len != 0).collect()
    }

    /// The widest aligned access at `offset`, so that a fence is never seen half written.
    fn unit(&self, offset: usize, left: usize) -> (*mut u8, usize) {
        assert!(offset + left <= self.mapping.len(), "DmaBuffer checks every range");
        let width = 1 << offset.trailing_zeros().min(left.ilog2()).min(WORD.ilog2());
        (self.mapping.as_mut_ptr().wrapping_add(offset), width)
    }

    fn load(&self, offset: usize, data: &mut [u8]) {
        let mut done = 0;
        while done < data.len() {
            let (place, width) = self.unit(offset + done, data.len() - done);
            // SAFETY: `unit` gives `width` aligned bytes within the mapping, which is reached
            // only by volatile accesses.
            let word = unsafe {
                match width {
                    1 => place.read_volatile().into(),
                    2 => u16::from_le(place.cast::<u16>().read_volatile()).into(),
                    4 => u32::from_le(place.cast::<u32>().read_volatile()).into(),
                    _ => u64::from_le(place.cast::<u64>().read_volatile()),
                }
            };
            data[done..][..width].copy_from_slice(&word.to_le_bytes()[..width]);
            done += width;
        }
        fence(SeqCst);
    }

    fn store(&self, offset: usize, data: &[u8]) {
        let mut done = 0;
        while done < data.len() {
            let (place, width) = self.unit(offset + done, data.len() - done);
            let mut bytes = [0; WORD];
            bytes[..width].copy_from_slice(&data[done..][..width]);
            let word = u64::from_le_bytes(bytes);
            // SAFETY: as in `load`; the mapping is writable.
            unsafe {
                match width {
                    1 => place.write_volatile(word as u8),
                    2 => place.cast::<u16>().write_volatile((word as u16).to_le()),
                    4 => place.cast::<u32>().write_volatile((word as u32).to_le()),
                    _ => place.cast::<u64>().write_volatile(word.to_le()),
                }
            }
            done += width;
        }
        fence(SeqCst);
    }
}

impl DmaMemory for SharedMemory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        lock(&self.connection.link).send_held().map(|()| self.store(offset, data))
    }

    fn prepare_read(&self, _offset: usize, _len: usize) -> Result<()> {
        lock(&self.connection.link).send_held()
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        lock(&self.connection.link).send_held().map(|()| self.load(offset, data))
    }
}
