//! Following registers as they change.

use std::time::Duration;

use serde::Serialize;

use crate::text::Size;
use crate::{Clock, Error, ErrorKind, Layer, Region, Result};

const LONGEST_WATCH: u64 = 1 << 20;
const ATTEMPTS: usize = 6;

/// What is read over and over anyway can be read again after a USB error.
fn read_patiently(region: &Region, offset: u64, data: &mut [u8]) -> Result<()> {
    for _ in 1..ATTEMPTS {
        match region.read(offset, data) {
            Err(error) if error.kind() == ErrorKind::Indeterminate => {}
            outcome => return outcome,
        }
    }
    region.read(offset, data)
}

/// Reads the `width` bytes at `offset` until their bits in `mask` equal those of `value`, and
/// returns the last reading. The width is 1, 2, 4 or 8, and `clock` is the device's.
///
/// After `timeout` it fails as [`ErrorKind::Timeout`], with the last reading in the message.
pub fn wait_for(
    region: &Region,
    (offset, width): (u64, u8),
    (value, mask): (u64, u64),
    clock: &Clock,
    timeout: Duration,
) -> Result<u64> {
    if !matches!(width, 1 | 2 | 4 | 8) {
        let message = format!("a register cannot have {width} bytes");
        return Err(Error::invalid(Layer::Input, message).advise("use 1, 2, 4 or 8"));
    }
    let mask = mask & u64::MAX >> (64 - 8 * width);
    if value & !mask != 0 {
        let message = format!("{value:#x} has bits outside the mask {mask:#x}, so it cannot come");
        return Err(Error::invalid(Layer::Input, message).advise("widen the mask or the register"));
    }
    let mut last = 0;
    let found = clock.poll(timeout, || {
        let mut bytes = [0; 8];
        read_patiently(region, offset, &mut bytes[..width.into()])?;
        last = u64::from_le_bytes(bytes);
        Ok((last & mask == value).then_some(last))
    })?;
    found.ok_or_else(|| {
        let message = format!(
            "{region} at {offset:#x} reads {last:#x} after {timeout:?}, not {value:#x} under mask {mask:#x}"
        );
        Error::new(Layer::Pcie, ErrorKind::Timeout, message)
            .advise("check the offset and the mask, or allow more time")
    })
}

/// A register whose value differs from its last reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// Its offset in the region.
    pub offset: u64,
    /// Its size in bytes.
    pub width: u8,
    /// What it read before; `None` at the first reading.
    pub old: Option<u64>,
    /// What it reads now.
    pub new: u64,
}

/// A range of a BAR, and what it last read.
#[derive(Debug)]
pub struct Watch {
    range: Region,
    offset: u64,
    last: Option<Vec<u8>>,
}

impl Watch {
    /// Watches up to 1 MiB: 8 bytes as one register, and any other length as dwords.
    pub fn new(region: &Region, offset: u64, len: u64) -> Result<Self> {
        if !(1..=LONGEST_WATCH).contains(&len) {
            let message = format!("a watch covers 1 byte to {}", Size(LONGEST_WATCH));
            return Err(Error::invalid(Layer::Input, message).advise("choose another length"));
        }
        Ok(Self { range: region.slice(offset, len)?, offset, last: None })
    }

    /// Reads the range once. The first call gives every register.
    pub fn changes(&mut self) -> Result<Vec<Change>> {
        let mut now = vec![0; self.range.len() as usize];
        read_patiently(&self.range, 0, &mut now)?;
        let step = if now.len() == 8 { 8 } else { 4 };
        let value = |bytes: &[u8]| bytes.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
        let register = |(n, bytes): (usize, &[u8])| Change {
            offset: self.offset + (n * step) as u64,
            width: bytes.len() as u8,
            old: self.last.as_ref().map(|last| value(&last[n * step..][..bytes.len()])),
            new: value(bytes),
        };
        let registers = now.chunks(step).enumerate().map(register);
        let changes = registers.filter(|change| change.old != Some(change.new)).collect();
        self.last = Some(now);
        Ok(changes)
    }
}
