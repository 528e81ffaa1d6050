//! The one error type of the library.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The part of the stack that found a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layer {
    /// A selector, number or file that the caller supplied.
    Input,
    /// The host's USB stack or the cable.
    Usb,
    /// The bridge chip and its firmware.
    Bridge,
    /// The PCIe link, the bus or a card on it.
    Pcie,
    /// DMA memory and streams.
    Dma,
    /// Firmware images and the bridge's SPI flash.
    Flash,
    /// A card in this machine, through sysfs or VFIO.
    Native,
    /// The remote PCI protocol.
    Remote,
    /// An NVMe controller.
    Nvme,
    /// The simulator.
    Sim,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// What went wrong, for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or file is malformed or out of range. Nothing was written.
    InvalidInput,
    /// No such device, function or file.
    NotFound,
    /// The operating system refused access.
    PermissionDenied,
    /// Another driver, process or operation holds the resource.
    Busy,
    /// The device or peer has gone.
    Disconnected,
    /// A deadline passed.
    Timeout,
    /// The PCIe link is not up.
    LinkDown,
    /// This back end or firmware cannot do that.
    Unsupported,
    /// DMA memory or address space ran out.
    OutOfMemory,
    /// The device understood the request and reported a failure.
    Device,
    /// The device or peer sent something that breaks its protocol.
    Protocol,
    /// An access failed part-way and may or may not have reached the card. It was not repeated.
    Indeterminate,
    /// The card was reset or its BARs moved, so a region or buffer from before is void.
    Stale,
    /// The caller asked to stop.
    Interrupted,
    /// Any other input or output failure.
    Io,
}

/// A failure: its layer, its kind, what happened at which address, and the next step.
///
/// It prints as `layer: what happened; next step`.
///
/// ```
/// let gpu = usbpci::open("sim:rx7900xtx")?;
/// let error = gpu.map_bar(1, usbpci::Caching::Uncached).unwrap_err();
/// assert_eq!(error.kind(), usbpci::ErrorKind::InvalidInput);
/// assert_eq!(error.advice(), Some("its memory BARs are [0, 2, 5]"));
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    layer: Layer,
    kind: ErrorKind,
    message: String,
    advice: Option<String>,
    /// Set where the layer and kind alone would let it pass for transient.
    is_permanent: bool,
    /// It is never changed, so a panic cannot leave it broken.
    source: Option<Arc<AssertUnwindSafe<io::Error>>>,
}

impl Error {
    /// An error whose `message` names the operation and its address.
    pub fn new(layer: Layer, kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            layer,
            kind,
            message: message.into(),
            advice: None,
            is_permanent: false,
            source: None,
        }))
    }

    /// An operating-system failure while `doing` something, such as `"opening disk.img"`.
    /// The message includes `cause`, which is also the error's `source`.
    pub fn io(layer: Layer, doing: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        use io::ErrorKind as Io;
        let cause = cause.into();
        if let Some(ours) = cause.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return ours.clone().context(doing);
        }
        let kind = match cause.kind() {
            Io::NotFound | Io::ConnectionRefused => ErrorKind::NotFound,
            Io::PermissionDenied => ErrorKind::PermissionDenied,
            Io::ResourceBusy | Io::AddrInUse => ErrorKind::Busy,
            Io::TimedOut | Io::WouldBlock => ErrorKind::Timeout,
            Io::BrokenPipe | Io::ConnectionReset | Io::ConnectionAborted | Io::UnexpectedEof => {
                ErrorKind::Disconnected
            }
            Io::OutOfMemory => ErrorKind::OutOfMemory,
            Io::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Io,
        };
        let mut error = Self::new(layer, kind, format!("{doing}: {cause}"));
        error.0.source = Some(Arc::new(AssertUnwindSafe(cause)));
        error
    }

    pub(crate) fn invalid(layer: Layer, message: impl Into<String>) -> Self {
        Self::new(layer, ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unsupported(layer: Layer, message: impl Into<String>) -> Self {
        Self::new(layer, ErrorKind::Unsupported, message)
    }

    /// Sets the next step that the user should take.
    #[must_use]
    pub fn advise(mut self, next_step: impl Into<String>) -> Self {
        self.0.advice = Some(next_step.into());
        self
    }

    /// Puts the wider operation in front of the message.
    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.0.message = format!("{doing}: {}", self.0.message);
        self
    }

    /// Changes the kind, where a caller knows better what a failure means.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Marks a failure of USB that no further attempt can get past.
    pub(crate) fn permanent(mut self) -> Self {
        self.0.is_permanent = true;
        self
    }

    /// Whether a USB transfer was spoilt, so that the same call may well work next time.
    ///
    /// An access that must not take effect twice fails as [`ErrorKind::Indeterminate`] instead,
    /// which is never transient.
    pub fn is_transient(&self) -> bool {
        let is_spoilt = match self.kind() {
            ErrorKind::Io | ErrorKind::Timeout | ErrorKind::Device => self.layer() == Layer::Usb,
            // A reply that was cut short or belongs to another request, as a SCSI status may be.
            ErrorKind::Protocol => matches!(self.layer(), Layer::Usb | Layer::Bridge),
            _ => false,
        };
        is_spoilt && !self.0.is_permanent
    }

    /// The layer that found the fault.
    pub fn layer(&self) -> Layer {
        self.0.layer
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What happened and where, without the layer or the advice.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The next step, unless the message already implies it.
    pub fn advice(&self) -> Option<&str> {
        self.0.advice.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.layer, self.0.message)?;
        self.advice().map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|cause| &cause.0 as _)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        // `Interrupted` is left out on purpose: `write_all` and `read_exact` retry it.
        let kind = match error.kind() {
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::Timeout => io::ErrorKind::TimedOut,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::OutOfMemory => io::ErrorKind::OutOfMemory,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn an_io_error_stays_the_source() {
        let error = Error::io(Layer::Input, "opening", io::Error::from_raw_os_error(2));
        let error = error.context("starting").clone();
        let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(source.raw_os_error(), Some(2));
    }
}
