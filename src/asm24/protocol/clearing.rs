//! The steps of the recovery ladder that put the field firmware's endpoints in order.

use std::time::Duration;

use super::Field;
use super::field::{READ_XDATA, VENDOR_IN};
use super::sram_engine::EngineState;
use crate::asm24::RecoveryStep;
use crate::asm24::recovery::{is_transient, repeat};
use crate::usb::{Operation, Pipe, Setup};
use crate::{Error, ErrorKind, Layer, Result};

/// How long endpoint 0x81 must be silent to count as empty.
const DRAIN_TIME: Duration = Duration::from_millis(100);
const DRAIN_SIZE: usize = 64 << 10;
/// With the timeout before it, one probe outlasts the longest request.
const PROBE_TIMEOUT: Duration = Duration::from_millis(300);
const PROBES: usize = 3;

impl Field {
    /// Clears away whatever the last owner has left, however it ended.
    pub(super) fn take_over(&mut self) -> Result<()> {
        if !self.engine_is_busy()? {
            return repeat(self, Self::reconfigure);
        }
        let message = "the last owner left the SRAM engine busy";
        self.trouble = Some(Error::new(Layer::Bridge, ErrorKind::Busy, message));
        self.needs_clearing = true;
        self.clear()
    }

    /// Makes both endpoints usable again, with no packet left on either.
    pub(super) fn clear(&mut self) -> Result<()> {
        // Taken first, since the steps make requests of their own.
        let involves_engine = std::mem::take(&mut self.needs_clearing);
        self.has_broken_stream = false;
        let step = self.climb(involves_engine).inspect_err(|_| self.needs_clearing = true)?;
        if let Some(cause) = self.trouble.take() {
            self.journal.record(step, &cause);
        }
        Ok(())
    }

    fn climb(&mut self, involves_engine: bool) -> Result<RecoveryStep> {
        if !involves_engine {
            match self.clear_endpoints() {
                Ok(true) => return Ok(RecoveryStep::EndpointsCleared),
                Err(error) if !is_transient(self, &error) => return Err(error),
                _ => {}
            }
        }
        repeat(self, Self::reconfigure)?;
        // An engine that stayed armed would swallow the next stream.
        let was_reset = self.free_engine()?;
        Ok(if was_reset { RecoveryStep::SramEngineReset } else { RecoveryStep::Reconfigured })
    }

    /// Cancels a stream and spares the SRAM engine. Returns whether no packet outlived that.
    fn clear_endpoints(&mut self) -> Result<bool> {
        self.standard(Operation::ClearHalt(Pipe::BulkOut))?;
        // No read stream runs beside an armed download, and draining would eat its data.
        if self.engine == EngineState::DownloadArmed {
            return Ok(true);
        }
        self.standard(Operation::ClearHalt(Pipe::BulkIn))?;
        let is_empty = self.port.stays_silent(DRAIN_SIZE, DRAIN_TIME)?;
        self.standard(Operation::ClearHalt(Pipe::BulkIn)).map(|()| is_empty)
    }

    /// Cancels any stream, flushes both endpoints and, in recent builds, resets the SRAM engine.
    fn reconfigure(&mut self) -> Result<()> {
        self.engine = EngineState::Unknown;
        match self.standard(Operation::Configure) {
            Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
            _ => self.standard(Operation::SelectSetting),
        }
    }

    fn standard(&mut self, operation: Operation) -> Result<()> {
        self.port.perform(operation).map_err(|error| self.explain_silence(error))
    }

    /// After a timeout, tells a lost transfer from a firmware or host controller that is dead.
    pub(super) fn explain_silence(&mut self, error: Error) -> Error {
        if error.kind() != ErrorKind::Timeout || !is_transient(self, &error) {
            return error;
        }
        self.port.abandon(Pipe::Control);
        let setup =
            Setup { request_type: VENDOR_IN, request: READ_XDATA, value: 0, index: 0, length: 1 };
        for _ in 0..PROBES {
            self.port.clock().sleep(self.gap);
            match self.port.control_in(setup, &mut [0], PROBE_TIMEOUT) {
                Ok(_) => return error,
                Err(worse) if !is_transient(self, &worse) => return worse.context(error.message()),
                Err(other) if other.kind() != ErrorKind::Timeout => return error,
                Err(_) => {}
            }
        }
        let message = "the firmware has hung, as it does when the TLP engine stops during a read";
        Error::new(Layer::Bridge, ErrorKind::Timeout, message).context(error.message()).advise(
            "no request can free it: remove all power from the dock, its own supply included",
        )
    }
}
