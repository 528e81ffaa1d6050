//! The position of a function on the bus.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Layer};

/// A function's `[domain:]bus:device.function`. It prints with the domain only if it has one.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Address {
    /// The PCI segment. Functions behind a bridge chip have none.
    pub domain: Option<u32>,
    /// The bus number.
    pub bus: u8,
    /// The device number, below 32.
    pub device: u8,
    /// The function number, below 8.
    pub function: u8,
}

impl Address {
    /// An address with no domain.
    pub const fn new(bus: u8, device: u8, function: u8) -> Self {
        Self { domain: None, bus, device, function }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let domain = self.domain.map(|domain| format!("{domain:04x}:")).unwrap_or_default();
        f.pad(&format!("{domain}{:02x}:{:02x}.{}", self.bus, self.device, self.function))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (rest, function) = text.trim().rsplit_once('.')?;
            let mut fields = rest.rsplit(':');
            let device = u8::from_str_radix(fields.next()?, 16).ok().filter(|&n| n < 32)?;
            let bus = u8::from_str_radix(fields.next()?, 16).ok()?;
            let domain = fields.next().map(|n| u32::from_str_radix(n, 16)).transpose().ok()?;
            let function = function.parse().ok().filter(|&n| n < 8)?;
            fields.next().is_none().then_some(Self { domain, bus, device, function })
        };
        parse().ok_or_else(|| {
            Error::invalid(Layer::Input, format!("{text:?} is not a PCI address"))
                .advise("write it like 04:00.0 or 0000:04:00.0")
        })
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}
