//! The standard operations, in the order that each operating system needs. These calls block.

use std::time::Duration;

use super::discovery::{self, Attached, Node};
use super::handle::Handle;
use crate::remedy::Remedy;
use crate::text::printable;
use crate::usb::{DeviceInfo, Operation, Pipe};
use crate::{Clock, Error, ErrorKind, Layer, Result};

/// macOS and Windows publish an interface a little after its device.
const INTERFACE_DELAY: Duration = Duration::from_secs(1);
/// nusb's event thread holds an endpoint for a moment after it has reported a completion.
const LET_GO_DELAY: Duration = Duration::from_millis(100);
/// The field firmware powers the slot for up to 2.1 s before it comes back on the bus.
const RETURN_DELAY: Duration = Duration::from_secs(6);

pub(super) struct Session<H: Handle> {
    pub handle: H,
    pub info: DeviceInfo,
    pub node: Node,
    pub claimed: bool,
    /// The interface was taken from a kernel driver, which gets it back in the end.
    detached: bool,
    /// macOS sets a configuration only for the one program that has the device to itself.
    pub may_refuse_configuration: bool,
}

impl<H: Handle> Session<H> {
    pub fn new(handle: H, info: DeviceInfo, node: Node) -> Self {
        let may_refuse_configuration = cfg!(target_os = "macos");
        Self { handle, info, node, claimed: false, detached: false, may_refuse_configuration }
    }

    pub fn open(wanted: &DeviceInfo) -> Result<Self> {
        let ids = |info: &DeviceInfo| (info.vendor_id, info.product_id);
        let found = discovery::find(&wanted.location)?;
        let found = found.filter(|device| ids(&device.info) == ids(wanted));
        Self::attach(found.ok_or_else(gone)?)
    }

    fn attach(mut device: Attached) -> Result<Self> {
        let handle = H::open(&mut device).map_err(with_advice)?;
        let mut session = Self::new(handle, device.info, device.node);
        if cfg!(windows) {
            session.perform(Operation::Claim)?;
        }
        Ok(session)
    }

    pub fn perform(&mut self, operation: Operation) -> Result<()> {
        let outcome = match operation {
            Operation::Claim => self.claim(false),
            Operation::DetachAndClaim => self.claim(true),
            Operation::Configure | Operation::Reset if cfg!(windows) => {
                Err(Error::unsupported(Layer::Usb, "WinUSB cannot do that")
                    .advise("replug the dock instead"))
            }
            Operation::Configure => self.configure(),
            Operation::Reset => self.reset(),
            Operation::ClearHalt(Pipe::Control) => {
                Err(Error::invalid(Layer::Usb, "the control pipe has no halt to clear"))
            }
            _ if !self.claimed => Err(Error::invalid(Layer::Usb, "the interface is not claimed")),
            Operation::SelectSetting => {
                retry(LET_GO_DELAY, &[ErrorKind::Busy], || self.handle.select_setting())
            }
            Operation::ClearHalt(pipe) => self.handle.clear_halt(pipe),
        };
        outcome.map_err(|error| match error.kind() {
            _ if error.advice().is_some() => error,
            _ if self.node.has_left() => gone(),
            ErrorKind::Busy => self.busy(),
            _ => with_advice(error),
        })
    }

    fn claim(&mut self, detach: bool) -> Result<()> {
        if self.claimed {
            return Ok(());
        }
        let configured = if self.handle.is_configured() { Ok(()) } else { self.handle.configure() };
        // Whoever kept us from configuring the device may have done it, and then the claim works.
        let refusal = match configured {
            Err(error) if !self.is_refusal(&error) => return Err(error),
            outcome => outcome.err(),
        };
        // On Linux, detaching would take the interface from another process too.
        let has_driver = self.node.driver().is_some_and(|name| name != "usbfs");
        if detach && (has_driver || !cfg!(target_os = "linux")) {
            self.handle.detach_driver()?;
            self.detached = true;
        }
        retry(INTERFACE_DELAY, &[ErrorKind::NotFound], || self.handle.claim())
            .map_err(|error| refusal.unwrap_or(error))?;
        self.claimed = true;
        Ok(())
    }

