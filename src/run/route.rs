//! The two ways by which a program reaches the dock.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Layer, Result};

/// How a program reaches the dock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Route {
    /// By the libusb-compatible library, which serves every libusb program.
    Library,
    /// By the Python package's adapter, which replaces the USB code of one version of tinygrad.
    Adapter,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Library => "library",
            Self::Adapter => "adapter",
        })
    }
}

impl FromStr for Route {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_named = |route: &Self| text.trim().eq_ignore_ascii_case(&route.to_string());
        [Self::Library, Self::Adapter].into_iter().find(is_named).ok_or_else(|| {
            Error::invalid(Layer::Input, "there is no such route")
                .advise("write `library` or `adapter`")
        })
    }
}
