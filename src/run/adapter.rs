//! Offering a program the adapter, and the adapter's side of a run.
//!
//! The launcher cannot know which Python or which tinygrad a program will use, so it offers both
//! routes. It always provides the library. It also sets [`ADAPTER_VARIABLE`], for which every
//! Python that has our package looks as it starts. That installs the adapter if tinygrad fits it.

use std::env;

use super::report::Report;
use super::route::Route;
use super::settings::{Settings, VARIABLE};
#[cfg(feature = "run")]
use crate::{Error, Layer};
use crate::{Result, Target};

/// Set while the adapter may be used. `usbpci.pth` in the Python package looks for it.
pub(super) const ADAPTER_VARIABLE: &str = "USBPCI_RUN_ADAPTER";

impl Settings {
    /// Whether the program is offered the adapter.
    #[cfg(feature = "run")]
    pub(super) fn allows_adapter(&self) -> Result<bool> {
        let needs_requests = self.direct || self.record.is_some();
        if needs_requests && self.route == Some(Route::Adapter) {
            let message = "the adapter makes no libusb requests to record or to pass through";
            return Err(Error::invalid(Layer::Input, message).advise("take the library's route"));
        }
        Ok(!needs_requests && self.route != Some(Route::Library))
    }
}

/// The run that has started this process. It is for our Python package alone, and may change.
#[doc(hidden)]
pub struct AdapterRun {
    pub settings: Settings,
}

impl AdapterRun {
    /// None unless a run offers the adapter, with settings that this build knows in full. The tool
    /// and the Python package may be of different releases.
    pub fn current() -> Option<Self> {
        let json = env::var_os(ADAPTER_VARIABLE).and(env::var(VARIABLE).ok())?;
        let settings: Settings = serde_json::from_str(&json).ok()?;
        (serde_json::to_string(&settings).ok()? == json).then_some(Self { settings })
    }

    /// One of the run's docks, with the run's options.
    pub fn target(&self, selector: &str) -> Result<Target> {
        Settings { selector: selector.into(), ..self.settings.clone() }.target()
    }

    /// Replaces this process's report. The library keeps another, if the process uses it too.
    pub fn save(&self, report: &Report) {
        self.settings.save_as(Route::Adapter, report);
    }
}
