//! The access to configuration space that enumeration runs on.

use super::Address;
use crate::{Clock, Result};

/// How a configuration request completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConfigReply {
    /// Success, with the whole dword for a read.
    Done(u32),
    /// Nothing answers at that address.
    Absent,
    /// The function is still initialising and asks for the request again.
    Retry,
}

/// Configuration requests to any function below the root. Each is a USB round trip or two.
pub(crate) trait ConfigBus {
    /// Reads the dword at `offset`, a multiple of 4.
    fn read(&mut self, function: Address, offset: u16) -> Result<ConfigReply>;

    /// Writes `data`, which must not cross a dword boundary, using byte enables.
    fn write(&mut self, function: Address, offset: u16, data: &[u8]) -> Result<ConfigReply>;

    fn clock(&self) -> Clock;
}
