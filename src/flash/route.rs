//! The three ways to the flash. Which one a dock offers depends on the firmware that it runs.

use std::fmt;

/// How the flash is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// The ROM's SCSI commands, which write but do not read.
    Rom,
    /// Stock firmware's SCSI commands.
    Stock,
    /// The SPI controller's registers, under custom firmware.
    Registers,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rom => "the boot ROM",
            Self::Stock => "stock firmware",
            Self::Registers => "the SPI registers under custom firmware",
        })
    }
}
