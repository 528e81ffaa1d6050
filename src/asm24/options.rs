//! How to open a bridge.

use std::path::PathBuf;
use std::time::Duration;

use crate::pci::LinkSpeed;

/// Settings for [`Bridge::open`](super::Bridge::open). Start from `Options::default()`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The pause after each TLP request and write stream on the field firmware; none by default.
    ///
    /// Docks take blocking requests back to back. Try 50 µs if one loses a request or a packet.
    /// With any pause, a stream's data also waits for its request.
    pub gap: Duration,
    /// How long bring-up waits for the link; 15 s by default, since a cold GPU can take 9 s.
    /// With zero it only looks, and does not switch the slot on.
    pub link_timeout: Duration,
    /// The directory that remembers each dock's bus layout, so that the next open need not disturb
    /// a running card, and the results of its trials of pairing and overlap. By default it lies in
    /// the user's cache directory.
    pub layout_cache: Option<PathBuf>,
    /// Whether an enclosure in its ROM or stock firmware may be taken from the storage driver,
    /// which gets it back at the end. Without this, opening it fails as busy in the bridge layer.
    ///
    /// It is never taken while its disk is in use, and only on Linux.
    pub detach_storage: bool,
    /// Whether recovery may reset the card, switch the slot off and on, and restart the bridge.
    /// Without this, a fault that needs such a [step](super::RecoveryStep) is an error.
    pub may_reset: bool,
    /// Whether to drive the usbpci firmware as if it were the field firmware, without its command
    /// lists. That is slower, but uses only requests that have run on hardware.
    pub field_requests: bool,
    /// Whether the usbpci firmware arms the SRAM engine for each piece of an upload stream by
    /// itself, with the data already queued. It is quicker, but rests on behaviour of the chip
    /// that nobody has seen; `usbpci selftest` checks it. Other firmware ignores this.
    pub self_rearm: bool,
    /// Whether `usbpci run` lets each of its program's uploads arrive before it arms the next. By
    /// default it does so only on a dock that has lost the start of an upload.
    pub safe_uploads: bool,
    /// Whether [`PciDevice::interrupts`](crate::PciDevice::interrupts) works, by aiming the card's
    /// messages at the chip's memory and polling that. Nobody has tried it on a dock;
    /// `usbpci selftest` checks it.
    pub interrupts: bool,
    /// The most that bring-up lets the slot's link run at. It retrains a faster link before it
    /// speaks to the card. By default the link stays as it has trained.
    pub max_link_speed: Option<LinkSpeed>,
    /// Whether bring-up resizes video memory to the most that fits, which is the default.
    /// Without this, every BAR keeps the size that it has, unless the card does not fit.
    pub grow_bars: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            gap: Duration::ZERO,
            link_timeout: Duration::from_secs(15),
            detach_storage: false,
            may_reset: false,
            field_requests: false,
            self_rearm: false,
            safe_uploads: false,
            interrupts: false,
            max_link_speed: None,
            grow_bars: true,
            layout_cache: dirs::cache_dir().map(|dir| dir.join("usbpci/layouts")),
        }
    }
}
