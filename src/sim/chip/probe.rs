//! What the author of a firmware can watch while its image runs.

use std::fmt;

/// Later writes are dropped, so that a forgotten log cannot exhaust memory.
const KEPT: usize = 1 << 20;

/// A store by a firmware image to XDATA other than its RAM and its USB buffers.
///
/// It prints as `bank:address = value`, without the clock, so that logs can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegisterWrite {
    /// When, in CPU clocks of 8.75 ns since the simulator was created.
    pub clock: u64,
    /// 0 for ordinary XDATA, 1 for the PCIe switch and PHY.
    pub bank: u8,
    /// The address in that bank.
    pub address: u16,
    /// The byte stored.
    pub value: u8,
}

impl fmt::Display for RegisterWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:04X} = {:02X}", self.bank, self.address, self.value)
    }
}

#[derive(Default)]
pub(crate) struct Probe {
    /// Clocks spent working or waiting for a completion.
    pub clocks: u64,
    pub log: Option<Vec<RegisterWrite>>,
}

impl Probe {
    pub fn record(&mut self, write: RegisterWrite) {
        if let Some(log) = &mut self.log
            && log.len() < KEPT
        {
            log.push(write);
        }
    }
}
