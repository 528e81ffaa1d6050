//! Putting the field firmware's endpoints in order after a transfer that did not finish.
//!
//! Three steps are tried, mildest first: clearing the bulk endpoints, setting the USB configuration
//! again, and resetting the SRAM engine. The last two lose an upload or download that is armed.

use std::time::Duration;

use super::endpoints::{Endpoints, Leftover};
use super::engine::{self, Engine};
use crate::asm24::protocol::journal::RecoveryStep;
use crate::asm24::protocol::repeat::{repeat, repeat_within};
use crate::usb::{Operation, Pipe};
use crate::{Error, ErrorKind, Layer, Result};

/// How long endpoint 0x81 must be silent to count as empty.
const DRAIN_TIME: Duration = Duration::from_millis(100);
const DRAIN_SIZE: usize = 64 << 10;
/// The wait before a reset of the SRAM engine, which would otherwise lose the end of an upload
/// whose transfer has only just ended.
pub(crate) const LANDING_TIME: Duration = Duration::from_millis(5);

/// Clears away whatever the last owner has left, however it ended.
pub(super) fn take_over(endpoints: &mut Endpoints, engine: &mut Engine) -> Result<()> {
    if !engine::is_busy(endpoints)? {
        return reconfigure(endpoints, engine);
    }
    let message = "the last owner left the SRAM engine busy";
    endpoints.note_leftover(
        Leftover::Anything,
        Some(&Error::new(Layer::Bridge, ErrorKind::Busy, message)),
    );
    clear_leftover(endpoints, engine)
}

/// Makes both endpoints usable again, with no packet left on either.
pub(super) fn clear_leftover(endpoints: &mut Endpoints, engine: &mut Engine) -> Result<()> {
    let Some(leftover) = endpoints.take_leftover() else { return Ok(()) };
    let step = clear_by_mildest_step(endpoints, engine, leftover)
        .inspect_err(|_| endpoints.note_leftover(Leftover::Anything, None))?;
    endpoints.record_clearing(step);
    Ok(())
}

fn clear_by_mildest_step(
    endpoints: &mut Endpoints,
    engine: &mut Engine,
    leftover: Leftover,
) -> Result<RecoveryStep> {
    if leftover <= Leftover::Stream {
        match cancel_stream(endpoints, engine, leftover) {
            Ok(true) => return Ok(RecoveryStep::EndpointsCleared),
            Err(error) if !error.is_transient() => return Err(error),
            _ => {}
        }
    }
    if endpoints.has_cause() {
        endpoints.port.clock().sleep(LANDING_TIME);
    }
    reconfigure(endpoints, engine)?;
    // An engine that stayed armed would swallow the next stream.
    let was_reset = engine.free(endpoints)?;
    Ok(if was_reset { RecoveryStep::SramEngineReset } else { RecoveryStep::Reconfigured })
}

/// Ends a TLP stream without touching the SRAM engine. Returns false if a packet was left over, so
/// that a stronger step is needed.
fn cancel_stream(endpoints: &mut Endpoints, engine: &Engine, leftover: Leftover) -> Result<bool> {
    let clear_out = |it: &mut Endpoints| it.standard(Operation::ClearHalt(Pipe::BulkOut));
    // Beside an armed download only write streams run, so the IN endpoint is left alone: emptying
    // it would take the download's data. A stronger step would lose that too, so this one is
    // retried until it works.
    if engine.is_download_armed() || leftover == Leftover::WriteStream {
        return repeat_within(endpoints, clear_out).map(|()| true);
    }
    clear_out(endpoints)?;
    endpoints.standard(Operation::ClearHalt(Pipe::BulkIn))?;
    let is_empty = endpoints.port.stays_silent(DRAIN_SIZE, DRAIN_TIME)?;
    endpoints.standard(Operation::ClearHalt(Pipe::BulkIn)).map(|()| is_empty)
}

/// Cancels any stream, flushes both endpoints and, in recent builds, resets the SRAM engine.
fn reconfigure(endpoints: &mut Endpoints, engine: &mut Engine) -> Result<()> {
    engine.forget_state();
    repeat(endpoints, |endpoints| match endpoints.standard(Operation::Configure) {
        Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
        _ => endpoints.standard(Operation::SelectSetting),
    })
}
