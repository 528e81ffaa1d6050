//! What the launcher tells the library about a run.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Report, Route};
use crate::{Result, Target};

/// Holds the settings as JSON. The launcher and its library are always of one build.
pub(super) const VARIABLE: &str = "USBPCI_RUN";

/// Which dock a program gets, and how it is driven.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// A [selector](Target) of a bridge. A `sim:` dock is made in each process that uses it.
    /// Plain `usb` gives the program every attached dock.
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
    /// As [`Options::link_timeout`](crate::asm24::Options::link_timeout), if not its default.
    pub link_timeout: Option<Duration>,
    /// As [`Target::wait`]. The program starts once the dock is there, free and has its 12 V.
    pub wait: Duration,
    /// As [`Target::capture`]: the transfers that are made.
    pub capture: Option<PathBuf>,
    /// A text file for the requests that the program makes.
    pub record: Option<PathBuf>,
    /// The only route that tinygrad may take. By default it takes the adapter where that fits.
    pub route: Option<Route>,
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
        let target = self.untouched_target()?;
        self.load_firmware(&target).map(|()| target)
    }

    /// The dock as it is.
    pub(crate) fn untouched_target(&self) -> Result<Target> {
        let mut target = Target::new(&self.selector)?;
        target.capture.clone_from(&self.capture);
        if self.joins_capture {
            target.join_capture()?;
        }
        target.options.safe_uploads = self.safe_uploads;
        target.options.field_requests = self.field_requests;
        target.options.gap = self.gap;
        target.options.link_timeout = self.link_timeout.unwrap_or(target.options.link_timeout);
        target.wait = self.wait;
        Ok(target)
    }

    pub(crate) fn load_firmware(&self, dock: &Target) -> Result<()> {
        if self.fast { dock.load_builtin() } else { Ok(()) }
    }

    /// Gets the docks ready for the program, and fails if none of them can be opened.
    #[cfg(feature = "run")]
    pub(super) fn prepare_docks(&self) -> Result<()> {
        let target = self.untouched_target()?;
        // A capture or a recording cannot tell two docks apart.
        let needs_one = self.capture.is_some() || self.record.is_some();
        let found = if needs_one { vec![target.info()?] } else { target.docks()? };
        let docks = Vec::from_iter(found.iter().map(|dock| target.at(dock)));
        for dock in &docks {
            dock.wait_for_supply()?;
            self.load_firmware(dock)?;
        }
        match &docks[..] {
            [only] => only.wait_for_owner(),
            // The program may want only one of them.
            _ => {
                docks.iter().map(|it| it.transport().map(drop)).reduce(Result::or).unwrap_or(Ok(()))
            }
        }
    }

    /// Replaces this process's report on `subject`. If the launcher has gone, nobody wants it.
    pub(crate) fn save_as(&self, subject: impl Display, report: &Report) {
        let save = |directory: &PathBuf| -> std::io::Result<()> {
            let file = tempfile::NamedTempFile::new_in(directory)?;
            std::fs::write(&file, serde_json::to_vec(report)?)?;
            let name = format!("{}-{subject}.json", std::process::id());
            Ok(file.persist(directory.join(name)).map(drop)?)
        };
        _ = self.reports.as_ref().map(save);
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
}
