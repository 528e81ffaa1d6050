//! Repairing a program's uploads after a USB error, before the program hears of it.
//!
//! Only an upload that did not arrive is sent again. A second copy would bring back the marker at
//! its end, which the card may have cleared so as to wait for the same value again.

use super::flights::{Flights, Purpose, Stage};
use crate::asm24::protocol::{Connection, Field, LANDING_TIME, REQUEST_TIMEOUT, Relayed, repeat};
use crate::asm24::wire::field_request::Arming;
use crate::usb::Pipe;
use crate::{Error, Result};

/// Resets the SRAM engine after `cause`, and sends the uploads again that did not arrive. Then it
/// arms again for `armed`, the upload whose data the program has yet to send.
pub(super) fn restart(
    driver: &mut dyn Relayed,
    flights: &mut Flights,
    armed: Option<Arming>,
    cause: Error,
) -> Result<()> {
    flights.drain(driver.port(), Pipe::BulkOut);
    if !cause.is_transient() {
        return Err(cause);
    }
    let field = driver.field()?;
    let returned =
        flights.on(Pipe::BulkOut).iter().filter_map(|it| match (&it.purpose, &it.stage) {
            (Purpose::Upload(arming), Stage::Returned(done, _)) => Some((*arming, done)),
            _ => None,
        });
    // Later uploads are in doubt too: the engine takes their data for the rest of the short one.
    let mut unsure = Vec::from_iter(returned.skip_while(|(it, done)| done.transferred == it.len));
    if !unsure.is_empty() && armed.is_none() && has_taken_all(field)? {
        unsure.clear();
    }
    field.reset_after(&cause);
    unsure.into_iter().try_for_each(|(arming, done)| send_once(field, arming, &done.buffer))?;
    match armed {
        Some(arming) => field.arm_for_program(arming, true)?,
        None => repeat(field, Field::await_idle_engine)?,
    }
    end_returned(flights);
    Ok(())
}

/// Tells the program that every upload that has returned has succeeded.
pub(super) fn end_returned(flights: &mut Flights) {
    for flight in flights.on(Pipe::BulkOut) {
        if let Stage::Returned(done, _) = &mut flight.stage {
            flight.stage = Stage::succeeded(std::mem::take(&mut done.buffer));
        }
    }
}

/// Makes one upload, armed only once the engine is idle. After an error it is sent again only if it
/// did not arrive.
pub(super) fn send_once(field: &mut Field, arming: Arming, data: &[u8]) -> Result<()> {
    let mut doubt = None;
    repeat(field, |field| {
        if let Some(cause) = &doubt {
            let has_arrived = has_taken_all(field)?;
            field.reset_after(cause);
            doubt = None;
            if has_arrived {
                return Ok(());
            }
        }
        field.arm_for_program(arming, true)?;
        field.note_upload_sent();
        let outcome = field.port().bulk_out(data, REQUEST_TIMEOUT);
        outcome.inspect_err(|error| doubt = Some(error.clone()))
    })
}

/// An engine that is idle has had every byte that it was armed for.
fn has_taken_all(field: &mut Field) -> Result<bool> {
    field.port().clock().sleep(LANDING_TIME);
    Ok(!field.is_engine_busy()?)
}
