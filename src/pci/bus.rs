//! The access to configuration space that enumeration runs on.

use std::ops::Range;
use std::time::Duration;

use super::{Address, registers};
use crate::remedy::Remedy;
use crate::{Clock, Error, ErrorKind, Layer, Result};

/// What a port that turns retry status into data returns for the IDs.
const RETRY_ID: u32 = 0xffff_0001;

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

    /// Says that these dwords are about to be read, and have no side effects.
    fn read_ahead(&mut self, _function: Address, _offsets: Range<u16>) -> Result<()> {
        Ok(())
    }

    /// Says that a function was found in a sleep `state`, and has been woken.
    fn note_woken(&mut self, _function: Address, _state: &str) {}
}

/// A [`ConfigBus`] that repeats what a function asks to have repeated, and names what fails.
pub(super) struct Config<'a> {
    pub bus: &'a mut dyn ConfigBus,
    pub clock: Clock,
    pub timeout: Duration,
}

impl<'a> Config<'a> {
    pub fn new(bus: &'a mut dyn ConfigBus, timeout: Duration) -> Self {
        Self { clock: bus.clock(), bus, timeout }
    }

    /// The IDs of the function at `at`, if there is one.
    pub fn probe(&mut self, at: Address) -> Result<Option<u32>> {
        let id = self.request(at, |bus| match bus.read(at, registers::ID)? {
            ConfigReply::Done(RETRY_ID) => Ok(ConfigReply::Retry),
            reply => Ok(reply),
        })?;
        Ok(id.filter(|&id| registers::is_valid_id(id)))
    }

    /// As `probe`, for a function that must be there: its link may still be training.
    pub fn wait_for(&mut self, at: Address) -> Result<u32> {
        let timeout = self.timeout;
        self.clock.clone().poll(timeout, || self.probe(at))?.ok_or_else(|| {
            let message = format!("nothing answers at {at} after {timeout:?}");
            Error::new(Layer::Pcie, ErrorKind::NotFound, message).advise(format!(
                "{}; if that fails, check the card's power cables",
                Remedy::BringUpAfresh
            ))
        })
    }

    pub fn read(&mut self, at: Address, offset: u16) -> Result<u32> {
        self.request(at, |bus| bus.read(at, offset))?.ok_or_else(|| vanished(at, offset))
    }

    pub fn read_u16(&mut self, at: Address, offset: u16) -> Result<u16> {
        Ok((self.read(at, offset & !3)? >> (8 * (offset & 2))) as u16)
    }

    /// A reader for the decoders. Extended space that cannot be reached reads as all ones.
    pub fn reader(&mut self, at: Address) -> impl FnMut(u16) -> Result<u32> {
        move |offset| match offset {
            ..0x100 => self.read(at, offset),
            _ => Ok(self.request(at, |bus| bus.read(at, offset))?.unwrap_or(u32::MAX)),
        }
    }

    pub fn write(&mut self, at: Address, offset: u16, data: &[u8]) -> Result<()> {
        let done = self.request(at, |bus| bus.write(at, offset, data))?;
        done.map(drop).ok_or_else(|| vanished(at, offset))
    }

    pub fn write_u16(&mut self, at: Address, offset: u16, value: u16) -> Result<()> {
        self.write(at, offset, &value.to_le_bytes())
    }

    pub fn write_u32(&mut self, at: Address, offset: u16, value: u32) -> Result<()> {
        self.write(at, offset, &value.to_le_bytes())
    }

    fn request(
        &mut self,
        at: Address,
        mut send: impl FnMut(&mut dyn ConfigBus) -> Result<ConfigReply>,
    ) -> Result<Option<u32>> {
        let reply = self.clock.poll(self.timeout, || {
            Ok(match send(self.bus)? {
                ConfigReply::Done(value) => Some(Some(value)),
                ConfigReply::Absent => Some(None),
                ConfigReply::Retry => None,
            })
        })?;
        reply.ok_or_else(|| {
            let message = format!("{at} is still initialising after {:?}", self.timeout);
            Error::new(Layer::Pcie, ErrorKind::Timeout, message)
                .advise("allow more time, or check the card's power cables and power-cycle it")
        })
    }
}

fn vanished(at: Address, offset: u16) -> Error {
    let message = format!("{at} stopped answering, at config offset {offset:#x}");
    Error::new(Layer::Pcie, ErrorKind::NotFound, message)
        .advise(format!("{}; if that fails, run `usbpci doctor`", Remedy::BringUpAfresh))
}
