//! Progress reports, the caller's way to stop, and repeating a step that has failed.

use std::ops::ControlFlow;
use std::path::PathBuf;

use crate::{Error, ErrorKind, Layer, Result};

/// Receives [`Event`]s. While it answers `Break`, the work stops at the next safe point: after
/// the current sector, or after the whole image where the device does its own erasing.
pub type Observer<'a> = &'a mut dyn FnMut(Event) -> ControlFlow<()>;

/// A stretch of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Reading the flash until two reads agree.
    Reading,
    /// Erasing and programming.
    Writing,
    /// Reading back what was written.
    Verifying,
    /// Sending firmware to the chip's RAM.
    Loading,
}

/// Something that the flasher has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// `done` of a phase's `total` bytes are finished.
    Progress {
        /// What is being done.
        phase: Phase,
        /// Bytes so far.
        done: usize,
        /// Bytes in all.
        total: usize,
    },
    /// The backup is on the disk.
    BackupSaved(PathBuf),
    /// A step failed like this, and is being done again.
    Retrying(Error),
}

/// Reports progress at a point where it is safe to stop.
pub(super) fn checkpoint(
    observer: Observer,
    phase: Phase,
    done: usize,
    total: usize,
) -> Result<()> {
    match observer(Event::Progress { phase, done, total }) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => {
            Err(Error::new(Layer::Flash, ErrorKind::Interrupted, "stopped on request"))
        }
    }
}

/// Reports an event at a point where the work must go on.
pub(super) fn announce(observer: Observer, event: Event) {
    let _ = observer(event);
}

/// Does `step` until it works. Data may read back wrong (a device error) up to `mismatches` times.
/// USB errors have an allowance of their own: four, plus half of `mismatches`.
pub(super) fn retry<T>(
    observer: Observer,
    mut mismatches: u32,
    mut step: impl FnMut(Observer) -> Result<T>,
) -> Result<T> {
    let mut link_errors = 4 + mismatches / 2;
    loop {
        let error = match step(observer) {
            Err(error) => error,
            done => return done,
        };
        let allowance = match error.kind() {
            _ if error.is_transient() => &mut link_errors,
            _ if error.layer() == Layer::Usb => return Err(error),
            ErrorKind::Device => &mut mismatches,
            // A spoilt transfer can also leave the flash's controller silent or out of step.
            ErrorKind::Timeout | ErrorKind::Protocol => &mut link_errors,
            _ => return Err(error),
        };
        if *allowance == 0 {
            return Err(error);
        }
        *allowance -= 1;
        announce(observer, Event::Retrying(error));
    }
}

/// Fails unless the bytes `found` at `address` are the `wanted` ones.
pub(super) fn require_equal(address: usize, found: &[u8], wanted: &[u8]) -> Result<()> {
    let Some(at) = found.iter().zip(wanted).position(|(found, wanted)| found != wanted) else {
        return Ok(());
    };
    let (address, found, wanted) = (address + at, found[at], wanted[at]);
    let message = format!("the flash holds {found:02x} at {address:#x}, not {wanted:02x}");
    Err(Error::new(Layer::Flash, ErrorKind::Device, message))
}