    /// Returns whether the interface was ours.
    fn release(&mut self) -> bool {
        if self.claimed {
            self.handle.release();
        }
        std::mem::take(&mut self.claimed)
    }

    /// Linux and macOS refuse this while the interface is claimed, even by the caller.
    fn configure(&mut self) -> Result<()> {
        let was_claimed = self.release();
        let outcome = retry(LET_GO_DELAY, &[ErrorKind::Busy], || self.handle.configure());
        let reclaimed = if was_claimed { self.claim(self.detached) } else { Ok(()) };
        match outcome {
            // Callers then select the setting instead, as they do on Windows.
            Err(error) if self.is_refusal(&error) => {
                reclaimed.and(Err(error.with_kind(ErrorKind::Unsupported)))
            }
            outcome => outcome.and(reclaimed),
        }
    }

    fn is_refusal(&self, error: &Error) -> bool {
        self.may_refuse_configuration && error.kind() != ErrorKind::Disconnected
    }

    fn reset(&mut self) -> Result<()> {
        if !self.claimed && self.node.driver().is_some_and(|name| name == "usbfs") {
            return Err(self.busy());
        }
        let was_claimed = self.release();
        let enumerates_anew = match self.handle.reset() {
            Ok(()) => cfg!(target_os = "macos"),
            // A device whose descriptors have changed counts as a new one.
            Err(error) if matches!(error.kind(), ErrorKind::Disconnected | ErrorKind::NotFound) => {
                true
            }
            Err(error) if was_claimed => return self.claim(self.detached).and(Err(error)),
            Err(error) => return Err(error),
        };
        let detached = std::mem::take(&mut self.detached);
        let stale = self.node.id.filter(|_| enumerates_anew);
        // A new device node is root's until udev has seen it.
        let passing = [ErrorKind::Disconnected, ErrorKind::PermissionDenied];
        *self = retry(RETURN_DELAY, &passing, || {
            let found = discovery::find(&self.info.location)?;
            Self::attach(found.filter(|device| device.node.id != stale).ok_or_else(gone)?)
        })?;
        self.detached = detached;
        if was_claimed { self.claim(detached) } else { Ok(()) }
    }

    fn busy(&self) -> Error {
        let (holder, advice) = match self.node.driver() {
            Some(name) if name == "usbfs" => {
                ("another process".into(), "stop that process; `usbpci doctor` names it")
            }
            Some(name) => (format!("the {} driver", printable(&name)), "run `usbpci doctor`"),
            None => (
                "another process or a driver".into(),
                "stop other programs that use the dock, or run `usbpci doctor`",
            ),
        };
        Error::new(Layer::Usb, ErrorKind::Busy, format!("{holder} holds the bridge")).advise(advice)
    }
}

impl<H: Handle> Drop for Session<H> {
    fn drop(&mut self) {
        for pipe in [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn] {
            self.handle.cancel(pipe);
        }
        self.release();
        if self.detached
            && let Err(error) = self.handle.attach_driver()
        {
            tracing::debug!("the kernel driver did not take the interface back: {error}");
        }
    }
}

/// Repeats `attempt` while it fails in one of the `passing` ways, and reports its last failure.
fn retry<T>(
    timeout: Duration,
    passing: &[ErrorKind],
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut last = gone();
    let outcome = Clock::default().poll(timeout, || match attempt() {
        Err(error) if passing.contains(&error.kind()) => {
            last = error;
            Ok(None)
        }
        other => other.map(Some),
    })?;
    outcome.ok_or(last)
}

fn gone() -> Error {
    Error::new(Layer::Usb, ErrorKind::Disconnected, "the bridge was disconnected")
        .advise("plug it in and open it again")
}

fn with_advice(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Disconnected => gone(),
        ErrorKind::PermissionDenied if cfg!(target_os = "linux") => error.advise(format!(
            "run `{}`; if you already have, `usbpci doctor` says what is missing",
            Remedy::RunAsRoot("udev install")
        )),
        ErrorKind::Unsupported if cfg!(windows) => {
            error.advise("bind the WinUSB driver to the bridge, for example with Zadig")
        }
        ErrorKind::InvalidInput => error,
        _ => error.advise("run `usbpci doctor`"),
    }
}
