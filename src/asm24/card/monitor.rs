//! Looking at a bridge without claiming it, to report its state or to wait for its link.

use crate::Result;
use crate::asm24::link::{self, Link};
use crate::asm24::protocol::extensions::{self, FirmwareCounters};
use crate::asm24::protocol::{self, Protocol};
use crate::asm24::wire::registers::Telemetry;
use crate::usb::{Port, Transport};

/// A view of a bridge's link and supply that works while another process owns the bridge.
#[doc(hidden)]
pub struct Monitor(Box<dyn Protocol>);

impl Monitor {
    /// Opens the bridge without claiming it.
    pub fn open(transport: Box<dyn Transport>) -> Result<Self> {
        protocol::observe(Port::new(transport)).map(Self)
    }

    /// The state of the link, without waiting.
    pub fn link(&mut self) -> Result<Link> {
        link::probe(&mut *self.0)
    }

    /// The supply's readings, if the firmware reports them.
    pub fn telemetry(&mut self) -> Result<Option<Telemetry>> {
        link::telemetry(&mut *self.0)
    }

    /// The firmware's error counters. Only the usbpci firmware keeps any.
    pub fn firmware_counters(&mut self) -> Result<Option<FirmwareCounters>> {
        if !extensions::is_extended(self.0.port().info()) {
            return Ok(None);
        }
        protocol::repeat(&mut *self.0, |protocol| extensions::counters(protocol.port())).map(Some)
    }
}
