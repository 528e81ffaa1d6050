//! The host's half of descriptor rings: what it writes and a running card reads.

use std::ops::Range;

use super::ring::{Grant, Ring};
use crate::device::check_range;
use crate::{DmaBuffer, DmaRequest, DmaUse, Error, Layer, PciDevice, Result};

const PAGE: usize = 4096;
/// A cache line.
const DATA_ALIGNMENT: usize = 64;

/// Outgoing data, and *tables* such as the descriptors and indexes of rings, for a card that may
/// look at them at any time.
///
/// Changes are collected, and [`publish`](Self::publish) sends them with the indexes last. So the
/// card never finds an index half written, or ahead of its descriptors and data. Behind a bridge
/// that is one upload, if the indexes lie at the end of the tables.
///
/// The card must not write here. What it sends back belongs in a buffer of its own, for
/// [`Interrupts::fetch`](crate::device::Interrupts::fetch).
///
/// ```
/// use usbpci::dma::Outbox;
///
/// const INDEX: usize = 4092;
/// let card = usbpci::open("sim:pm174x")?;
/// let mut outbox = Outbox::new(&*card, 64 << 10, 4096)?;
/// let (address, grant) = outbox.push(b"a packet")?.expect("it is empty");
/// outbox.set(0, &address.to_le_bytes())?;
/// outbox.publish(&[(INDEX, &1u16.to_le_bytes())])?;
/// // Ring the doorbell. Once the card has sent the packet:
/// outbox.release(grant);
/// # Ok::<(), usbpci::Error>(())
/// ```
pub struct Outbox {
    /// The data, and then the tables.
    memory: DmaBuffer,
    tables: Range<usize>,
    ring: Ring,
    /// What `memory` holds once the changes have been sent.
    copy: Vec<u8>,
    /// The ranges of `copy` that the next `publish` sends.
    changes: Vec<Range<usize>>,
}

impl Outbox {
    /// Allocates room for `data_len` bytes of data, and zeroed tables that start on a 4 KiB page.
    pub fn new(device: &dyn PciDevice, data_len: usize, tables_len: usize) -> Result<Self> {
        let start = data_len.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX);
        let tables = start..start.saturating_add(tables_len);
        let memory = device.alloc_dma(DmaRequest::new(tables.end, DmaUse::ToCard))?;
        let copy = vec![0; tables.end];
        memory.write(start, &copy[start..])?;
        let ring = Ring::new(start, DATA_ALIGNMENT);
        Ok(Self { memory, tables, ring, copy, changes: Vec::new() })
    }

    /// Where the card finds the tables.
    pub fn tables_address(&self) -> u64 {
        self.memory.bus_address() + self.tables.start as u64
    }

    /// Adds `data`. Gives its bus address, and the grant to [`release`](Self::release) once the
    /// card has read it. Gives `None` if older data must be released first.
    pub fn push(&mut self, data: &[u8]) -> Result<Option<(u64, Grant)>> {
        let capacity = self.ring.capacity();
        if data.len() > capacity {
            let message = format!("{} bytes never fit an outbox of {capacity}", data.len());
            return Err(Error::invalid(Layer::Dma, message).advise("allocate a larger one"));
        }
        let Some(grant) = self.ring.take(data.len()) else { return Ok(None) };
        self.change(grant.offset(), data);
        Ok(Some((self.memory.bus_address() + grant.offset() as u64, grant)))
    }

    /// Frees the place of data that the card has read.
    pub fn release(&mut self, grant: Grant) {
        self.ring.release(grant);
    }

    /// Changes the bytes at `offset` of the tables, which the card must not be using.
    pub fn set(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let place = self.in_tables(offset, bytes)?;
        // Descriptors are often used again as they are, and then need not be sent.
        if self.copy[place.clone()] != *bytes {
            self.change(place.start, bytes);
        }
        Ok(())
    }

    /// Sends all changes, and after them `indexes`, each to its offset in the tables. An aligned
    /// index of up to 4 bytes changes at once. After an error, call it again.
    pub fn publish(&mut self, indexes: &[(usize, &[u8])]) -> Result<()> {
        let in_memory = |&(offset, bytes)| Ok((self.in_tables(offset, bytes)?.start, bytes));
        let indexes = indexes.iter().map(in_memory).collect::<Result<Vec<_>>>()?;
        self.changes.sort_by_key(|change| change.start);
        self.changes.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        let changes = self.changes.iter().map(|change| (change.start, &self.copy[change.clone()]));
        self.memory.write_batch(&Vec::from_iter(changes.chain(indexes.iter().copied())))?;
        self.changes.clear();
        for (offset, bytes) in indexes {
            self.copy[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }

    fn in_tables(&self, offset: usize, bytes: &[u8]) -> Result<Range<usize>> {
        let (len, size) = (bytes.len() as u64, self.tables.len() as u64);
        check_range(Layer::Dma, "the outbox's tables", offset as u64, len, size)?;
        Ok(self.tables.start + offset..self.tables.start + offset + bytes.len())
    }

    fn change(&mut self, offset: usize, bytes: &[u8]) {
        self.copy[offset..][..bytes.len()].copy_from_slice(bytes);
        self.changes.push(offset..offset + bytes.len());
    }
}

impl std::fmt::Debug for Outbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Outbox").field(&self.memory).finish()
    }
}
