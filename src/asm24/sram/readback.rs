//! Reading a DMA buffer, which takes the card's help.
//!
//! The host arms a download, and the card *releases* it by writing to the completion page. Only
//! then does the bridge send the data. Meanwhile the download holds the chip's one SRAM engine,
//! which uploads need too. So before an upload, a prepared read *yields*: it is fetched if it has
//! been released, and otherwise given up and armed again afterwards.
//!
//! ```text
//!  prepare_read --> Armed --- read, or an upload after the release --> Fetched
//!                   |  ^  \-- a USB error while it yields ----------> Lost
//!                   +--+  an upload before the release
//! ```
//!
//! What is fetched goes to the host's copy of the SRAM, from which later reads are answered.

use std::ops::Range;
use std::time::Duration;

use super::transfer::{Readback, Sram, engine, window_address};
use crate::asm24::access::Traffic;
use crate::asm24::wire::sram_map::{SECTOR, SRAM_BUS};
use crate::remedy::{Remedy, Setting};
use crate::usb::Assumption;
use crate::{Error, ErrorKind, Layer, Result};

/// A download that has been released ends within this time, plus `TIME_PER_BYTE` (20 MB/s).
const RELEASED_DOWNLOAD_TIME: Duration = Duration::from_millis(2);
const TIME_PER_BYTE: Duration = Duration::from_nanos(50);

/// The advice for a read that was not prepared.
fn order_of_a_read() -> String {
    format!(
        "call `prepare_read` on this range first, then have the card write the data and after it \
         a {} buffer, and then read; for data that comes unasked, {}; \
         for a few bytes that are read at any time, allocate {}",
        Setting::CompletionUse,
        Remedy::FetchWithInterrupt,
        Setting::PolledUse
    )
}

/// The advice for a read that times out after it has yielded. A release that came while the
/// download was not armed has been missed.
fn after_yielding() -> String {
    format!(
        "the card must write to the completion buffer after `prepare_read`, and not while the host \
         writes to a buffer; for data that comes unasked, {}",
        Remedy::FetchWithInterrupt
    )
}

impl Sram {
    /// Arms the download of `range`, for the buffer at the bus address `owner`.
    pub fn prepare_read(
        &mut self,
        traffic: &mut Traffic,
        owner: u64,
        range: Range<usize>,
    ) -> Result<()> {
        self.cancel_read(traffic, owner);
        engine(&mut *traffic.slot.protocol)?.expect_buffer_traffic();
        self.arm_download(traffic, range.clone())?;
        self.readbacks.insert(owner, Readback::Armed { range, has_yielded: false });
        Ok(())
    }

    pub fn cancel_read(&mut self, traffic: &mut Traffic, owner: u64) {
        if let Some(Readback::Armed { .. }) = self.readbacks.remove(&owner) {
            self.disarm(traffic);
        }
    }

    /// Reads what the card has written at `offset` of the SRAM, in the buffer at `owner`.
    pub fn read(
        &mut self,
        traffic: &mut Traffic,
        owner: u64,
        offset: usize,
        data: &mut [u8],
    ) -> Result<()> {
        let wanted = offset..offset + data.len();
        let covers = |range: &Range<usize>| range.start <= wanted.start && wanted.end <= range.end;
        match self.readbacks.get(&owner).cloned() {
            Some(Readback::Fetched(range)) if covers(&range) => {
                self.read_copy(traffic, offset, data)
            }
            Some(Readback::Armed { range, has_yielded }) if covers(&range) => {
                self.readbacks.remove(&owner);
                self.download(traffic).map_err(|error| {
                    self.disarm(traffic);
                    let may_be_missed = has_yielded && error.kind() == ErrorKind::Timeout;
                    if may_be_missed { error.advise(after_yielding()) } else { error }
                })?;
                self.readbacks.insert(owner, Readback::Fetched(range));
                data.copy_from_slice(&self.shadow()[wanted]);
            }
            Some(Readback::Lost) => {
                let message = format!("a USB error has cancelled the read prepared at {owner:#x}");
                return Err(Error::new(Layer::Dma, ErrorKind::Stale, message)
                    .advise("call `prepare_read` again"));
            }
            _ => {
                // Without a prepared read, only the SRAM's first 4 KiB can be read, through XDATA.
                let bus = SRAM_BUS + offset as u64;
                window_address(bus, data.len()).map_err(|error| error.advise(order_of_a_read()))?;
                self.read_window(traffic, bus, data)?;
                self.shadow()[wanted].copy_from_slice(data);
            }
        }
        Ok(())
    }

    /// Reads the host's copy of the SRAM. The transport is told, so that a simulator can report a
    /// violation if the card has written there since.
    pub fn read_copy(&mut self, traffic: &mut Traffic, offset: usize, data: &mut [u8]) {
        data.copy_from_slice(&self.shadow()[offset..][..data.len()]);
        traffic.slot.protocol.port().assume(Assumption::Unchanged(SRAM_BUS + offset as u64, data));
    }

    /// Runs `work`, which needs the SRAM engine. A prepared read that holds the engine yields
    /// first.
    pub fn with_engine<T>(
        &mut self,
        traffic: &mut Traffic,
        work: impl FnOnce(&mut Self, &mut Traffic) -> Result<T>,
    ) -> Result<T> {
        let armed = self.readbacks.iter().find_map(|(&owner, readback)| match readback {
            Readback::Armed { range, .. } => Some((owner, range.clone())),
            _ => None,
        });
        let Some((owner, range)) = armed else { return work(self, traffic) };
        // Send the writes that are held back first: one may start the card, which then releases the
        // read.
        traffic.drain()?;
        let fetched = self.fetch_if_released(traffic, range.end);
        self.disarm(traffic);
        let outcome = work(self, traffic);
        let readback = match fetched {
            Ok(true) => Readback::Fetched(range),
            Ok(false) if self.arm_download(traffic, range.clone()).is_ok() => {
                Readback::Armed { range, has_yielded: true }
            }
            _ => Readback::Lost,
        };
        self.readbacks.insert(owner, readback);
        outcome
    }

    /// Waits briefly for the armed download, which ends at `end`. Returns whether it came.
    fn fetch_if_released(&mut self, traffic: &mut Traffic, end: usize) -> Result<bool> {
        let (port, len) = (traffic.slot.protocol.port(), end.next_multiple_of(SECTOR));
        let patience = RELEASED_DOWNLOAD_TIME + TIME_PER_BYTE * len as u32;
        match port.bulk_in(&mut self.shadow()[..len], patience) {
            Ok(received) => port.require_whole(received, len).map(|()| true),
            Err(error) if error.kind() == ErrorKind::Timeout => Ok(false),
            Err(error) => Err(error),
        }
    }
}
