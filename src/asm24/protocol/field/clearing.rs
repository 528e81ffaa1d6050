//! The steps of the recovery ladder that put the field firmware's endpoints in order.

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

/// Clears away whatever the last owner has left, however it ended.
pub(super) fn take_over(endpoints: &mut Endpoints, engine: &mut Engine) -> Result<()> {
    if !engine::is_busy(endpoints)? {
        return reconfigure(endpoints, engine);
    }
    let message = "the last owner left the SRAM engine busy";
    endpoints.spoil(Leftover::Anything, Some(&Error::new(Layer::Bridge, ErrorKind::Busy, message)));
    clear_leftover(endpoints, engine)
}

/// Makes both endpoints usable again, with no packet left on either.
pub(super) fn clear_leftover(endpoints: &mut Endpoints, engine: &mut Engine) -> Result<()> {
    let Some(leftover) = endpoints.take_leftover() else { return Ok(()) };
    let step = clear_by_mildest_step(endpoints, engine, leftover)
        .inspect_err(|_| endpoints.spoil(Leftover::Anything, None))?;
    endpoints.record_clearing(step);
    Ok(())
}

fn clear_by_mildest_step(
    endpoints: &mut Endpoints,
    engine: &mut Engine,
    leftover: Leftover,
) -> Result<RecoveryStep> {
    if leftover == Leftover::Stream {
        match cancel_stream(endpoints, engine) {
            Ok(true) => return Ok(RecoveryStep::EndpointsCleared),
            Err(error) if !error.is_transient() => return Err(error),
            _ => {}
        }
    }
    reconfigure(endpoints, engine)?;
    // An engine that stayed armed would swallow the next stream.
    let was_reset = engine.free(endpoints)?;
    Ok(if was_reset { RecoveryStep::SramEngineReset } else { RecoveryStep::Reconfigured })
}

/// Spares the SRAM engine. Returns whether no packet outlived the stream.
fn cancel_stream(endpoints: &mut Endpoints, engine: &Engine) -> Result<bool> {
    let clear_out = |it: &mut Endpoints| it.standard(Operation::ClearHalt(Pipe::BulkOut));
    // No read stream runs beside an armed download. Draining would eat its data, and the next
    // step would lose it, so this one is repeated instead.
    if engine.is_download_armed() {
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
