//! What the doctor says about one link of the chain.

use std::fmt;

use serde::Serialize;

use crate::text::printable;

pub(super) const TRY_ANOTHER_CABLE: &str =
    "Try a shorter USB cable, and a port on the computer itself with no hub between.";

/// How well a link of the chain works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// It works.
    Ok,
    /// It works, though less well than it could.
    Warning,
    /// Nothing further down can work.
    Broken,
}

/// The state of one link of the chain, and the remedy. It prints as lines fit for a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The link, such as `device`, `access`, `power` or `card`.
    pub step: &'static str,
    /// How well it works.
    pub status: Status,
    /// A name for the diagnosis that scripts can rely on.
    ///
    /// Those marked † are warnings. `bridge-silent`, a failed request, can end any later step too.
    ///
    /// | Step | Codes |
    /// |---|---|
    /// | any | `ok` |
    /// | `device` | `not-attached`, `no-usb`, `not-a-dock`, `usb4-tunnel` (not detected on Windows) |
    /// | `firmware` | `rom`, `stock`†, `rom-or-stock`† (repeated as broken if it is the ROM), `bootstub`, `no-name`, `too-old`, `old-firmware`†, `asm236x`, `not-a-bridge` |
    /// | `usb` | `usb2`† |
    /// | `access` | `no-rule`, `rule-lacks-id`, `rule-not-applied`, `udev-not-running`, `no-node`, `sandboxed`, `no-group`, `not-in-group`, `stale-login`, `cannot-open`, `autosuspend`† |
    /// | `interface` | `held-by-driver`, `held-by-process`, `bridge-silent` |
    /// | `dma` | `windows-moved`† |
    /// | `power` | `slot-off`, `no-supply` (under 9 V, and no card), `supply-fault` (a warning while the link is up), `low-supply`† (under 11.04 V) |
    /// | `link` | `empty-slot` (after 3 s), `stuck-training`, `not-waited`, `narrow-link`†, `slow-link`†, `capped-link`† |
    /// | `shortcut` | `no-pairing`†, `no-overlap`† |
    /// | `cable` | `usb-errors`† |
    /// | `card` | `silent-hop`, `bring-up-failed`, `woken`†, `asleep`†, `decoding-off`†, `empty-switch`, `silent-card` |
    /// | `server` | `no-server`, `held-by-client` |
    pub code: &'static str,
    /// What was seen.
    pub summary: String,
    /// What to do, a line each.
    pub remedy: Vec<String>,
}

impl Finding {
    pub(super) fn ok(step: &'static str, summary: impl Into<String>) -> Self {
        Self { step, status: Status::Ok, code: "ok", summary: summary.into(), remedy: Vec::new() }
    }

    pub(super) fn warning(
        step: &'static str,
        code: &'static str,
        summary: impl Into<String>,
    ) -> Self {
        Self { status: Status::Warning, code, ..Self::ok(step, summary) }
    }

    pub(super) fn broken(
        step: &'static str,
        code: &'static str,
        summary: impl Into<String>,
    ) -> Self {
        Self { status: Status::Broken, code, ..Self::ok(step, summary) }
    }

    pub(super) fn from_error(step: &'static str, code: &'static str, error: &crate::Error) -> Self {
        // The library's advice is often to come here.
        let advice = error.advice().filter(|advice| !advice.contains("usbpci doctor"));
        Self::broken(step, code, error.message()).then(advice.unwrap_or(TRY_ANOTHER_CABLE))
    }

    /// Adds a line to the remedy.
    pub(super) fn then(mut self, line: impl Into<String>) -> Self {
        self.remedy.push(line.into());
        self
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Broken => "BROKEN",
        };
        write!(f, "{status:7}  {:9}  {}", self.step, printable(&self.summary))?;
        self.remedy.iter().try_for_each(|line| write!(f, "\n{:20}{}", "", printable(line)))
    }
}
