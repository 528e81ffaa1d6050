//! A bridge that runs the field firmware, and what makes it ready for a request.

use std::time::Duration;

use super::clearing;
use super::endpoints::{Endpoints, Leftover};
use super::engine::{self, Engine};
use crate::Result;
use crate::asm24::protocol::journal::Journal;
use crate::asm24::protocol::repeat::Connection;
use crate::usb::{Operation, Port};

/// The firmware has one TLP engine and no tags, so every exchange is finished before the next.
pub(crate) struct Field {
    pub(in crate::asm24::protocol) endpoints: Endpoints,
    pub(in crate::asm24::protocol) engine: Engine,
    /// Set once this firmware has failed to say how the last read of a stream ended.
    pub(super) forgets_stream_status: bool,
}

impl Field {
    pub fn claim(mut port: Port, gap: Duration) -> Result<Self> {
        port.perform(Operation::Claim)?;
        let (mut endpoints, mut engine) = (Endpoints::new(port, gap), Engine::default());
        clearing::take_over(&mut endpoints, &mut engine)?;
        Ok(Self { endpoints, engine, forgets_stream_status: false })
    }

    /// Only XDATA reads and telemetry may be used: they are safe beside the owner's traffic.
    pub fn observe(port: Port) -> Self {
        Self {
            endpoints: Endpoints::new(port, Duration::ZERO),
            engine: Engine::default(),
            forgets_stream_status: false,
        }
    }

    /// The endpoints, once the firmware is ready for another transfer.
    pub fn ready(&mut self) -> Result<&mut Endpoints> {
        self.engine.finish_streaming(&mut self.endpoints)?;
        self.endpoints.wait_out_gap();
        clearing::clear_leftover(&mut self.endpoints, &mut self.engine)?;
        Ok(&mut self.endpoints)
    }

    pub fn is_engine_busy(&mut self) -> Result<bool> {
        engine::is_busy(self.ready()?)
    }

    /// Runs a step that, if it fails, may leave `leftover` on the endpoints.
    pub fn risking<T>(
        &mut self,
        leftover: Leftover,
        step: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        step(self).inspect_err(|error| self.endpoints.spoil(leftover, Some(error)))
    }
}

impl Connection for Field {
    fn port(&mut self) -> &mut Port {
        self.endpoints.port()
    }

    fn journal(&mut self) -> &mut Journal {
        self.endpoints.journal()
    }
}
