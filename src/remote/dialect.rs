//! The revisions of the protocol.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Layer};

/// A revision of the protocol. The two cannot be told apart by their frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// DMA buffers are named by handles, as in tinygrad 0.14.0 and TinyGPU.
    #[default]
    Handles,
    /// DMA buffers are named by addresses in the server, as in tinygrad of October 2026.
    Addresses,
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Handles => "handles",
            Self::Addresses => "addresses",
        })
    }
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "handles" => Ok(Self::Handles),
            "addresses" => Ok(Self::Addresses),
            _ => Err(Error::invalid(Layer::Input, format!("{text:?} is not a dialect"))
                .advise("choose handles or addresses")),
        }
    }
}
