//! What the launcher tells the library about a run.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Result, Target};

/// Holds the settings as JSON. The launcher and its library are always of one build.
pub(super) const VARIABLE: &str = "USBPCI_RUN";

/// Which dock a program gets, and how it is driven.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// A [selector](Target) of a bridge. A `sim:` dock is made in each process that uses it.
    pub selector: String,
    /// As [`Target::fast`]: whether our firmware is first loaded into a hooked dock.
    pub fast: bool,
    /// Whether every request passes through unchanged, which shows what the program costs alone.
    pub direct: bool,
    /// As [`Options::safe_uploads`](crate::asm24::Options::safe_uploads).
    pub safe_uploads: bool,
    /// As [`Options::field_requests`](crate::asm24::Options::field_requests).
    pub field_requests: bool,
    /// As [`Options::gap`](crate::asm24::Options::gap).
    pub gap: Duration,
    /// As [`Target::capture`]: the transfers that are made.
    pub capture: Option<PathBuf>,
    /// A text file for the requests that the program makes.
    pub record: Option<PathBuf>,
    /// The directory in which each process keeps its report.
    pub(super) reports: Option<PathBuf>,
    /// Whether the launcher has started the capture, so that each process adds to it.
    pub(super) joins_capture: bool,
}

impl Settings {
    /// The usual settings for the dock that `selector` names.
    pub fn new(selector: &str) -> Self {
        Self { selector: selector.into(), ..Self::default() }
    }

    /// The dock, with the firmware that was asked for.
    pub(crate) fn target(&self) -> Result<Target> {
        let mut target = Target::new(&self.selector)?;
        target.capture.clone_from(&self.capture);
        if self.joins_capture {
            target.join_capture()?;
        }
        target.options.safe_uploads = self.safe_uploads;
        target.options.field_requests = self.field_requests;
        target.options.gap = self.gap;
        if self.fast {
            target.load_builtin()?;
        }
        Ok(target)
    }
}

#[cfg(all(feature = "libusb-abi", not(feature = "libusb")))]
impl Settings {
    /// Without a launcher, the library takes the tool's selector.
    pub(crate) fn from_environment() -> Result<Self> {
        let Ok(json) = std::env::var(VARIABLE) else {
            return Ok(Self::new(&std::env::var("USBPCI_DEVICE").unwrap_or("usb".into())));
        };
        serde_json::from_str(&json).map_err(|cause| {
            crate::Error::invalid(crate::Layer::Input, format!("{VARIABLE} is damaged: {cause}"))
                .advise("start the program with `usbpci run`")
        })
    }

    /// Replaces this process's report. If the launcher has gone, nobody wants it.
    pub(crate) fn save(&self, report: &super::Report) {
        let save = |directory: &PathBuf| -> std::io::Result<()> {
            let file = tempfile::NamedTempFile::new_in(directory)?;
            std::fs::write(&file, serde_json::to_vec(report)?)?;
            Ok(file.persist(directory.join(format!("{}.json", std::process::id()))).map(drop)?)
        };
        _ = self.reports.as_ref().map(save);
    }
}
