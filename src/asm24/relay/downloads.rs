//! Finishing a program's download after a USB error, before the program hears of it.
//!
//! The SRAM engine sends a download once, and only the card can make it start again. After an
//! error there are three cases:
//!
//! - The engine is still busy. The rest is fetched, and put behind what has come.
//! - The engine is idle, but the download fits the SRAM's first page. That page is also visible
//!   as XDATA, so the data is read from there.
//! - Otherwise the download is lost.

use super::flights::{Flight, Purpose, Stage};
use crate::asm24::protocol::{Protocol, RecoveryStep, Relayed, repeat};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::FRONT_PAGE;
use crate::usb::{Buffer, Operation, Pipe, Request};
use crate::{Error, ErrorKind, Layer, Result};

const MOST_ATTEMPTS: u32 = 16;

/// Looks at a download whose transfer has returned, and either ends it or asks for its rest.
pub(super) fn review(driver: &mut dyn Relayed, flight: &mut Flight) -> Result<()> {
    let (Purpose::Download { head, attempts }, Stage::Returned(done, error)) =
        (&mut flight.purpose, &mut flight.stage)
    else {
        return Ok(());
    };
    if error.is_none() && *attempts == 0 {
        flight.stage = Stage::succeeded(std::mem::take(&mut done.buffer));
        return Ok(());
    }
    head.extend_from_slice(&done.buffer);
    let Some(cause) = error else {
        // With the right length and an idle engine, no packet was lost or came twice.
        if driver.field()?.is_engine_busy()? {
            let message = "part of a download from the SRAM came twice, after a USB error";
            return Err(Error::new(Layer::Usb, ErrorKind::Indeterminate, message));
        }
        flight.stage = Stage::succeeded(std::mem::take(head).into());
        return Ok(());
    };
    // A timeout does not count as an attempt. The card may still be computing, and only the program
    // knows how long that may take.
    let is_late = cause.kind() == ErrorKind::Timeout;
    *attempts = if is_late { 1.max(*attempts) } else { *attempts + 1 };
    let lost = || {
        let doing = format!("a download of {} bytes from the SRAM is lost", flight.len);
        cause.clone().context(doing).with_kind(ErrorKind::Indeterminate)
    };
    if !cause.is_transient() {
        return Err(cause.clone());
    }
    if *attempts == MOST_ATTEMPTS {
        return Err(lost());
    }
    let field = driver.field()?;
    if !is_late {
        repeat(field, |field| field.lend()?.perform(Operation::ClearHalt(Pipe::BulkIn)))?;
    }
    let has_more = is_late || field.is_engine_busy()?;
    let port = field.lend()?;
    if has_more && head.len() < flight.len && head.len() % port.speed().bulk_packet() == 0 {
        flight.request = Request::BulkIn { length: flight.len - head.len() };
        port.pass(flight.request, Buffer::default());
        let step = if is_late { RecoveryStep::Repeated } else { RecoveryStep::EndpointsCleared };
        driver.journal().record(step, cause);
        flight.stage = Stage::Flying { deadline: None };
    } else if !has_more && (head.len() == flight.len || flight.len <= FRONT_PAGE.len) {
        let (have, mut data) = (head.len() == flight.len, std::mem::take(head));
        data.resize(flight.len, 0);
        let pieces = data.chunks_mut(512).zip((FRONT_PAGE.xdata..).step_by(512));
        for (piece, at) in pieces.take_while(|_| !have) {
            repeat(field, |field| field.read_xdata(Bank::Main, at, piece))?;
        }
        driver.journal().record(RecoveryStep::Repeated, cause);
        flight.stage = Stage::succeeded(data.into());
    } else {
        return Err(lost());
    }
    Ok(())
}

/// Whether none of a download that has returned has come yet, so that it can be awaited again.
pub(super) fn is_untouched(flight: &Flight) -> bool {
    matches!(
        (&flight.purpose, &flight.stage),
        (Purpose::Download { head, .. }, Stage::Returned(done, _))
            if head.is_empty() && done.buffer.is_empty()
    )
}
