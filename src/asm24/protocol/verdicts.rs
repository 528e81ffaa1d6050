//! Which shortcuts a dock has been found to support.
//!
//! Nobody has measured the shortcuts on hardware. So each is tried on the dock at hand before it is
//! relied on, and the verdict is remembered for that dock, port and firmware build.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::asm24::cache_file::CacheFile;
use crate::usb::DeviceInfo;

/// A way to save a USB round trip that a chip might not support.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shortcut {
    /// Submitting a TLP stream's bulk transfer together with its request.
    Pairing,
    /// Arming the SRAM engine for an upload while the one before is on its way.
    Overlap,
}

impl fmt::Display for Shortcut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pairing => "data sent together with its request",
            Self::Overlap => "overlapped uploads",
        })
    }
}

#[derive(Default)]
pub(crate) struct Verdicts {
    supported: BTreeMap<Shortcut, bool>,
    file: Option<CacheFile>,
}

impl Verdicts {
    pub fn load(directory: Option<&Path>, dock: &DeviceInfo) -> Self {
        let DeviceInfo { location, serial, product, device_version, speed, .. } = dock;
        let dock = format!("{location} {serial} {product} {device_version} {speed}");
        let file = directory.map(|directory| CacheFile::new(directory, &dock, "shortcuts"));
        Self { supported: file.as_ref().and_then(CacheFile::load).unwrap_or_default(), file }
    }

    /// Whether the dock supports `shortcut`, unless that is yet to be found out.
    pub fn get(&self, shortcut: Shortcut) -> Option<bool> {
        self.supported.get(&shortcut).copied()
    }

    pub fn record(&mut self, shortcut: Shortcut, is_supported: bool) {
        if self.supported.insert(shortcut, is_supported) == Some(is_supported) {
            return;
        }
        tracing::info!(
            "the dock {} {shortcut}",
            if is_supported { "supports" } else { "mishandles" }
        );
        self.file.iter().for_each(|file| file.store(&self.supported));
    }

    /// Where they are remembered.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| &*file.path)
    }
}
